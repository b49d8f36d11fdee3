import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
from pydantic import ValidationError

from ferrybus.foundation import clock
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.names import OWN_PREFIX, UnsafeName
from ferrybus.processing_steps import File, StepError
from tests.processing_steps.running import context_for, make_step, run_step
from tests.support.project import REPOSITORY

PAYMENT = File.of("a.xml", b"<pay/>")


@pytest.fixture(params=["nameless", "hidden"])
def draft(request, monkeypatch):
    if request.param == "hidden":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    return request.param


@pytest.fixture
def pass_days(monkeypatch):
    def advance(days):
        later = clock.now() + timedelta(days=days)
        monkeypatch.setattr(clock, "now", lambda: later)

    return advance


def backup(folder, **values):
    return make_step("backup", folder, {"path": "backup"} | values)


def store(step, file=PAYMENT, key="key1", transfer="payments"):
    context = context_for(file.name, key, transfer)
    assert run_step(step, file, context) is file
    return Path(context.details["path"])


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_copy_is_named_by_macros_and_recorded(tmp_path, draft):
    step = backup(tmp_path, path="backup/%Date%", name="%Time%_*")
    assert store(step) == tmp_path / "backup/2008-08-26/07-05-09_a.xml"
    assert contents(tmp_path) == {"backup/2008-08-26/07-05-09_a.xml": b"<pay/>"}
    assert step.local_folders(context_for(PAYMENT).macros) == [str(tmp_path / "backup/2008-08-26")]


def test_the_default_name_is_the_one_that_the_step_before_gave(tmp_path):
    run_step(backup(tmp_path), File.of("part1.csv", b"1"), context_for("all.zip"))
    assert contents(tmp_path) == {"backup/part1.csv": b"1"}


def test_a_percent_sign_in_the_config_folder_is_no_macro(tmp_path):
    assert store(backup(tmp_path / "%Date%")) == tmp_path / "%Date%/backup/a.xml"


def test_a_file_name_cannot_lead_out_of_the_folder(tmp_path):
    step = backup(tmp_path, path="%SourceFileName%")
    assert store(step, File.of("~.xml", b"1")) == tmp_path / "~/~.xml"
    with pytest.raises(UnsafeName):
        store(step, File.of("...xml", b"1"))


@pytest.mark.parametrize("values", [{"path": "a/%Date%/../../b"}, {"purge_after": "0"}, {"name": "a/b"}])
def test_settings_that_would_do_harm_are_refused(tmp_path, values):
    with pytest.raises(ValidationError):
        backup(tmp_path, **values)


def test_check_refuses_a_path_through_a_file(tmp_path):
    (tmp_path / "backup").touch()
    with pytest.raises(SettingError, match="is not a folder"):
        backup(tmp_path, path="backup/in/%Date%")


def test_a_taken_name_is_numbered_even_for_the_same_content(tmp_path, draft):
    (tmp_path / "backup").mkdir()
    (tmp_path / "backup/a.xml").write_bytes(b"theirs")
    for key in ("one", "two"):
        store(backup(tmp_path), key=key)
    assert contents(tmp_path / "backup") == {"a.xml": b"theirs", "a_1.xml": b"<pay/>", "a_2.xml": b"<pay/>"}


def test_namesakes_stored_at_once_all_survive_and_each_repeat_finds_its_own(tmp_path, draft):
    step = backup(tmp_path)

    def store_one(number):
        return store(step, File.of("a.xml", b"%d" % number), f"key{number}")

    with ThreadPoolExecutor(8) as pool:
        paths = list(pool.map(store_one, range(40)))
    assert [path.read_bytes() for path in paths] == [b"%d" % number for number in range(40)]
    assert [store_one(number) for number in range(40)] == paths
    assert len(contents(tmp_path)) == 40


def test_a_repeat_with_other_content_gets_its_own_copy(tmp_path):
    store(backup(tmp_path))
    assert store(backup(tmp_path), File.of("a.xml", b"<new/>")).read_bytes() == b"<new/>"


def test_a_repeat_is_known_by_content_where_times_cannot_be_set(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr(os, "utime", refuse)
    assert store(backup(tmp_path)) == store(backup(tmp_path))


KILLED_RUN = """
import os, signal, sys
from pathlib import Path
from tests.processing_steps.running import File, make_step, run_step
from ferrybus.foundation import disk

folder, draft = Path(sys.argv[1]), sys.argv[2]
if draft == "hidden":
    vars(os).pop("O_TMPFILE", None)
    disk._exclusive_rename = lambda: None  # link, then unlink, as on NFS

def die_after(calls):
    def counted(act):
        def run(*arguments, **options):
            nonlocal calls
            result = act(*arguments, **options)
            if (calls := calls - 1) < 0:
                os.kill(os.getpid(), signal.SIGKILL)
            return result
        return run
    for name in ("open", "write", "fsync", "link", "unlink", "utime", "mkdir"):
        setattr(os, name, counted(getattr(os, name)))

for calls in range(100):
    step = make_step("backup", folder / str(calls), {"path": "."})
    if os.fork() == 0:
        die_after(calls)
        run_step(step, File.of("a.xml", bytes(600_000)))
        os._exit(0)
    print(status := os.wait()[1], flush=True)
    if status != signal.SIGKILL:
        break
"""


@pytest.mark.slow_except("nameless")
def test_a_kill_after_any_act_leaves_one_whole_copy_once_repeated(tmp_path, draft):
    command = [sys.executable, "-c", KILLED_RUN, tmp_path, draft]
    *killed, last = subprocess.check_output(command, cwd=REPOSITORY).split()
    assert (set(killed), last) == ({b"%d" % signal.SIGKILL}, b"0")
    whole = {"a.xml": bytes(600_000)}
    for folder in tmp_path.iterdir():
        visible = {name: data for name, data in contents(folder).items() if not name.startswith(OWN_PREFIX)}
        assert visible in ({}, whole)
        store(backup(folder, path="."), File.of("a.xml", whole["a.xml"]))
        assert contents(folder) == whole


def test_content_is_synced_before_it_has_a_name_and_the_folder_after(tmp_path, draft, monkeypatch):
    step, copy = backup(tmp_path, path="."), tmp_path / "a.xml"
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, copy.exists())))
    store(step)
    store(step)
    folder = (tmp_path.stat().st_ino, True)
    above = {each.stat().st_ino for each in tmp_path.parents}  # synced once in a process
    assert [each for each in synced if each[0] not in above] == [(copy.stat().st_ino, False), folder, folder]


def test_a_full_disk_leaves_nothing_and_is_named(tmp_path, draft, monkeypatch):
    write = os.write

    def fill(descriptor, data):
        if os.fstat(descriptor).st_size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(descriptor, data[:2])

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", fill)
        with pytest.raises(StepError, match=r"backup/a\.xml: No space left"):
            store(backup(tmp_path))
    assert contents(tmp_path) == {}


def test_the_umask_decides_who_can_read(tmp_path, draft):
    before = os.umask(0o027)
    try:
        path = store(backup(tmp_path))
    finally:
        os.umask(before)
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o640, 0o750)


def test_purge_deletes_only_this_steps_old_and_untouched_copies(tmp_path, pass_days):
    step = backup(tmp_path, purge_after="7d")
    old, edited, replaced = (store(step, key=key) for key in ("old", "edited", "replaced"))
    of_another = store(step, key="other", transfer="orders")
    edited.write_bytes(b"<fix/>")
    replaced.unlink()
    replaced.write_bytes(b"<pay/>")
    foreign = tmp_path / "backup/foreign.xml"
    foreign.touch()
    os.utime(foreign, (0, 0))
    pass_days(5)
    young = store(step, key="young")
    assert old.exists()
    pass_days(3)
    context = context_for("b.xml")
    run_step(backup(tmp_path, purge_after="7d"), File.of("b.xml", b""), context)
    assert context.details["purged"] == 1
    assert not old.exists()
    assert all(path.exists() for path in (edited, replaced, of_another, foreign, young))


def test_purge_removes_the_folders_it_empties_and_its_used_record(tmp_path, pass_days):
    step = backup(tmp_path, path="backup/%SourceFileName%/%Date%", purge_after="1d")
    store(step)
    pass_days(2)
    store(step, File.of("b.xml", b"1"))
    assert not (tmp_path / "backup/a").exists()
    assert len(list(tmp_path.glob(f"backup/{OWN_PREFIX}*/*"))) == 1


def test_a_longer_age_applies_to_copies_already_made(tmp_path, pass_days):
    path = store(backup(tmp_path, purge_after="1d"))
    pass_days(2)
    store(backup(tmp_path, purge_after="30d"), key="next")
    assert path.exists()


def test_a_torn_record_does_not_stop_the_purge(tmp_path, pass_days):
    step = backup(tmp_path, purge_after="1d")
    first = store(step)
    (page,) = tmp_path.glob(f"backup/{OWN_PREFIX}*/*")
    page.write_bytes(page.read_bytes() + b'\n[17, "a\0\0')
    second = store(step, key="second")
    pass_days(2)
    store(step, File.of("b.xml", b"1"))
    assert (first.exists(), second.exists()) == (False, False)


def test_a_copy_that_cannot_be_purged_is_reported_and_tried_again(tmp_path, pass_days, monkeypatch):
    step = backup(tmp_path, purge_after="1d")
    path = store(step)
    pass_days(2)

    def refuse(path, **_):
        raise PermissionError(errno.EACCES, "Permission denied", str(path))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", refuse)
        run_step(step, File.of("b.xml", b"1"), context := context_for("b.xml"))
    assert context.details["purge_error"] == f"Permission denied: {path}"
    pass_days(0.5)
    store(step, File.of("c.xml", b"1"))
    assert not path.exists()


def test_many_files_cost_one_look_at_the_record(tmp_path, monkeypatch, pass_days):
    step = backup(tmp_path, purge_after="1d")
    store(step)
    pass_days(0.5)
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(Path(path).name) or scandir(path))
    for number in range(10):
        store(step, key=f"n{number}")
    assert [name.startswith(OWN_PREFIX) for name in listed] == [True]
