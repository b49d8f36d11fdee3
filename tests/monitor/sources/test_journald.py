"""Against real journal files in a temporary folder. The machine's own journal is never read."""

import os
import shutil
import struct
import subprocess
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from pydantic import ValidationError

from ferrybus.bus.filters import event_fields
from ferrybus.foundation.errors import FerrybusError
from ferrybus.monitor.sources import journalctl, journald
from tests.support.event_sources import Reader
from tests.support.servers import require_program, skip_or_fail

START = datetime(2024, 3, 5, 12, 0, tzinfo=UTC)


class Journal:
    def __init__(self, folder):
        require_program("journalctl", "systemd")
        self.writer = shutil.which("systemd-journal-remote", path="/usr/lib/systemd:/lib/systemd")
        if not self.writer:
            skip_or_fail("systemd-journal-remote is not installed (Debian package systemd-journal-remote)")
        self.folder = folder / "journal"
        self.folder.mkdir()
        self.second = 0

    def add(self, *entries, file="a", step=1):
        """Each entry is a message, or a dict in which a list is a repeated field."""
        export = b""
        for entry in entries:
            self.second += step
            export += b"__REALTIME_TIMESTAMP=%d\n" % ((int(START.timestamp()) + self.second) * 10**6)
            export += b"__MONOTONIC_TIMESTAMP=%d\n_BOOT_ID=%s\n" % (self.second * 10**6, b"1" * 32)
            for name, values in ({"MESSAGE": entry} if isinstance(entry, str) else entry).items():
                for value in values if isinstance(values, list) else [values]:
                    content = value if isinstance(value, bytes) else str(value).encode()
                    export += name.encode() + b"\n" + struct.pack("<Q", len(content)) + content + b"\n"
            export += b"\n"
        command = [self.writer, "--split-mode=none", f"--output={self.folder}/{file}.journal", "-"]
        subprocess.run(command, input=export, check=True, capture_output=True)

    def reader(self, **values):
        return Reader("journald", self.folder.parent, **{"directory": "journal"} | values)


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path)


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    def put_on_path(script):
        program = tmp_path / "bin/journalctl"
        program.parent.mkdir()
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")

    return put_on_path


def test_each_entry_is_reported_once_even_with_equal_times(journal):
    reader = journal.reader()
    journal.add("a", "b")
    assert reader.messages() == ["a", "b"]
    assert reader.messages() == []
    journal.add("c", "d", step=0)
    assert reader.messages() == ["c", "d"]
    assert reader.messages() == reader.notices == []


def test_equal_times_in_several_files_are_not_reported_again(journal):
    journal.add("first")
    for name in "bcde":
        journal.add(name, file=name, step=0)
    reader = journal.reader()
    assert sorted(reader.messages()) == ["b", "c", "d", "e", "first"]
    assert reader.messages() == []


def test_fields_reach_filters(journal):
    journal.add(
        {"MESSAGE": "m", "SYSLOG_IDENTIFIER": "pay", "_SYSTEMD_UNIT": "pay.service", "_HOSTNAME": "h"}
    )
    journal.add(*({"MESSAGE": "m", "PRIORITY": priority} for priority in range(8)))
    first, *others = journal.reader().events()
    fields = event_fields(first)
    assert [fields[name] for name in ("source", "category", "index")] == ["pay", "pay.service", 1]
    assert first.headers == {"host": "h", "unit": "pay.service"}
    assert (first.time, first.level) == (START + timedelta(seconds=1), "info")
    assert [event_fields(event)["entry_type"] for event in others] == [
        *["Error"] * 4,
        "Warning",
        *["Information"] * 3,
    ]


def test_long_binary_and_repeated_fields_are_text(journal):
    journal.add(
        "ä" * 9000, {"MESSAGE": b"a\xff\x00b"}, {"MESSAGE": ["one", b"\xfe"], "PRIORITY": [6, 3]}, {"X": 1}
    )
    events = journal.reader().events()
    assert [event.message for event in events] == ["ä" * 9000, "a\\xff\0b", "one\n\\xfe", ""]
    assert events[2].level == "error"


def test_an_entry_past_the_limit_is_reported_without_its_text(journal, monkeypatch):
    monkeypatch.setattr(journalctl, "MAX_ENTRY_BYTES", 100_000)
    journal.add("a", {"MESSAGE": "x" * 300_000, "PRIORITY": 2})
    reader = journal.reader()
    _, event = reader.events()
    assert (event.level, event.message) == ("error", "(an entry of over 97.7 KiB: see journalctl)")
    journal.add("b")
    assert reader.messages() == ["b"]


def test_the_first_window_stays_put_until_there_is_an_entry(journal):
    journal.add("old")
    reader = journal.reader()
    assert reader.messages(since=START + timedelta(seconds=1.5)) == []
    journal.add("new")
    assert reader.messages(since=START + timedelta(days=1)) == ["new"]


def test_no_entry_is_skipped_when_the_cursors_own_is_rotated_away(journal):
    journal.add("a")
    reader = journal.reader()
    reader.events()
    journal.add("b", "c", file="b")
    (journal.folder / "a.journal").unlink()
    assert reader.messages() == ["b", "c"]
    (notice,) = reader.notices
    assert "has been removed" in notice
    assert reader.messages() == reader.notices == []


def test_older_entries_are_not_repeated_when_the_cursors_own_is_gone(journal):
    journal.add("a")
    journal.add("b", file="b")
    reader = journal.reader()
    reader.events()
    (journal.folder / "b.journal").unlink()
    assert reader.messages() == []


@pytest.mark.parametrize(
    ("values", "wanted"),
    [
        ({"units": "pay"}, ["a"]),
        ({"units": ["pay", "w*"]}, ["a", "b"]),
        ({"units": "none*"}, []),
        ({"matches": "TAG=$(x); --all"}, ["b"]),
        ({"matches": "TAG=none"}, []),
        ({"directory": None, "file": "journal/*.journal"}, ["a", "b"]),
    ],
)
def test_entries_can_be_chosen(journal, values, wanted):
    journal.add(
        {"MESSAGE": "a", "_SYSTEMD_UNIT": "pay.service"},
        {"MESSAGE": "b", "_SYSTEMD_UNIT": "web.service", "TAG": "$(x); --all"},
    )
    reader = journal.reader(**values)
    assert reader.messages() == wanted
    assert reader.messages() == reader.notices == []


@pytest.mark.parametrize(
    "values",
    [{"matches": "--rotate"}, {"matches": "tag=a"}, {"units": "a, b"}, {"directory": "a", "file": "b"}],
)
def test_settings_that_cannot_work_are_refused(tmp_path, values):
    with pytest.raises(ValidationError):
        Reader("journald", tmp_path, **values)


def test_a_long_pass_ends_early_and_the_next_goes_on(journal, monkeypatch):
    monkeypatch.setattr(journald, "LONGEST_PASS", -1)
    journal.add("a", "b")
    reader = journal.reader()
    assert [reader.messages() for _ in range(3)] == [["a"], ["b"], []]


def test_a_damaged_file_is_named_once_and_hides_no_other(journal):
    journal.add("a")
    (journal.folder / "bad.journal").write_bytes(b"x" * 5000)
    reader = journal.reader()
    assert reader.messages() == ["a"]
    (notice,) = reader.notices
    assert "bad.journal" in notice
    assert reader.messages() == reader.notices == []


@pytest.mark.parametrize("values", [{}, {"directory": "none"}, {"directory": None, "file": "none.journal"}])
def test_a_journal_that_is_not_there_is_an_error(journal, values):
    with pytest.raises(FerrybusError, match=r"no journal files|No such file"):
        journal.reader(**values).events()


def test_a_missing_journalctl_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FerrybusError, match="Install systemd"):
        Reader("journald", tmp_path, directory=".").events()


@pytest.mark.parametrize("files", ["a", "ab"])
def test_a_file_that_may_not_be_read_is_an_error(stand_in, files):
    with tempfile.TemporaryDirectory() as folder:  # another user cannot reach tmp_path
        journal = Journal(Path(folder))
        for name in files:
            journal.add(name, file=name)
        for path in (Path(folder), journal.folder, *journal.folder.iterdir()):
            path.chmod(0 if path.name == "a.journal" else 0o755)
        if os.geteuid() == 0:
            setpriv, real = require_program("setpriv", "util-linux"), shutil.which("journalctl")
            stand_in(f'exec {setpriv} --reuid=65534 --regid=65534 --clear-groups {real} "$@"')
        with pytest.raises(FerrybusError, match="group systemd-journal"):
            journal.reader().events()


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("exec sleep 60", "raise 'timeout'"),
        ("kill -9 $$", "ended with code -9"),
        ("exit 1", "ended with code 1"),
        ("echo 'Hint: You are currently not seeing messages from other users.' >&2", "permission"),
    ],
)
def test_a_journalctl_that_stalls_dies_or_shows_only_a_part_is_an_error(tmp_path, stand_in, script, words):
    stand_in(script)
    with pytest.raises(FerrybusError, match=words):
        Reader("journald", tmp_path, directory=".", timeout="100ms" if "sleep" in script else "30s").events()
