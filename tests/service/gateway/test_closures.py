import asyncio

import pytest

from ferrybus.routines import controls

pytestmark = pytest.mark.anyio
CONFIG = """
calendars: {always: {dates: 2020-01-01..2999-01-01}}
connections:
  paused: {type: file, path: paused}
  closed: {type: file, path: closed, closed: {dates: always}}
  slow: {type: file, path: slow, bandwidth: 1MB}
  other: {type: file, path: other}
groups: {all: [paused, closed, slow]}
transfers:
  t:
    needs: dmz
    source: {type: file, path: in, after: delete, quiet_for: 0}
    destination: {connection: all}
"""


@pytest.mark.slow
async def test_a_gateway_keeps_to_windows_and_pauses(farm):
    farm.configure(CONFIG)
    await controls.pause_all(farm.log, "connection", ["paused", "other"], "ann")
    (farm.dmz / "in/a.txt").write_text("a")
    farm.gateway((await farm.token())[1])
    result = await asyncio.wait_for(farm.perform("t"), 60)
    assert [(each["connection"], each["why"]) for each in result.waits_for] == [
        ("closed", "closed"),
        ("paused", "paused by ann"),
    ]
    assert sorted(str(each.relative_to(farm.dmz)) for each in farm.dmz.rglob("*")) == [
        "in",
        "in/a.txt",
        "slow",
        "slow/a.txt",
    ]
