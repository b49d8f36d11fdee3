"""Watched sources: in this process, except where the watch is killed."""

import asyncio
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from ferrybus.bus.sqlite.store import SqliteStore
from ferrybus.config.checks.cross_checks import load_config
from ferrybus.endpoints.local.endpoint import FileEndpoint
from ferrybus.foundation import clock
from ferrybus.transfer import retries
from ferrybus.transfer.continuous import watch_state, watching
from ferrybus.transfer.continuous.folder_watcher import FolderWatcher
from ferrybus.transfer.group_run import run_parts
from ferrybus.transfer.record.ledger import Ledger
from tests.support.broker import Broker
from tests.support.ftp_servers import AioftpServer
from tests.support.servers import free_port, wait_until
from tests.support.sshd import Sshd
from tests.support.world import Folder
from tests.transfer.destination.test_groups import regroup
from tests.transfer.source.test_queues import Queue

NEVER = "1h"  # as `poll_every`: only the file system can wake the watch
WATCH = """
import asyncio, sys
from pathlib import Path
from ferrybus.config.checks.cross_checks import load_config
from ferrybus.service.storage.opening import open_storage
from ferrybus.transfer.continuous.watching import watch

async def main(config):
    async with open_storage(config.home, create=True) as storage:
        await watch(lambda: config.parts("job"), storage, asyncio.Event())

asyncio.run(main(load_config(Path(sys.argv[1]))))
"""


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(watching, "TICK", 0.02)
    monkeypatch.setattr(watch_state, "FIRST_PAUSE", 0.02)
    monkeypatch.setattr(watch_state, "LONGEST_PAUSE", 0.05)
    monkeypatch.setattr(retries, "_FIRST_BACKOFF", 0.2)


@pytest.fixture
def calls(monkeypatch):
    """How often the watch has written to the log in any way, and listed a local folder."""
    counts = Counter()

    def count(owner, name, key):
        real = getattr(owner, name)

        def counted(*arguments, **options):
            counts[key] += 1
            return real(*arguments, **options)

        monkeypatch.setattr(owner, name, counted)

    count(SqliteStore, "append", "writes")
    count(SqliteStore, "acquire", "writes")
    count(FileEndpoint, "list", "listings")
    count(FileEndpoint, "stat", "looks")
    return counts


@pytest.fixture
def stuck(monkeypatch):
    """Reading a file called `large` stalls until the event is set."""
    goes_on, real = threading.Event(), FileEndpoint.read
    goes_on.reading = threading.Event()

    async def read(self, path, **options):
        while path.endswith("/large") and not goes_on.is_set():
            goes_on.reading.set()
            await asyncio.sleep(0.01)
        async for chunk in real(self, path, **options):
            yield chunk

    monkeypatch.setattr(FileEndpoint, "read", read)
    return goes_on


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("broker")) as broker:
        yield broker


@pytest.fixture
def sshd(tmp_path):
    with Sshd(tmp_path / "sshd") as server:
        server.folder_maker = partial(Folder, settings={"type": "sftp", **server.settings})
        yield server


@contextmanager
def watched(world):
    config, stopping, errors = load_config(world.config), threading.Event(), []
    world.events()  # makes the log

    async def watch(storage):
        stop = asyncio.Event()
        task = asyncio.create_task(watching.watch(lambda: config.parts("job"), storage, stop))
        while not (stopping.is_set() or task.done()):
            await asyncio.sleep(0.01)
        stop.set()
        await task

    def run():
        try:
            world.with_storage(watch)
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield
    except BaseException as error:
        error.add_note(world.account())
        raise
    finally:
        stopping.set()
        thread.join(20)
        if errors:
            raise errors[0]
    assert not thread.is_alive()


def until(condition, what="it"):
    wait_until(condition, what, seconds=15)


def wait_for_calls(monkeypatch, owner, name):
    """The third has begun, so two are over."""
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or real(*given))
    until(lambda: len(calls) >= 3, f"calls of {name}")


def arrives(world, *names):
    until(lambda: set(names) <= set(world.destination.visible()), f"{names} to arrive")


def send(world, name, content=b"x"):
    world.source.put(name, content, modified=None)
    arrives(world, name)


def types(world):
    return Counter(event.type for event in world.events())


def settled(world):
    until(lambda: not world.concerns() and world.events()[-1].type == "run.finished")


def test_the_file_system_wakes_the_watch_also_for_new_subfolders(world):
    world.configure({"poll_every": NEVER, "subfolders": True})
    with watched(world):
        for name in ("first", "second", "new/deep/third", "new/deep/fourth"):
            send(world, name)
        settled(world)
    assert world.source.names() == []
    world.assert_tidy()


def test_a_growing_file_waits_and_holds_up_no_other(world):
    world.configure({"poll_every": NEVER, "quiet_for": "500ms"})
    with watched(world), (world.source.path / "growing").open("wb", buffering=0) as growing:
        world.source.put("small", b"x")
        until(lambda: growing.write(b"more") and world.destination.visible())
        assert world.destination.visible() == ["small"]
        written = growing.tell()
        growing.close()
        arrives(world, "growing")
        assert len(world.destination.files()["growing"]) == written


@pytest.mark.parametrize("marker", [None, "*.done"])
def test_a_file_under_way_holds_up_no_other(world, stuck, marker):
    world.configure({"poll_every": NEVER} | ({"marker": marker} if marker else {}))

    def put(name):
        world.source.put(name, name.encode())
        if marker:
            world.source.put(f"{name}.done", b"")

    with watched(world):
        put("large")
        until(stuck.reading.is_set)
        for name in ("one", "two", "one"):
            put(name)
            arrives(world, name)
            until(lambda: len(world.source.names()) == 1 + bool(marker))
            assert world.destination.take(name) == name.encode()
        stuck.set()
        arrives(world, "large")
        settled(world)
    assert (types(world)["file.delivered"], world.source.names()) == (4, [])
    world.assert_tidy()


def test_with_an_order_no_file_overtakes_one_under_way(world, stuck, monkeypatch):
    passed_over, step = set(), FolderWatcher.step
    monkeypatch.setattr(
        FolderWatcher, "step", lambda it, until: passed_over.update(it.ripe) or step(it, until)
    )
    world.configure(order="name")
    with watched(world):
        world.source.put("large", b"x")
        until(stuck.reading.is_set)
        world.source.put("small", b"x")
        until(lambda: str(world.source.path / "small") in passed_over)
        stuck.set()
        arrives(world, "large", "small")
    assert [each.data["name"] for each in world.events("file.delivered")] == ["large", "small"]


def test_a_marker_releases_its_file_without_waiting_for_quiet(world):
    world.configure({"poll_every": NEVER, "quiet_for": "1h", "marker": "*.done"})
    with watched(world):
        world.source.put("unmarked", b"x", modified=None)
        world.source.put("marked", b"x")
        world.source.put("marked.done", b"")
        arrives(world, "marked")
        settled(world)
    assert world.source.names() == ["unmarked"]


def test_a_marker_that_was_seen_half_written_goes_with_its_file(world, stuck):
    world.configure({"marker": "*.done"})
    with watched(world), (world.source.path / "large.done").open("wb", buffering=0) as marker:
        world.source.put("large", b"x")
        until(stuck.reading.is_set)
        marker.write(b"1 file")
        stuck.set()
        arrives(world, "large")
        settled(world)
    assert world.source.names() == []


def test_an_idle_watch_writes_nothing_and_sends_a_kept_file_again_only_if_it_changes(world, calls):
    world.configure({"after": "keep", "poll_every": "50ms"}, {"if_exists": "overwrite"})
    with watched(world):
        for name in ("a", "b"):
            send(world, name)
        settled(world)
        before = calls.copy()
        until(lambda: calls["looks"] > before["looks"] + 8)
        assert calls["writes"] == before["writes"]
        world.source.put("a", b"changed", modified=None)
        until(lambda: world.destination.files().get("a") == b"changed")
    assert types(world)["file.delivered"] == 3


def test_a_ledger_that_is_brought_up_to_date_equals_one_that_is_read_whole(world):
    world.configure({"after": "keep"}, {"name": "%Sequence%-*"}, duplicates="1d")
    for name, content in {"a": b"1", "b": b"2", "repeat": b"2"}.items():
        world.source.put(name, content, modified=None)
        world.run()

    async def both(storage):
        whole = await Ledger.load(storage.log, "job")
        return whole, await Ledger.load(storage.log, "job", whole)

    whole, updated = world.with_storage(both)
    assert updated == whole
    assert (len(whole.remembered), len(whole.pickups)) == (2, 1)


def test_a_missing_folder_is_reported_once_and_watched_when_it_is_back(world, calls):
    world.configure({"poll_every": "50ms"})
    with watched(world):
        send(world, "before")
        settled(world)
        shutil.rmtree(world.source.path)
        until(lambda: [each.state for each in world.concerns()] == ["failed"])
        listings = calls["listings"]
        until(lambda: calls["listings"] > listings + 8)
        send(world, "after")
        settled(world)
    assert [types(world)[each] for each in ("run.failed", "transfer.failing", "transfer.recovered")] == [
        1
    ] * 3


def test_a_failed_file_is_tried_again_with_no_new_file_coming(world):
    world.destination.put("a", b"in the way")
    with watched(world):
        world.source.put("a", b"mine")
        until(lambda: types(world)["file.failed"] == 2)
        first, second, *_ = world.events("file.failed")
        assert (second.time - first.time).total_seconds() >= 0.2
        world.destination.take("a")
        arrives(world, "a")
        settled(world)


def test_a_decision_is_carried_out_at_once(world):
    world.configure({"poll_every": NEVER}, duplicates="1d")
    with watched(world):
        send(world, "first")
        world.source.put("repeat", b"x")
        until(lambda: [each.state for each in world.concerns()] == ["held"])
        world.resolve("resend")
        arrives(world, "repeat")


def test_a_manual_run_waits_for_its_turn(world, stuck):
    world.configure(continuous=True)

    async def run(storage):
        manual = asyncio.create_task(run_parts(load_config(world.config).parts("job"), storage))
        while not (manual.done() or await storage.log.marks("wanted/")):
            await asyncio.sleep(0.01)
        stuck.set()
        return await manual

    with watched(world):
        world.source.put("large", b"x")
        until(stuck.reading.is_set)
        assert world.with_storage(run).state == "empty"
        send(world, "afterwards")


def test_a_member_that_is_down_does_not_stop_the_others(world):
    folders = {name: Folder(world.root / name) for name in ("north", "south")}
    down = {"type": "ftp", "host": "127.0.0.1", "port": free_port(), "user": "u", "password": "p"}
    config = json.loads(world.config.read_text())
    config["connections"] = {"down": down} | {name: each.settings for name, each in folders.items()}
    config["groups"] = {"all": list(config["connections"])}
    job = config["transfers"]["job"]
    job["source"] = {"connection": "all", "after": "delete", "quiet_for": 0, "poll_every": NEVER}
    job["destination"]["if_exists"] = "number"
    world.config.write_text(json.dumps(config))
    with watched(world):
        for number in range(10):
            for name, folder in folders.items():
                folder.put("same", f"{name} {number}".encode())
            until(lambda: not any(each.names() for each in folders.values()))
        until(lambda: [each.transfer for each in world.concerns()] == ["job@down"])
    assert sorted(world.destination.files().values()) == [
        f"{name} {number}".encode() for name in folders for number in range(10)
    ]


def test_a_server_is_polled_on_one_login_and_called_again_when_that_is_cut(new_world, sshd):
    world = new_world((sshd.folder_maker, Folder)).configure({"poll_every": "50ms", "quiet_for": "50ms"})
    with watched(world):
        for _ in range(3):  # alike in name, size and time
            world.source.put("same", b"x")
            arrives(world, "same")
            world.destination.take("same")
            until(lambda: not world.source.names())
        assert sshd.log.count("Accepted publickey") == 1
        settled(world)
        sshd.kill_sessions()
        send(world, "after")
        assert sshd.log.count("Accepted publickey") == 2
    assert types(world)["run.failed"] == 0


def test_a_refused_login_is_tried_again_only_after_its_pause(new_world, sshd, monkeypatch):
    world = new_world((sshd.folder_maker, Folder)).configure({"poll_every": "50ms"})
    keys = sshd.authorized_keys.read_text()
    sshd.authorized_keys.write_text("")
    with watched(world):
        until(world.concerns)
        calls = sshd.log.count("Connection from")
        sshd.authorized_keys.write_text(keys)
        world.source.put("a", b"x")
        wait_for_calls(monkeypatch, watching, "_renew_logins")
        wait_for_calls(monkeypatch, FolderWatcher, "look")
        assert (sshd.log.count("Connection from"), world.destination.names()) == (calls, [])
        monkeypatch.setattr("ferrybus.endpoints.Endpoint.login_pause", 0)
        arrives(world, "a")
        settled(world)


def test_a_queue_is_read_on_a_kept_link_and_a_failing_message_stays_locked(new_world, broker, calls):
    world = new_world((lambda path: Queue(broker, {}), Folder))
    world.destination.put("blocked", b"in the way")
    with watched(world):
        send(world, "first")
        world.source.put("blocked", b"mine")
        until(lambda: types(world)["file.failed"] >= 2)
        send(world, "second")
        assert [each.deliveries for each in broker.messages(world.source.name) if each.name == "blocked"] == [
            0
        ]
        world.destination.take("blocked")
        arrives(world, "blocked")
        settled(world)
        broker.drop_connections()
        send(world, "third")
        settled(world)
    assert (world.source.names(), types(world)["file.delivered"]) == ([], 4)


@pytest.mark.slow
@pytest.mark.parametrize("route", ["file>file", "sftp>sftp", "queue"])
def test_kills_beside_a_live_producer_and_receiver_lose_and_double_nothing(new_world, request, route):
    if route == "queue":
        broker = request.getfixturevalue("broker")
        world = new_world((lambda path: Queue(broker, {}), Folder))
    else:
        world = new_world(route).configure({"poll_every": "50ms"}, {"if_exists": "error"})
    dice = random.Random(6)

    def bustle():
        """The producer uses a name again as soon as it is through."""
        world.let_receiver_act()
        received = Counter(name for name, _ in world.received().elements())
        for name in "abcd":
            if received[name] == sum(each == name for each, _ in world.produced) and (
                name not in world.source.names()
            ):
                world.produced.append((name, dice.randbytes(2000)))
                world.source.put(*world.produced[-1])
        return len(world.produced)

    for _ in range(3):
        with subprocess.Popen([sys.executable, "-c", WATCH, world.config]) as process:
            try:
                until(partial(lambda goal: bustle() >= goal, bustle() + 6))
                time.sleep(dice.uniform(0, 0.06))
            finally:
                os.kill(process.pid, signal.SIGKILL)
        world.source.forget_the_dead()
    with watched(world):
        until(lambda: world.let_receiver_act() or not world.source.names())
        settled(world)
    world.let_receiver_act()
    world.assert_each_arrived_once()


def test_an_ftp_server_is_watched_and_each_member_of_a_group_gets_the_file(new_world):
    with AioftpServer() as server:
        world = new_world((partial(Folder, settings={"type": "ftp", **server.settings}), Folder))
        regroup(world, "destination", ["a", "b"])
        config = json.loads(world.config.read_text())
        config["transfers"]["job"]["source"] |= {"poll_every": "50ms", "quiet_for": "50ms"}
        world.config.write_text(json.dumps(config))
        with watched(world):
            for content in (b"1", b"2"):  # alike in name, size and time
                world.source.put("same", content)
                until(lambda: not world.source.names())
                assert [world.destination.take(f"{member}/same") for member in "ab"] == [content] * 2
    assert types(world)["file.delivered"] == 4


@pytest.mark.parametrize(
    ("key", "pattern", "name"),
    [("path", "{source}/%Day%", "{day}/{day}.csv"), ("match", "%Day%.csv", "{day}.csv")],
)
def test_a_file_that_came_just_before_midnight_still_goes(world, monkeypatch, calls, key, pattern, name):
    time_now = [datetime(2027, 3, 14, 23, 59, 59, tzinfo=UTC)]
    monkeypatch.setattr(clock, "now", lambda: time_now[0])
    source = {key: pattern.format(source=world.source.path), "poll_every": "50ms", "quiet_for": "300ms"}
    world.configure(source, timezone="UTC")
    with watched(world):
        until(lambda: calls["listings"] > 1)  # the second is the first run's
        world.source.put(name.format(day=14), b"x", modified=None)
        time_now[0] += timedelta(seconds=2)
        world.source.put(name.format(day=15), b"y", modified=None)
        arrives(world, "14.csv", "15.csv")
    assert types(world)["file.delivered"] == 2


@pytest.mark.parametrize(
    ("key", "pattern", "name"),
    [("path", "{source}/%Day%", "{day}/{day}.csv"), ("match", "%Day%.csv", "{day}.csv")],
)
def test_yesterdays_file_goes_once_it_has_stood_still(world, set_time, key, pattern, name):
    source = {key: pattern.format(source=world.source.path), "poll_every": NEVER, "quiet_for": "100ms"}
    set_time("2027-03-14T23:59Z")
    world.configure(source, timezone="UTC").run()
    world.source.put(name.format(day=14), b"x", modified=None)
    set_time("2027-03-15T00:01Z")
    with watched(world):
        arrives(world, "14.csv")
