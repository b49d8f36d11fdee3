"""The short form of `python -m tests.soak.power_cuts`, and the fake disk's own rules."""

import ctypes
import os
import sys

import pytest

from tests.soak import deliveries
from tests.soak.disk_state import FOLDER
from tests.soak.fake_disk import FakeDisk
from tests.soak.power_cuts import harm_without, trial_of
from tests.transfer.scenarios import name_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the fake disk needs /proc and /dev/shm")


@pytest.mark.slow_except("plain")
@pytest.mark.parametrize(
    "delivery",
    [
        deliveries.plain,
        deliveries.archive,
        deliveries.overwrite,
        deliveries.append,
        deliveries.backup,
        deliveries.stored_plan,
        deliveries.marker,
        deliveries.direct,
    ],
    ids=name_of,
)
def test_a_power_cut_at_any_step_loses_and_doubles_nothing(delivery):
    with trial_of(delivery) as trial:
        assert list(trial.cuts()) == []
    assert trial.recoveries > 15


@pytest.mark.slow
@pytest.mark.parametrize("delivery", [deliveries.append, deliveries.archive, deliveries.backup], ids=name_of)
def test_bytes_or_a_folder_that_a_kill_left_unsynced_survive_a_later_power_cut(delivery):
    with trial_of(delivery) as trial:
        assert list(trial.cuts_after_a_kill()) == []


@pytest.mark.parametrize(
    "place", ["endpoints/local/handles.py", "transfer/destination/publisher.py", "SQLite"]
)
def test_a_sync_that_is_left_out_is_noticed(place):
    with trial_of(deliveries.plain) as trial:
        syncs = sorted(each for each in trial.disk.syncs if each.startswith(place))
    assert any(harm_without(sync, deliveries.plain) for sync in syncs)


def sync(path, call="fsync"):
    descriptor = os.open(path, os.O_RDONLY)
    getattr(ctypes.CDLL(None) if call == "syncfs" else os, call)(descriptor)
    os.close(descriptor)


@pytest.mark.parametrize(
    ("syncs", "may_be_left"),
    [
        ([], {None, b"", b"ne", b"news"}),
        ([("one/a",)], {None, b"news"}),
        ([("one",)], {b"", b"ne", b"news"}),
        ([("one/a",), ("two",)], {None, b"news"}),
        ([("one/a",), ("one",)], {b"news"}),
        ([("two", "syncfs")], {None, b"", b"ne", b"news"}),
        ([("one", "syncfs")], {b"news"}),
    ],
)
def test_the_fake_disk_is_sure_to_keep_only_what_was_synced(tmp_path, syncs, may_be_left):
    root = tmp_path / "root"
    for name in ("one", "two"):
        (root / name).mkdir(parents=True)
    disk = FakeDisk(root, tmp_path / "vault")
    with disk.recording():
        (root / "one/a").write_bytes(b"news")
        for path, *call in syncs:
            sync(root / path, *call)
    left = [
        {path: file[0] for path, inode, file in image if inode != FOLDER} for _, image in disk.state.images()
    ]
    assert {each.get("one/a") for each in left} == may_be_left
