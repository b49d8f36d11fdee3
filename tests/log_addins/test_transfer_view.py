import hashlib
import json
import sqlite3
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

from ferrybus.bus import wire
from ferrybus.foundation import clock
from ferrybus.log_addins import AddinContext, Unavailable
from ferrybus.log_addins.transfer_view import TransferView, TransferViewSettings
from ferrybus.log_addins.transfer_view.reading import Search, open_view
from ferrybus.transfer.actions.resolve import resolve
from ferrybus.transfer.feeds import Baseline
from ferrybus.transfer.report import Observer
from tests.support.servers import free_port
from tests.support.sshd import Sshd
from tests.support.world import World

LOG = "0123abcd"


@contextmanager
def addin_in(folder):
    addin = TransferView(TransferViewSettings())
    addin.context = AddinContext("view", LOG, folder, connect=None)
    with closing(addin):
        yield addin


def dump(folder):
    with closing(sqlite3.connect(folder / "view.sqlite")) as database:
        return [line for line in database.iterdump() if '"progress"' not in line]


def find(folder, table="files", **search):
    with open_view(folder, "view", LOG) as view:
        return getattr(view, table)(Search(**search))


class Viewed(World):
    """Its view is fed one event at a time, with repeats, and must equal one that is built in one go."""

    def __init__(self, root):
        super().__init__(root)
        self.view, self._rebuilt = root / "view", count()

    def find(self, table="files", **search):
        events, rebuilt = self.events(), self.root / f"rebuilt{next(self._rebuilt)}"
        with addin_in(self.view) as addin, addin_in(rebuilt) as fresh:
            for index in range(addin.resume_after(), len(events)):
                addin.handle(events[max(0, index - 2) : index + 1])
            fresh.handle(events)
        assert dump(self.view) == dump(rebuilt)
        return find(self.view, table, **search)

    def states(self, table="files"):
        return [row["state"] for row in self.find(table)]

    def send(self, *names):
        for name in names:
            self.source.put(name, ascii(name).encode())
        return self.run()


@pytest.fixture
def world(tmp_path):
    return Viewed(tmp_path)


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def pick(row, *keys):
    return tuple(row[key] for key in keys)


def test_a_file_shows_with_both_its_names_sizes_and_hashes(world):
    world.configure(
        destination={"name": "Out_*"}, steps=[{"type": "encoding", "from": "utf-8", "to": "latin-1"}]
    )
    world.source.put("a.txt", "ää".encode())
    result = world.run()
    (file,) = world.find()
    assert pick(file, "name", "transfer", "batch", "state") == ("a.txt", "job", result.run_id, "delivered")
    assert pick(file, "size", "sha256", "source", "error") == (4, sha256("ää".encode()), "deleted", None)
    (delivery,) = file["deliveries"]
    assert pick(delivery, "name", "size", "sha256") == ("Out_a.txt", 2, sha256(b"\xe4\xe4"))
    assert delivery["path"] == str(world.destination.path / "Out_a.txt")
    assert file["found"] < delivery["delivered"] < file["updated"]
    for name in ("A.TXT", "out_*", "[!b].txt", file["id"], file["sha256"], delivery["sha256"].upper()):
        assert find(world.view, name=name) == [file]
    assert find(world.view, name="b*") == find(world.view, transfer="other") == []
    (batch,) = world.find("batches")
    assert pick(batch, "id", "state", "delivered", "bytes") == (result.run_id, "succeeded", 1, 2)


def test_odd_names_are_kept_and_found(world):
    world.send("a[1].txt", "M\udce4\udce4r\udce4", "ÖLJY'; --")
    assert [each["name"] for each in world.find(name="a[1].txt")] == ["a[1].txt"]
    assert [each["name"] for each in find(world.view, name="m\udce4*")] == ["M\\xe4\\xe4r\\xe4"]
    assert [each["name"] for each in find(world.view, name="öljy'*")] == ["ÖLJY'; --"]


def test_a_failure_shows_until_the_file_goes(world):
    world.destination.put("a", b"in the way")
    world.send("a")
    (file,) = world.find(state="failed")
    assert (file["failures"], file["error"]) == (1, world.events("file.failed")[0].data["error"])
    world.destination.take("a")
    world.run()
    assert [pick(each, "id", "state", "error") for each in world.find()] == [(file["id"], "delivered", None)]
    assert world.states("batches") == ["succeeded", "failed"]


def test_skipped_blocked_discarded_and_abandoned_files_are_told_apart(world):
    world.configure(destination={"if_exists": "skip"})
    for name, content in {"same": b"'same'", "b": b"?", "c": b"?", "d": b"?"}.items():
        world.destination.put(name, content)
    world.send("same", "b", "c", "d")
    (file,) = world.find(name="c")
    world.with_storage(lambda storage: resolve(storage.log, file["id"], "discard"))
    world.source.take("d")
    world.run()
    states = {each["name"]: each["state"] for each in world.find()}
    assert states == {"same": "skipped", "b": "blocked", "c": "discarded", "d": "abandoned"}


def test_a_baseline_and_a_kept_file_are_told_apart_even_after_pruning(world):
    world.configure(source={"after": "keep"})
    world.source.put("old", b"old")
    world.run(feed=Baseline())
    world.send("new")
    expected = [("new", "delivered", "kept", 5), ("old", "baseline", "kept", 3)]
    assert [pick(each, "name", "state", "source", "size") for each in world.find()] == expected
    with addin_in(world.root / "pruned") as addin:
        addin.handle(world.events("file.kept"))
    assert [pick(each, "name", "state", "source", "size") for each in find(addin.context.folder)] == expected


def test_a_held_file_shows_why(world):
    world.configure(duplicates="1d")
    for _ in range(2):
        world.send("a")
    assert world.states() == ["held", "delivered"]
    assert world.find()[0]["error"] == world.events("file.held")[0].data["reason"]
    world.resolve("delivered")
    world.run()
    assert world.states() == ["discarded", "delivered"]


def test_an_interrupted_run_and_its_doubt_show_until_they_are_settled(world):
    class DiesOnceStaged(Observer):
        def event(self, event):
            if event.type == "file.staged":
                raise SystemExit

    world.source.put("a", b"a")
    with pytest.raises(SystemExit):
        world.run(observer=DiesOnceStaged())
    assert (world.states(), world.states("batches")) == (["pending"], ["running"])
    for name in world.destination.hidden():
        world.destination.take(name)
    world.run()
    assert (world.states(), world.states("batches")) == (["in_doubt"], ["failed", "interrupted"])
    world.resolve("delivered")
    (file,) = world.find()
    assert (file["state"], file["error"], file["deliveries"][0]["inferred"]) == ("delivered", None, True)


def test_a_connection_counts_its_files_and_its_failures(world):
    def configure(settings):
        job = {"source": world.source.settings | {"quiet_for": 0, "after": "delete"}, "retries": 0}
        job["destination"] = {"connection": "bank", "path": "in"}
        world.config.write_text(
            json.dumps({"connections": {"bank": {"type": "sftp"} | settings}, "transfers": {"job": job}})
        )

    with Sshd(world.root / "sshd") as server:
        configure(server.settings | {"port": free_port()})
        world.send("a")
        bank, local = world.find("connections")
        assert pick(bank, "name", "state", "failures", "last_success") == ("bank", "failing", 1, None)
        assert pick(local, "name", "state", "picked_up", "failures") == ("file://", "working", 1, 0)
        configure(server.settings)
        world.send("b")
    (bank,) = world.find("connections", name="B*")
    assert pick(bank, "type", "state", "delivered", "bytes_delivered") == ("sftp", "working", 2, 6)
    assert bank["address"].endswith(f"@127.0.0.1:{server.port}")
    assert bank["last_failure"] < bank["last_success"]


def test_events_from_outside_change_nothing(world):
    world.send("a")
    world.find()
    before, own = dump(world.view), world.events()
    other = [replace(each, headers={**each.headers, "pickup": "x", "run": "y"}) for each in own]
    outside = wire.decode(wire.encode(other), forwarded=True)
    outside += [replace(each, type=type) for each in other for type in wire.OUTSIDE_TYPES]
    with addin_in(world.view) as addin:
        addin.handle([replace(each, position=100 + index) for index, each in enumerate(outside)])
        assert addin.resume_after() == 99 + len(outside)
    assert dump(world.view) == before


def test_a_batch_that_fails_midway_leaves_no_trace(world):
    world.send("a")
    events = world.events()
    broken = replace(world.events("file.found")[0], data={}, position=len(events) + 1)
    with addin_in(world.view) as addin:
        with pytest.raises(KeyError):
            addin.handle([*events, broken])
        assert addin.resume_after() == 0
    assert find(world.view) == find(world.view, "batches") == []


@pytest.mark.parametrize("fate", ["missing", "rubbish", "older", "another log", "rewound"])
def test_a_view_that_cannot_be_trusted_asks_for_everything_again(world, fate):
    world.send("a")
    expected, path = world.find(), world.view / "view.sqlite"
    if fate == "missing":
        path.unlink()
    elif fate == "rubbish":
        path.write_bytes(b"rubbish" * 1000)
    elif fate != "rewound":
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.execute(
                "PRAGMA user_version = 0" if fate == "older" else "UPDATE progress SET log_id = 'f'"
            )
    with addin_in(world.view) as addin:
        if fate == "rewound":
            addin.rewind(1)
        assert addin.resume_after() == 0
    assert world.find() == expected


def test_a_replay_from_the_middle_loses_nothing(world):
    world.send("a")
    expected = world.find()
    with addin_in(world.view) as addin:
        addin.rewind(4)
        addin.handle(world.events()[3:])
    assert find(world.view) == expected


def test_damage_deep_in_the_file_says_how_to_rebuild(world):
    world.send("a")
    world.find()
    with closing(sqlite3.connect(world.view / "view.sqlite")) as database:
        (page,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'files'").fetchone()
    with (world.view / "view.sqlite").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    world.send("b")
    with addin_in(world.view) as addin:
        with pytest.raises(Unavailable, match=r"is damaged.*ferrybus addin replay view"):
            addin.handle(world.events())
        addin.rewind(1)
    assert world.states() == ["delivered"] * 2


def test_pages_follow_each_other_without_a_gap(world):
    world.send(*"abcde")
    everything = world.find()
    first = find(world.view, limit=2)
    assert first + find(world.view, before=first[-1]["id"]) == everything
    assert find(world.view, since=world.events("file.found")[-1].time) == everything[:1]


def test_settled_rows_go_after_two_years_and_open_or_kept_ones_stay(world, monkeypatch):
    world.configure(name="keeper", source={"after": "keep"})
    world.source.put("kept", b"k")
    world.run(name="keeper")
    world.source.take("kept")
    world.configure()
    world.destination.put("stuck", b"in the way")
    world.send("old", "stuck")
    with addin_in(world.view) as addin:
        addin.handle(world.events())
        for days, names in ((729, {"old", "kept", "stuck"}), (732, {"kept", "stuck"})):
            monkeypatch.setattr(clock, "now", lambda days=days: datetime.now(UTC) + timedelta(days=days))
            addin.handle(world.events()[-1:])
            assert {each["name"] for each in find(world.view)} == names
    assert find(world.view, "batches") == []
    assert not [line for line in dump(world.view) if "'old'" in line or sha256(b"'old'") in line]
