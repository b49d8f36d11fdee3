"""What goes to a gateway, and what happens when there is none."""

import asyncio
import json
from datetime import date, timedelta

import pytest

from ferrybus.config.loading import read_names
from ferrybus.console.alerts import alerts
from ferrybus.foundation import clock
from ferrybus.foundation.errors import Stopped, UsageError
from ferrybus.service.attention import gather
from ferrybus.service.cluster.losses import Losses
from ferrybus.service.cluster.placing import Offer, Placing
from ferrybus.service.gateway import board, desk
from ferrybus.service.gateway.cutting import Cut

pytestmark = pytest.mark.anyio

SCRIPT = """
routines:
  r:
    needs: dmz
    tasks:
      greet:
        type: shell
        env: {WHO: world}
        script: DB_PASSWORD=own; echo "${WHO} ${DB_PASSWORD} ${UNSET:-none}"
      other: {type: shell, script: 'echo "${DB_PASSWORD:-}"'}
"""


async def test_a_scripts_variables_are_the_shells_and_bring_nothing_from_the_server(farm, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "servers-word")
    farm.configure(SCRIPT)
    (cut := Cut(farm.site.config)).add_task("r", "other", "")
    assert "servers-word" not in json.dumps(cut.parcel())
    farm.gateway((await farm.token())[1])
    assert (await farm.perform("r", "greet")).data["output"].strip() == "world own none"


async def test_a_task_on_a_gateway_has_its_routines_calendar(farm):
    today = clock.now().date()
    farm.configure(f"""
calendars: {{closed: {{dates: ["{today - timedelta(days=1)}..{today + timedelta(days=20)}"]}}}}
routines:
  r:
    calendar: closed
    needs: [dmz]
    tasks: {{day: {{type: shell, command: [echo, "%Date+1wd:yyyy-MM-dd%"]}}}}
""")
    farm.gateway((await farm.token())[1])
    day = date.fromisoformat((await farm.perform("r", "day")).data["output"].strip())
    assert 20 < (day - today).days < 24


async def test_a_token_takes_capabilities_as_needs_does(farm):
    assert (await farm.token(capability="DMZ:Eu"))[0].capabilities == ["dmz:eu"]
    with pytest.raises(UsageError, match="one word"):
        await farm.token(capability="dmz,sap")


async def test_a_run_lets_go_when_no_gateway_is_left_and_is_then_shown_as_unplaced(farm, monkeypatch):
    monkeypatch.setattr(board, "SILENT_AFTER", 0.1)
    farm.configure(SCRIPT)
    with pytest.raises(Stopped, match="no gateway"):
        await asyncio.wait_for(farm.perform("r", "greet"), 10)
    farm.running.clear()
    config = farm.site.config
    placing = Placing(farm.log, "node", lambda: config, lambda: Offer(["scheduler"], []))
    await placing._record({"r": config.routines["r"]}, ())
    (alert,) = alerts(await gather(farm.log, read_names(config.files[0])), config)
    assert (alert.state, alert.link, alert.is_fault) == ("unplaced", "/routines/r", True)


async def test_a_gateway_that_falls_silent_is_one_error_whoever_looks(farm, monkeypatch):
    token, _ = await farm.token()
    seen = {"name": "edge", "token": token.id, "state": "serving", "version": "1", "capabilities": ["dmz"]}
    await farm.log.append([], marks={f"{board.SEEN}edge/1": seen | {"seen": board.now() - 60}})
    await Losses(farm.log, 5).look()
    assert await farm.log.read(types=["gateway.lost"]) == []  # it may be the server that was away
    monkeypatch.setattr(board, "SILENT_AFTER", 0)
    for _ in range(2):
        await Losses(farm.log, 5).look()
    (event,) = await farm.log.read(types=["gateway.lost"])
    assert (event.level, event.headers) == ("error", {"gateway": "edge"})
    config = farm.site.config
    (alert,) = alerts(await gather(farm.log, read_names(config.files[0])), config)
    assert (alert.state, alert.subject) == ("silent", "edge")


async def test_a_gateway_of_another_version_exits_and_names_both(farm, monkeypatch):
    monkeypatch.setattr(desk, "__version__", "99.0")
    gateway = farm.gateway((await farm.token())[1])
    said = (await asyncio.to_thread(gateway.communicate, timeout=60))[1]
    assert (gateway.returncode, "the server has 99.0" in said) == (2, True), said
    assert len(await farm.log.read(types=["gateway.refused"])) == 1
