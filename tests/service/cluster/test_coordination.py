"""The queue and the lead, in this process, on a real PostgreSQL."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from ferrybus.bus.postgres import schema
from ferrybus.bus.postgres.store import PostgresStore
from ferrybus.bus.store import LogError
from ferrybus.config.home import Home
from ferrybus.foundation.secrets import Secret
from ferrybus.routines.definition import RunRequest
from ferrybus.service.cluster.arriving import despite_outage
from ferrybus.service.cluster.jobs import Jobs
from ferrybus.service.cluster.membership import Membership, NodeState
from ferrybus.service.cluster.node_reports import keep_reporting

pytestmark = pytest.mark.anyio


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def url(postgres):
    return postgres.url(postgres.new_database())


@pytest.fixture
async def log(url, stack):
    stack.push_async_callback((log := await PostgresStore.open(url)).close)
    return log


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)


async def test_nodes_set_up_the_queue_together_and_take_over_each_others_jobs(url, log, stack):
    first, second, *_ = queues = [Jobs(Secret(url), 10) for _ in range(4)]
    for each in queues:
        stack.push_async_callback(each.close)
    await asyncio.gather(*(each.beat() for each in queues))
    await asyncio.gather(*(each.add(RunRequest("r")) for each in queues))
    assert await first.take(["other"]) is None
    job, request = await first.take(["r"])
    assert request == RunRequest("r")
    assert [each.is_stalled for each in await second.listing()] == [False]
    await first.leave()
    assert [each.is_stalled for each in await second.listing()] == [True]
    await asyncio.gather(second.retry(job), queues[2].retry(job))
    assert await second.take(["r"]) == (job, request)
    await second.add(request)
    await second.retry(job)  # it has a successor
    await first.finish(job)
    assert [each.waits for each in await second.listing()] == [True]


async def test_a_node_that_starts_waits_for_its_database_but_not_for_a_right_password(
    postgres, url, tmp_path, monkeypatch
):
    wrong, said = url.replace(postgres.password, "wrong"), []
    with pytest.raises(LogError, match="authentication failed"):
        await despite_outage(Home(tmp_path, Secret(wrong)), said.append, lambda: PostgresStore.open(wrong))
    monkeypatch.setattr(schema, "_OPENING_SECONDS", 0.3)
    postgres.stop()

    def notify(text):
        said.append(text)
        monkeypatch.undo()
        postgres.start()

    log = await despite_outage(Home(tmp_path, Secret(url)), notify, lambda: PostgresStore.open(url))
    await log.close()
    assert [each.endswith("The node waits for it.") for each in said] == [True]


async def test_the_lead_passes_in_the_order_of_preference_and_is_never_snatched(log, stack):
    members, stops = {}, {}

    def start(name):
        standing = NodeState("serving", ["scheduler"], ["c", "b"])
        report = {
            "state": "serving",
            "roles": ["scheduler"],
            "config_version": "",
            "workers": [],
            "in_cluster": True,
        }
        members[name], stops[name] = (
            Membership(log, name, 10, lambda: standing, lambda: None, print),
            asyncio.Event(),
        )
        running = asyncio.gather(
            members[name].run(stops[name]), keep_reporting(log, name, lambda: report, 0.1, stops[name])
        )
        stack.push_async_callback(lambda: stops[name].set() or running)

    start("first")
    await until(lambda: members["first"].leads)
    for name in "abc":
        start(name)
    await until(lambda: all(len(each.others) == 3 for each in members.values()))
    for leader, successor in (("first", "c"), ("c", "b")):
        assert [name for name, each in members.items() if each.leads] == [leader]
        stops[leader].set()
        await until(lambda name=successor: members[name].leads)
