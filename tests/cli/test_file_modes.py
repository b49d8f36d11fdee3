"""A copy is no more readable than its original."""

import asyncio
import errno
import json
import os
import stat
import struct
import zipfile

import pytest

from ferrybus.endpoints import Passing
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.local.endpoint import FileEndpoint, FileSettings
from ferrybus.routines.tasks.files import Files
from tests.support.acts import failing, once, watching
from tests.support.sshd import Sshd

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")


@pytest.fixture(autouse=True)
def _umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def sshd(tmp_path):
    with Sshd(tmp_path / "sshd") as server:
        yield server


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def modes_in(folder):
    return {path.name: mode_of(path) for path in folder.iterdir() if not path.name.startswith(".")}


def put(project, name, mode, content="<a/>"):
    (path := project.write(name, content)).chmod(mode)
    return path


def run(project):
    outcome = project.ferrybus("run", "t")
    assert outcome.code == 0, outcome.err


def between(project, source, destination):
    transfer = {"source": {"after": "delete", "quiet_for": 0} | source, "destination": destination}
    project.write("ferrybus.yaml", json.dumps({"transfers": {"t": transfer}}))


@pytest.mark.slow_except("{}")
@pytest.mark.parametrize(
    "parts",
    [
        {},
        {"destination": "publish: direct"},
        {"destination": "if_exists: append"},
        {"destination": "temp_name: '*.part'"},
        {"source": "spool: true"},
        {"source": "claim_first: true"},
        {"source": "marker: READY\nset: {by: marker}"},
        {"extra": "steps: [{type: validate, xml: true}, {type: gzip, name: '*'}]"},
        {"extra": "retain: true"},
    ],
    ids=str,
)
def test_a_delivered_file_has_its_sources_mode_less_the_umask(project, parts):
    project.configure(**parts)
    for name, mode in {"private": 0o600, "group": 0o660, "open": 0o666, "program": 0o4755}.items():
        put(project, f"in/{name}", mode)
    if "READY" in str(parts):
        project.write("in/READY", "")
    run(project)
    assert modes_in(project / "out") == {"private": 0o600, "group": 0o640, "open": 0o644, "program": 0o755}


def test_a_temporary_file_is_private_from_its_first_byte(project):
    project.configure()
    put(project, "in/a", 0o400)
    seen = []

    def look():
        seen.extend(mode_of(each) for each in (project / "out").glob("*.tmp") if "witness" not in each.name)

    with watching(once("during write .tmp", look)):
        run(project)
    assert seen == [0o400]


def test_a_file_that_later_ones_are_appended_to_stays_writable(project):
    project.configure(destination="if_exists: append")
    put(project, "in/a", 0o400)
    run(project)
    assert mode_of(project / "out/a") == 0o600


def test_a_backup_and_a_zips_member_have_the_sources_mode(project):
    project.configure(extra="steps: [{type: backup, path: copies}, {type: zip}]")
    put(project, "in/a", 0o600)
    run(project)
    assert modes_in(project / "copies") == {"a": 0o600}
    with zipfile.ZipFile(next((project / "out").glob("*.zip"))) as archive:
        assert stat.S_IMODE(archive.getinfo("a").external_attr >> 16) == 0o600


def test_a_batch_is_as_private_as_its_most_private_file(project):
    project.configure(source="batch: {name: all.zip}", extra="steps: [{type: backup, path: copies}]")
    put(project, "in/a", 0o644)
    put(project, "in/b", 0o640)
    run(project)
    assert modes_in(project / "out") == modes_in(project / "copies") == {"all.zip": 0o640}


def test_archives_and_rejects_on_another_disk_keep_the_mode(project, monkeypatch):
    rename = FileEndpoint.rename

    async def within_a_folder(self, source, target, *, replace):
        if os.path.dirname(source) != os.path.dirname(target):
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        await rename(self, source, target, replace=replace)

    monkeypatch.setattr(FileEndpoint, "rename", within_a_folder)
    project.configure(
        after="{move_to: done}", source="reject_to: bad", extra="steps: [{type: validate, xml: true}]"
    )
    put(project, "in/a", 0o600)
    put(project, "in/b", 0o640, "<b>")
    project.ferrybus("run", "t")
    assert modes_in(project / "done") == {"a": 0o600}
    assert modes_in(project / "bad") == {"b": 0o640, "b.reason.txt": 0o640}


@pytest.mark.parametrize("extra", ["retain: true", "steps: [{type: bulk_log}]"])
def test_a_replay_and_a_fetch_are_private_too(project, extra):
    project.configure(extra=extra)
    put(project, "in/a", 0o600)
    run(project)
    (project / "out/a").unlink()
    assert project.ferrybus("replay", "a", "--reason", "lost").code == 0
    assert project.ferrybus("fetch", "a", "-o", "copy").code == 0
    assert (mode_of(project / "out/a"), mode_of(project / "copy")) == (0o600, 0o600)


def test_a_stored_copy_that_goes_in_a_later_run_is_private(project):
    project.configure(source="spool: true", extra="retries: 0")
    source = put(project, "in/a", 0o600)
    with watching(failing("before write .tmp", Passing("down"), always=True)):
        assert project.ferrybus("run", "t").code == 1
    source.unlink()
    run(project)
    assert modes_in(project / "out") == {"a": 0o600}


@pytest.mark.parametrize("publish", ["rename", "direct"])
def test_mode_gives_a_receiver_more_whatever_the_umask(project, publish):
    project.configure(destination=f"mode: 0664\nmarker: '*.done'\npublish: {publish}")
    put(project, "in/a", 0o600)
    run(project)
    assert modes_in(project / "out") == {"a": 0o664, "a.done": 0o664}


@pytest.mark.parametrize("written", ["rw-r--r--", "0888", "4755", "0044", "64", "[644]"])
def test_a_mode_that_is_none_is_refused(project, written):
    project.configure(destination=f"mode: {written}")
    assert "mode: write it as for chmod" in project.mistake()


def test_mode_is_refused_where_it_cannot_be_set(project):
    server = {"type": "ftp", "host": "127.0.0.1", "user": "u", "password": "p", "mode": "644"}
    between(project, {"type": "file", "path": "in"}, server)
    assert "ftp cannot set permissions" in project.mistake()


@as_root
@pytest.mark.parametrize(
    "destination", ["if_exists: overwrite", "if_exists: overwrite\npublish: direct", "if_exists: append"]
)
def test_a_file_that_is_there_keeps_its_mode_and_group(project, destination):
    project.configure(destination=destination)
    put(project, "in/a", 0o644, "new")
    os.chown(old := put(project, "out/a", 0o660, "old"), 1234, 4321)
    run(project)
    assert old.read_text().endswith("new")
    assert (mode_of(old), old.stat().st_uid, old.stat().st_gid) == (0o660, 1234, 4321)


@as_root
def test_a_group_that_cannot_be_kept_fails_the_file_until_a_mode_is_set(project, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    project.configure(destination="if_exists: overwrite")
    put(project, "in/a", 0o644, "new")
    os.chown(old := put(project, "out/a", 0o640, "old"), -1, 4321)
    monkeypatch.setattr(os, "fchown", refuse)
    assert "Add the account to that group" in project.ferrybus("run", "t").err
    assert project.files("out") == {"a": b"old"}
    project.configure(destination="if_exists: overwrite\nmode: 644")
    run(project)
    assert (old.read_text(), mode_of(old)) == ("new", 0o644)


def test_an_overwritten_file_keeps_its_acl(project):
    project.configure(destination="if_exists: overwrite")
    put(project, "in/a", 0o644)
    entries = [(0x01, 6, -1), (0x02, 4, 1234), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1)]  # u:1234:r
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries)
    try:
        os.setxattr(old := project.write("out/a"), "system.posix_acl_access", acl)
    except (OSError, AttributeError):
        pytest.skip("this file system has no ACLs")
    run(project)
    assert (old.read_text(), os.getxattr(old, "system.posix_acl_access")) == ("<a/>", acl)


@pytest.mark.parametrize("client", ["sftp", "sftp_paramiko"])
def test_modes_travel_from_and_to_an_sftp_server(project, sshd, client):
    local, server = {"type": "file", "path": "in"}, {"type": client, **sshd.settings}
    expected = {"private": 0o600, "group": 0o640, "open": 0o644}
    for name, mode in expected.items():
        put(project, f"in/{name}", mode)
    between(project, local, server)
    run(project)
    assert modes_in(sshd.home) == expected
    between(project, server, local)
    run(project)
    assert modes_in(project / "in") == expected

    (sshd.home / "open").touch(0o640)
    between(project, local | {"match": "open"}, server | {"if_exists": "overwrite"})
    run(project)
    between(project, local | {"match": "private"}, server | {"mode": "0664"})
    run(project)
    assert modes_in(sshd.home) == {"open": 0o640, "private": 0o664}


def test_a_fetch_is_on_record(project):
    project.configure(extra="retain: true")
    project.write("in/a")
    run(project)
    project.ferrybus("fetch", "a", "-o", "copy")
    (event,) = (each for each in project.ferrybus("events", "--json").json if "downloaded" in each["type"])
    assert event["data"].keys() == {"file", "transfer", "name", "sha256", "by"}
    assert (event["data"]["transfer"], event["data"]["name"]) == ("t", "a")


@pytest.mark.anyio
async def test_a_task_may_keep_its_copy_private_and_a_replaced_file_stays_so(project):
    def copy():
        connection = Connection(FileEndpoint(FileSettings()), "file")
        with Files(connection, str(project.folder), loop) as files:
            (entry,) = files.list("in")
            files.write("copy", files.read("in/a"), mode=entry.mode)
            files.write("copy", b"new", replace=True)

    loop = asyncio.get_running_loop()
    put(project, "in/a", 0o600)
    await asyncio.to_thread(copy)
    assert mode_of(project / "copy") == 0o600
