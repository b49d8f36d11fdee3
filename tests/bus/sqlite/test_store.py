import asyncio
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from functools import partial

import pytest

from ferrybus.bus.sqlite import format as sqlite_format
from ferrybus.bus.sqlite.file import LOG_FILE
from ferrybus.bus.sqlite.store import SqliteStore
from ferrybus.bus.store import LeaseHeld, LogError, Superseded
from ferrybus.bus.writer import Writer, exclusive_writer
from tests.bus.store_suite import LogStoreSuite, event, messages

pytestmark = pytest.mark.anyio

CHILD = """
import asyncio, pathlib, sys
from ferrybus.bus.events import Event
from ferrybus.bus.sqlite.store import SqliteStore

async def main():
    print("ready", flush=True)
    input()
    store = await SqliteStore.open(pathlib.Path(sys.argv[1]))
    lease = await store.acquire(sys.argv[2], "child", 3600)
    for number in range(20):
        await store.append([Event(type="a.b", message=str(number), source=sys.argv[2])], lease=lease)
    print(store.log_id, flush=True)
    sys.stdin.read()

asyncio.run(main())
"""


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
async def store(state):
    opened = await SqliteStore.open(state)
    yield opened
    await opened.close()


@pytest.fixture
def writers(state):
    """Start processes together. Each writes 20 events under a lease, and keeps it. Gives their log ids too."""
    children = []

    def start(*names):
        for name in names:
            command = [sys.executable, "-c", CHILD, state, name]
            children.append(subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1))
        assert all(child.stdout.readline() == "ready\n" for child in children)
        for child in children:
            child.stdin.write("\n")
        return children, {child.stdout.readline().strip() for child in children}

    yield start
    for child in children:
        with child:
            child.kill()


def sql(state, statement):
    with closing(sqlite3.connect(state / LOG_FILE, isolation_level=None)) as database:
        return database.execute(statement).fetchall()


async def visit(state, *events):
    """Open the log, append, and return all its messages."""
    store = await SqliteStore.open(state)
    try:
        await store.append(events)
        return messages(await store.read())
    finally:
        await store.close()


class TestSqlite(LogStoreSuite):
    @pytest.fixture
    def connect(self, state):
        return partial(SqliteStore.open, state)


async def test_processes_that_create_the_log_together_share_it(state, writers):
    _, log_ids = writers(*"abcd")
    store = await SqliteStore.open(state)
    events = await store.read()
    assert log_ids == {store.log_id}
    await store.close()
    for name in "abcd":
        assert [int(each.message) for each in events if each.source == name] == list(range(20))


async def test_a_killed_holder_loses_its_lease_at_once_and_none_of_its_commits(store, writers):
    (child,), _ = writers("job")
    with pytest.raises(LeaseHeld):
        await store.acquire("job", "parent", 60)
    child.kill()
    child.wait()
    assert (await store.acquire("job", "parent", 60)).epoch == 2
    assert len(await store.read()) == 20


async def test_only_the_owner_can_read_the_state(state, store):
    await store.append([event()])
    assert stat.S_IMODE(state.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in state.glob("log.*")} == {0o600}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("PRAGMA user_version = 99", "format 99.*Upgrade ferrybus"),
        ("PRAGMA application_id = 1", "not a ferrybus log"),
        ("DELETE FROM identity", "lost its id"),
    ],
)
async def test_a_log_that_cannot_be_used_is_refused_and_stays_as_it_was(state, change, cause):
    await visit(state, event("a"))
    sql(state, change)
    before = (state / LOG_FILE).read_bytes()
    with pytest.raises(LogError, match=cause):
        await SqliteStore.open(state)
    assert (state / LOG_FILE).read_bytes() == before


async def test_a_running_process_stops_writing_once_a_newer_one_has_migrated(state, store):
    sql(state, "PRAGMA user_version = 99")
    with pytest.raises(LogError, match="newer"):
        await store.append([event()])
    assert sql(state, "SELECT * FROM events") == []


async def test_a_migration_keeps_the_events_and_runs_once(state, monkeypatch):
    await visit(state, event("a"))
    migrations = (*sqlite_format.MIGRATIONS, ("CREATE TABLE added AS SELECT message FROM events",))
    monkeypatch.setattr(sqlite_format, "MIGRATIONS", migrations)
    await visit(state, event("b"))
    assert await visit(state) == ["a", "b"]
    assert sql(state, "SELECT * FROM added") == [("a",)]
    assert sql(state, "PRAGMA user_version") == [(len(migrations),)]


async def test_a_failed_migration_leaves_the_old_format_whole(state, monkeypatch):
    await visit(state, event("a"))
    more = (("CREATE TABLE added (a)",), ("DELETE FROM events", "this is not SQL"))
    with monkeypatch.context() as patch:
        patch.setattr(sqlite_format, "MIGRATIONS", (*sqlite_format.MIGRATIONS, *more))
        with pytest.raises(LogError, match="cannot open the log"):
            await SqliteStore.open(state)
    assert await visit(state) == ["a"]
    assert sql(state, "SELECT name FROM sqlite_master WHERE name = 'added'") == []


async def test_an_append_that_fails_half_way_writes_nothing(store):
    with pytest.raises(LogError):
        await store.append([event("a", stream="s"), event("b", type=None)])
    assert (await store.read(), await store.open_streams("")) == ([], {})


async def test_a_damaged_event_is_named(state, store):
    await store.append([event(), event()])
    sql(state, "UPDATE events SET data = '{' WHERE position = 2")
    with pytest.raises(LogError, match="event 2 of the log is damaged"):
        await store.read()


def commits_in_wal(state):
    """By SQLite's file format: a frame that ends a transaction holds the database's size in its second field."""
    wal = (state / f"{LOG_FILE}-wal").read_bytes()
    frame = 24 + int.from_bytes(wal[8:12])
    return sum(any(wal[start + 4 : start + 8]) for start in range(32, len(wal), frame))


async def test_commits_made_together_share_a_transaction_and_keep_their_order(state, store):
    async with exclusive_writer(store, "job") as writer:
        before = commits_in_wal(state)
        await asyncio.gather(*(writer.commit(event(str(number))) for number in range(200)))
        assert commits_in_wal(state) == before + 1
    assert messages(await store.read()) == [str(number) for number in range(200)]


async def test_a_writer_whose_commit_failed_commits_nothing_more(store):
    async with exclusive_writer(store, "job") as writer:
        for each in (event(type=None), event("sound")):
            with pytest.raises(LogError):
                await writer.commit(each)
    assert await store.read() == []


async def test_every_caller_of_a_superseded_writer_is_refused(store):
    writer = Writer(store, await store.acquire("job", "frozen", 0))
    await store.acquire("job", "second", 60)
    outcomes = await asyncio.gather(writer.commit(event()), writer.commit(event()), return_exceptions=True)
    assert [type(each) for each in outcomes] == [Superseded, Superseded]


async def test_a_writer_gives_its_lease_back_after_a_fault(store):
    with pytest.raises(ZeroDivisionError):
        async with exclusive_writer(store, "job"):
            raise ZeroDivisionError
    assert (await store.acquire("job", "next", 60)).epoch == 2
