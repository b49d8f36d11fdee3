"""A state that is lost is refused, and a copy of one leaves the original's systems alone."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from ferrybus import LogClient
from ferrybus.bus.store import LogError
from ferrybus.endpoints.connection import Connection
from ferrybus.foundation import disk
from tests.support.postgres_log import empty_log
from tests.support.project import config
from tests.support.sshd import Sshd


def keeping(project, top=""):
    project.write("in/a")
    text = config(after="keep", source="quiet_for: 0", destination="name: '%Sequence%-*'\nif_exists: number")
    project.write("ferrybus.yaml", f"{top}\n{text}")
    assert project.ferrybus("run", "t").code == 0


def unmount(state):
    state.rename(state.with_name("away"))
    state.mkdir()


def forget_note(project):
    (note,) = project.folder.glob(".ferrybus-state-*")
    note.unlink()


LOSSES = {
    "unmounted": unmount,
    "deleted": shutil.rmtree,
    "log deleted": lambda state: (state / "log.sqlite").unlink(),
    "log emptied": lambda state: (state / "log.sqlite").write_bytes(b""),
}


def assert_refused(project, advice="ferrybus start-afresh"):
    for command in (["run", "t"], ["status"], ["check"], ["pause", "t"], ["backup"], ["serve"]):
        outcome = project.ferrybus(*command)
        assert (outcome.code, advice in outcome.err) == (1, True), command
    assert project.names("out") == ["1-a"]


@pytest.mark.parametrize("lose", LOSSES.values(), ids=LOSSES)
def test_a_lost_log_is_refused_until_someone_starts_afresh(project, lose):
    keeping(project, "state: volume")
    assert project.ferrybus("start-afresh").code == 2
    lose(project / "volume")
    assert_refused(project)
    with pytest.raises(LogError, match="start-afresh"):
        LogClient(project / "volume")
    assert project.ferrybus("start-afresh").code == project.ferrybus("run", "t").code == 0
    assert len(project.names("out")) == 2


@pytest.mark.parametrize("loss", ["log deleted", "log emptied"])
def test_the_state_folder_alone_tells_of_a_lost_log(project, loss):
    keeping(project)
    forget_note(project)
    LOSSES[loss](project / ".ferrybus")
    assert_refused(project)


def test_a_volume_that_comes_back_needs_no_command(project):
    keeping(project, "state: volume")
    unmount(project / "volume")
    assert project.ferrybus("run", "t").code == 1
    (project / "volume").rmdir()
    (project / "away").rename(project / "volume")
    assert (project.ferrybus("run", "t").code, project.names("out")) == (0, ["1-a"])


def test_a_log_that_a_program_began_under_the_mount_point_is_refused(project, tmp_path, monkeypatch):
    state = tmp_path / "volume"
    keeping(project, f"state: {state}")
    unmount(state)
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)  # it knows of no configuration
        LogClient(state).close()
    assert_refused(project, "ferrybus adopt-state")
    assert project.ferrybus("adopt-state").code == project.ferrybus("run", "t").code == 0


def test_with_a_read_only_configuration_the_note_is_the_users(project, tmp_path, monkeypatch):
    def make_folders(path, mode=0o777, real=disk.make_folders):
        if Path(path) == project.folder and mode == 0o700:  # modes do not bind root
            raise PermissionError
        real(path, mode)

    (project / "out").mkdir()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(disk, "make_folders", make_folders)
    keeping(project, f"state: {tmp_path / 'volume'}")
    assert not any(project.folder.glob(".ferrybus-state-*"))
    unmount(tmp_path / "volume")
    assert_refused(project)


def test_a_first_start_that_was_killed_needs_no_command(project, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", lambda *_, **__: 1 / 0)
        project.configure()
        with pytest.raises(ZeroDivisionError):
            project.ferrybus("run", "t")
    assert (project / ".ferrybus/log.sqlite").stat().st_size == 0
    assert project.ferrybus("run", "t").code == 0


@pytest.mark.parametrize("with_folder", [False, True])
def test_an_emptied_database_is_refused(project, with_folder):
    keeping(project, f"log: {empty_log()}")
    empty_log()
    if with_folder:
        shutil.rmtree(project / ".ferrybus")
    assert_refused(project)
    assert project.ferrybus("start-afresh").code == project.ferrybus("run", "t").code == 0


@pytest.fixture
def staged(project, monkeypatch):
    """Production has uploaded a file, and has yet to rename it."""

    project.configure()
    project.write("in/pay")
    with monkeypatch.context() as patch:
        patch.setattr(Connection, "rename", die)
        project.ferrybus("run", "t")
    (project / "test/in").mkdir(parents=True)
    shutil.copy(project / "ferrybus.yaml", project / "test")
    assert (project.names("in"), len(list((project / "out").glob(".ferrybus-*")))) == (["pay"], 2)
    return project


async def die(*_, **__):
    raise LogError("killed")


@pytest.mark.parametrize("is_from_0_3_0", [False, True])
def test_a_copy_leaves_the_originals_files_alone_until_it_is_adopted(staged, is_from_0_3_0):
    shutil.copytree(staged / ".ferrybus", staged / "test/.ferrybus")
    if is_from_0_3_0:
        with closing(sqlite3.connect(staged / "test/.ferrybus/log.sqlite")) as log, log:
            log.execute("DELETE FROM marks")
    before, test = (staged.files("in"), staged.files("out")), ("-c", "test/ferrybus.yaml")
    for command in (["run", "t"], ["status"]):
        outcome = staged.ferrybus(*command, *test)
        assert outcome.code == 1
        assert f"{staged / 'out/pay'}" in outcome.out + outcome.err
        assert "ferrybus adopt-state" in outcome.out + outcome.err
    assert (staged.files("in"), staged.files("out")) == before
    assert staged.ferrybus("adopt-state", *test).code == staged.ferrybus("run", "t", *test).code == 0
    assert (staged.names("in"), staged.names("out"), staged.ferrybus("status", *test).code) == (
        [],
        ["pay"],
        0,
    )


def test_after_an_ordinary_edit_a_staged_file_still_goes_to_the_folder_on_record(staged):
    staged.configure(to="another")
    assert (staged.ferrybus("run", "t").code, staged.names("out")) == (0, ["pay"])


def test_a_moved_state_goes_on_by_itself_in_the_places_that_its_configuration_names(staged):
    (staged / ".ferrybus").rename(staged / "moved")
    staged.write("ferrybus.yaml", "state: moved\n" + config(source="quiet_for: 0"))
    assert (staged.ferrybus("run", "t").code, staged.names("out")) == (0, ["pay"])


def test_a_copy_leaves_a_claim_that_awaits_its_recheck_on_a_shared_server(project, tmp_path):
    with Sshd(tmp_path / "server") as server:
        project.write(server.home / "live/pay")
        (server.home / "test").mkdir()
        for folder, path in ((".", "live"), ("test", "test")):
            source = {"type": "sftp", **server.settings, "path": path, "after": "delete", "quiet_for": "10ms"}
            transfer = {"source": source, "destination": {"type": "file", "path": "out"}}
            project.write(f"{folder}/ferrybus.yaml", json.dumps({"transfers": {"t": transfer}}))
        assert project.ferrybus("run", "t").code == 0
        (claim,) = (server.home / "live").iterdir()
        shutil.copytree(project / ".ferrybus", project / "test/.ferrybus")
        assert claim.name in project.ferrybus("run", "t", "-c", "test/ferrybus.yaml").err
