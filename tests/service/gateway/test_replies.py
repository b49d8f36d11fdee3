import asyncio

import pytest

from ferrybus.service.replies import match_replies
from ferrybus.transfer.actions.status import find_concerns
from tests.service.gateway.test_confinement import found, played, refusal  # noqa: F401

pytestmark = pytest.mark.anyio
CONFIG = """
transfers:
  pay:
    needs: dmz
    source: {type: file, path: in, after: delete, quiet_for: 0}
    steps: [{type: extract, values: {id: {xpath: //@id}}}]
    destination: {type: file, path: out}
    reply: {from: acks, key: id, accepted_if: {xpath: /Yes}, refused_if: {xpath: /No}, within: 2h}
  acks:
    needs: dmz
    source: {type: file, path: acks, after: delete, quiet_for: 0}
    steps: [{type: extract, values: {id: {xpath: //@id}}}]
    destination: {type: file, path: done}
"""


@pytest.mark.slow
async def test_a_gateway_sends_a_file_and_fetches_its_reply(farm):
    farm.configure(CONFIG)
    (farm.dmz / "in/a.xml").write_text('<Payment id="7"/>')
    (farm.dmz / "acks").mkdir()
    (farm.dmz / "acks/r.xml").write_text('<No id="7"/>')
    farm.gateway((await farm.token())[1])
    for name in ("pay", "acks"):
        result = await asyncio.wait_for(farm.perform(name), 60)
        assert result.state == "succeeded", result
    await match_replies(farm.log)
    assert [(each.state, each.name) for each in await find_concerns(farm.log)] == [("refused", "a.xml")]


async def test_a_gateway_neither_accepts_a_file_nor_trips_the_matcher(farm, played):  # noqa: F811
    log = (await (await played()).take("pay")).log
    lease = await log.acquire("transfer/pay", "edge", 30)
    await log.append([opening := found()], lease=lease)
    question = {
        "fetcher": "a",
        "route": "",
        "member": "",
        "key_name": "id",
        "key": "7",
        "within": 1,
        "remember": 1,
    }
    for type, data, why in [
        ("reply.accepted", {}, "an event of type"),
        ("reply.awaited", {"of": "1"}, "a malformed event"),
        ("reply.awaited", {"of": "1", "question": question | {"within": 1e300}}, "a malformed event"),
        ("reply.awaited", {"of": "1", "question": question | {"fetcher": []}}, "a malformed event"),
        (
            "reply.received",
            {"modified_ns": 1, "replies": [{"sha256": "", "answers": []}]},
            "a malformed event",
        ),
    ]:
        assert why in await refusal(log.append([found(type=type, data=opening.data | data)], lease=lease))
    await log.append(
        [found(type="reply.awaited", data=opening.data | {"of": "1", "question": question})], lease=lease
    )
