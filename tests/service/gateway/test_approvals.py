import asyncio

import pytest

from ferrybus.service import approvals
from ferrybus.transfer.actions.resolve import find_open_file
from ferrybus.transfer.actions.status import find_concerns
from tests.service.gateway.test_confinement import found, played, refusal  # noqa: F401
from tests.support.console import ensure_user

pytestmark = pytest.mark.anyio
CONFIG = """
transfers:
  pay:
    needs: dmz
    source: {type: file, path: in, after: delete, quiet_for: 0}
    steps: [{type: approve}]
    destination: {type: file, path: out}
"""


@pytest.mark.slow
async def test_a_file_on_a_gateway_waits_for_approval_on_the_server(farm):
    farm.configure(CONFIG)
    (farm.dmz / "in/a.xml").write_text("<Payment/>")
    farm.gateway((await farm.token())[1])
    await asyncio.wait_for(farm.perform("pay"), 60)
    assert not list(farm.dmz.glob("out/*"))
    (waiting,) = await find_concerns(farm.log)
    sha256 = (await find_open_file(farm.log, waiting.id)).request.sha256
    copy = farm.site.storage.content.read(f"spool/pay/{waiting.id}", sha256)
    assert b"".join([chunk async for chunk in copy]) == b"<Payment/>"
    dana = await ensure_user(farm.log, "dana", "operator")
    await approvals.answer(farm.log, farm.site.config, dana.id, waiting.id, sha256, "approve")
    await asyncio.wait_for(farm.perform("pay"), 60)
    assert (farm.dmz / "out/a.xml").read_text() == "<Payment/>"


async def test_a_gateway_cannot_record_an_approval(farm, played):  # noqa: F811
    log = (await (await played()).take("pay")).log
    lease = await log.acquire("transfer/pay", "edge", 30)
    await log.append([found()], lease=lease)
    data = {"approval": {"user_id": "1", "by": "dana", "sha256": "0" * 64}, "lapsed": [], "missing": 0}
    forged = found(type="file.approved", data=data)
    assert "an event of type file.approved" in await refusal(log.append([forged], lease=lease))
    request = {"why": "", "files": [{"name": "a", "size": 1, "sha256": "0", "values": {}}]}
    for approvers in ("two", None):
        data = {"request": request | {"rules": [{"approvers": approvers}]}, "lapsed": [], "reason": ""}
        asking = found(type="file.awaiting_approval", data=data)
        assert "malformed" in await refusal(log.append([asking], lease=lease))
