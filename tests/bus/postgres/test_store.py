import asyncio
import os
import signal
import subprocess
import sys
from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import pytest

from ferrybus import LogClient
from ferrybus.bus.postgres import link, store
from ferrybus.bus.postgres.store import NoLog, PostgresStore
from ferrybus.bus.postgres.tail import NotifiedTail
from ferrybus.bus.store import Cursor, LeaseHeld, LogError, Selection, Superseded
from ferrybus.foundation.errors import FerrybusError
from tests.bus.store_suite import LogStoreSuite, event, messages
from tests.support.postgres_log import Wire, shared_server, sql, url  # noqa: F401

pytestmark = pytest.mark.anyio

HOLDER = """
import asyncio, os, sys
from ferrybus.bus.postgres.store import PostgresStore
async def hold():
    log = await PostgresStore.open(sys.argv[1], failover_after=0.5)
    await log.acquire("job", "child", 60)
    while not log.another_link("").run("read", "TABLE ferrybus.heartbeats"):
        pass
    if os.fork() == 0:  # like a worker, which outlives its parent
        sys.stdin.read()
        os._exit(0)
    print(flush=True)
    await asyncio.sleep(60)
asyncio.run(hold())
"""


class TestPostgres(LogStoreSuite):
    @pytest.fixture
    def connect(self, url):  # noqa: F811
        return partial(PostgresStore.open, url)


@pytest.fixture
def address(url):  # noqa: F811
    return url


@pytest.fixture
async def connect(address):
    opened = []

    async def one_more(through=address, **options):
        opened.append(log := await PostgresStore.open(through, **options))
        return log

    yield one_more
    for each in opened:
        await each.close()


@pytest.fixture
def wire(address):
    with Wire(address) as made:
        yield made


@pytest.fixture
def holder(address):
    with subprocess.Popen([sys.executable, "-c", HOLDER, address], stdin=-1, stdout=-1) as child:
        child.stdout.readline()
        yield child
        child.kill()


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.01)


async def until_free(log):
    async with asyncio.timeout(20):
        while await log.holders(""):
            await asyncio.sleep(0.05)


async def test_a_reader_skips_nothing_among_many_writers_whose_commits_are_slow(connect):
    reader, *writers = await asyncio.gather(*(connect() for _ in range(13)))
    sql("""CREATE FUNCTION ferrybus.dawdle() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN IF new.position % 20 = 0 THEN PERFORM pg_sleep(0.01); END IF; RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER dawdle AFTER INSERT ON ferrybus.events INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION ferrybus.dawdle()""")

    async def write(log):
        for _ in range(25):
            await log.append([event()])

    writing, seen = asyncio.gather(*map(write, writers)), []
    while not writing.done():
        seen += await reader.read(after=seen[-1].position if seen else 0)
    await writing
    seen += await reader.read(after=seen[-1].position)
    assert (len(seen), len({each.log_id for each in writers})) == (300, 1)


async def test_any_text_survives_and_sorts_by_its_characters(connect):
    log, long = await connect(), os.urandom(3000).hex()
    names = sorted(["n\0", "n\udce4", "nZ", "na", "nä", "n😀", "n\\", "n%s", f"n{long}b", f"n{long}a"])
    events = [
        event(name, stream=name, source=name, type="run.finished", headers={"transfer": name})
        for name in names
    ]
    await log.append(events[::-1], marks={name: {name: name} for name in names}, cursor=Cursor("\0\udce4", 1))
    assert list((await log.marks("n")).items()) == [(name, {name: name}) for name in names]
    assert [replace(each, position=0) for (each,) in (await log.open_streams("n")).values()] == events
    assert await log.cursors() == {"\0\udce4": 1}
    for name, following in zip(names, [*names[1:], None], strict=True):
        assert next(iter(await log.marks("n", after=name, limit=1)), None) == following
        where = Selection(source=name, in_message=(name,), headers=(("transfer", name),))
        assert messages(await log.read(stream=name, types=["run.finished"], where=where)) == [name]


async def test_commits_are_synchronous_whatever_the_database_prefers(connect):
    assert (await connect()).another_link("").run("read", "SHOW synchronous_commit") == [("on",)]


async def test_an_empty_database_stays_empty_without_create(connect):
    with pytest.raises(NoLog):
        await connect(create=False)
    assert sql("SELECT 1 FROM pg_namespace WHERE nspname = 'ferrybus'") == []


async def test_a_newer_format_is_refused_also_by_those_who_have_the_log_open(connect):
    log = await connect()
    sql("UPDATE ferrybus.identity SET format = 99")
    for attempt in (connect, partial(log.append, [event()])):
        with pytest.raises(LogError, match="Upgrade ferrybus"):
            await attempt()
    assert await log.read() == []


@pytest.mark.parametrize(
    "password", ["hunter2", "x@hunter2", "x/hunter2", "hunter2%zz", "hunter2%00", "x?hunter2"]
)
async def test_a_wrong_password_is_never_shown(connect, address, password):
    with pytest.raises(FerrybusError, match=r"authentication failed|%40 for @") as refusal:
        await connect(address.replace(shared_server().password, password))
    assert "hunter2" not in str(refusal.value)


async def test_a_write_whose_reply_is_lost_does_not_undo_a_later_one(wire, connect):
    log = await connect(wire.url)
    lease = await (await connect()).acquire("job", "me", 60)
    wire.in_place_of_next_reply = lambda: sql(
        """UPDATE ferrybus.marks SET value = '{"n": 2}'; UPDATE ferrybus.cursors SET position = 2;
        UPDATE ferrybus.leases SET epoch = epoch + 1"""
    )
    await log.append([event("once")], lease=lease, marks={"m": {"n": 1}}, cursor=Cursor("c", 1))
    assert (await log.mark("m"), await log.cursors(), messages(await log.read())) == (
        {"n": 2},
        {"c": 2},
        ["once"],
    )


async def test_a_client_cut_off_within_a_write_holds_up_nobody_and_then_repeats_it(
    connect, wire, monkeypatch
):
    log, other = await connect(wire.url), await connect()
    monkeypatch.setattr(link, "ANSWER_SECONDS", 0.5)
    wire.most_bytes = -1
    writing = asyncio.create_task(log.append([event("cut off")]))
    while wire.most_bytes:
        await asyncio.sleep(0.01)
    await other.append([event("other")])
    await writing
    assert messages(await other.read()) == ["other", "cut off"]


async def test_a_silent_link_fails_calls_and_loses_its_leases_and_comes_back(wire, connect, monkeypatch):
    log, rival = await connect(wire.url, failover_after=0.5), await connect()
    leases = [await log.acquire(name, "me", 60) for name in "ab"]
    wire.is_silent = True
    with monkeypatch.context() as patch:
        patch.setattr(link, "PATIENCE", 0.3)
        with pytest.raises(LogError, match="does not answer"):
            await log.read()
    await until_free(rival)
    taken = await rival.acquire("a", "rival", 60)
    assert taken.contested
    wire.is_silent = False
    with pytest.raises(Superseded):
        await log.append([event()], lease=leases[0])
    await rival.release(taken)
    taken = await rival.acquire("a", "rival", 60)
    assert taken.contested
    await log.release(leases[0])
    await rival.release(taken)
    assert not (await rival.acquire("a", "rival", 60)).contested


async def test_a_frozen_holder_is_taken_over_and_contested_until_it_dies(connect, holder):
    log = await connect()
    kept_by_heartbeats = "SELECT 1 FROM ferrybus.heartbeats, ferrybus.leases WHERE seen > renewed + '0.7s'"
    await until(lambda: sql(kept_by_heartbeats))
    assert await log.holders("") == {"job": "child"}
    holder.send_signal(signal.SIGSTOP)
    await until_free(log)
    lease = await log.acquire("job", "me", 60)
    assert lease.contested
    await log.release(lease)
    holder.kill()
    holder.wait()
    assert not (await log.acquire("job", "me", 60)).contested


@pytest.mark.slow_except("False")
@pytest.mark.parametrize("is_elsewhere", [False, True])
async def test_a_dead_holder_is_taken_over_without_waiting_for_silence(
    connect, holder, monkeypatch, is_elsewhere
):
    log = await connect()
    sql("""UPDATE ferrybus.leases SET claims = jsonb_set(claims, '{0,patience}', '600')""")
    if is_elsewhere:
        monkeypatch.setattr(store, "has_died", lambda _: None)
    with pytest.raises(LeaseHeld):
        await log.acquire("job", "me", 60)
    holder.kill()
    holder.wait()
    async with asyncio.timeout(
        60
    ):  # from elsewhere, it shows only once the server has seen the connection close
        while is_elsewhere and await log.holders(""):
            await asyncio.sleep(0.01)
    assert await log.holders("") == {}
    assert (await log.acquire("job", "me", 60)).contested == is_elsewhere


@pytest.mark.parametrize("crash", [False, True])
async def test_a_restart_costs_no_write_and_no_lease(wire, connect, monkeypatch, crash):
    monkeypatch.setattr(store, "has_died", lambda _: None)
    log, rival = await connect(wire.url, failover_after=1), await connect()
    lease = await log.acquire("job", "me", 1)
    wire.is_silent = True  # so that the rival is back first
    shared_server().stop(crash=crash)
    writing = asyncio.create_task(log.append([event("meanwhile")], lease=lease))
    await asyncio.sleep(1)  # an outage that is longer than the lease
    shared_server().start()
    with pytest.raises(LeaseHeld):
        await rival.acquire("job", "rival", 60)
    wire.is_silent = False
    await writing
    assert messages(await rival.read()) == ["meanwhile"]


async def test_a_tail_is_woken_by_a_commit_also_after_losing_its_connection(connect):
    log = await connect()
    tail = NotifiedTail(log)
    tail._reach = told = Mock(wraps=tail._reach)
    following = asyncio.create_task(tail.follow())
    for position in range(3):
        told.reset_mock()
        waiting = asyncio.create_task(tail.wait_past(position, 60))
        await until(lambda: told.called)  # it has connected, and has seen where the log ends
        assert len(await log.read()) == position
        assert not waiting.done()
        await log.append([event()])
        await asyncio.wait_for(waiting, 20)
        sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'ferrybus'")
    following.cancel()


async def test_a_client_writes_from_a_forked_child_too_but_starts_no_log_unasked(connect, address):
    with pytest.raises(LogError, match="create=True"):
        LogClient(address)
    log = await connect()
    with LogClient(address) as client:
        client.send("before", wait=True)
        if (child := os.fork()) == 0:
            try:
                client.send("child", wait=True)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        client.send("after")
    assert messages(await log.read()) == ["before", "child", "after"]


async def test_a_client_fails_clearly_in_an_outage_unless_it_has_a_spool(
    connect, wire, tmp_path, monkeypatch
):
    log = await connect()
    with LogClient(wire.url) as direct, LogClient(wire.url, spool=tmp_path) as spooling:
        wire.is_silent = True
        with monkeypatch.context() as patch:
            patch.setattr(link, "PATIENCE", 0.2)
            spooling.send("spooled", wait=True)
            with pytest.raises(LogError, match="does not answer"):
                direct.send("direct", wait=True)
        wire.is_silent = False
        assert spooling.wait_until_delivered(20)
    assert sorted(messages(await log.read())) == ["direct", "spooled"]
