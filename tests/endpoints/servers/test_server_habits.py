"""What one make of server does in its own way."""

import json
from itertools import product

import pytest

from ferrybus.endpoints import Exists, Unsupported
from ferrybus.endpoints.blocking import as_async
from ferrybus.endpoints.conformance import pieces, refused
from ferrybus.endpoints.sftp import SftpEndpoint, SftpSettings
from ferrybus.endpoints.sftp_paramiko import ParamikoEndpoint, ParamikoSettings
from tests.support import daemons
from tests.support.servers import require_program
from tests.support.sshd import Sshd


def run(project, connection, *, source=None, destination=None):
    """The side that is given is on the server."""
    partner, local = {"connection": "partner"}, {"type": "file"}
    transfer = {
        "source": {"path": "in", "quiet_for": 0, "after": "delete"} | (partner | source if source else local),
        "destination": partner | destination if destination else local | {"path": "out"},
    }
    config = {"connections": {"partner": connection}, "transfers": {"t": transfer}}
    project.write("ferrybus.yaml", json.dumps(config))
    return project.ferrybus("run", "t")


def contents(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir()}


def append_twice(project, connection, folder):
    for content in ("old\n", "new\n"):
        project.write("in/a.csv", content)
        outcome = run(project, connection, destination={"path": folder, "if_exists": "append"})
    return outcome


@pytest.mark.slow_except("RcloneSftp-sftp")
@pytest.mark.parametrize(
    ("server", "client"),
    [
        *product((daemons.RcloneSftp, daemons.ProftpdSftp), ("sftp", "sftp_paramiko")),
        (daemons.Proftpd, "ftp"),
    ],
    indirect=["server"],
)
def test_a_server_that_cannot_append_keeps_its_file(project, server, client):
    outcome = append_twice(project, server.connection | {"type": client}, client)
    assert outcome.code == 1
    assert "the server cannot append" in outcome.out + outcome.err
    assert "doubt" not in outcome.out + outcome.err
    assert contents(server.home / client) == {"a.csv": b"old\n"}
    assert project.files("in") == {"a.csv": b"new\n"}


@pytest.mark.parametrize("kind", [daemons.Proftpd, daemons.ProftpdSftp])
def test_proftpd_is_appended_to_once_it_allows_that(project, tmp_path, kind):
    with kind(tmp_path / "server", "AllowStoreRestart on") as server:
        assert append_twice(project, server.connection, "out").code == 0
    assert contents(server.home / "out") == {"a.csv": b"old\nnew\n"}


@pytest.mark.anyio
async def test_proftpd_tells_an_uploads_size_and_itself_refuses_a_hidden_name_that_is_taken(tmp_path):
    with daemons.ProftpdSftp(tmp_path / "server") as server:
        endpoint = SftpEndpoint(SftpSettings(**server.settings))
        try:
            assert await endpoint.write(".ferrybus-a.tmp", pieces(b"old"), replace=False) == 3
            with refused(Exists):
                await endpoint.write(".ferrybus-a.tmp", pieces(b"newer"), replace=False)
        finally:
            await endpoint.close()
    assert contents(server.home) == {".ferrybus-a.tmp": b"old"}


def test_without_a_scratch_file_an_append_takes_the_users_word(project, tmp_path):
    no_hidden_names = r'PathDenyFilter "(^|/)\\.[^/]*$"'
    with daemons.Proftpd(tmp_path / "server", "AllowStoreRestart on", no_hidden_names) as server:
        (server.home / "a.csv").write_text("old\n")
        (server.home / "a.csv").chmod(0o666)
        project.write("in/a.csv", "new\n")
        destination = {"path": ".", "if_exists": "append"}
        outcome = run(project, server.connection, destination=destination)
        assert "'trust_append: true'" in outcome.out + outcome.err
        assert run(project, server.connection | {"trust_append": True}, destination=destination).code == 0
    assert contents(server.home) == {"a.csv": b"old\nnew\n"}


@pytest.mark.slow_except("Proftpd-False")
@pytest.mark.parametrize("claim_first", [False, True])
@pytest.mark.parametrize("kind", [daemons.Proftpd, daemons.ProftpdSftp])
def test_a_server_that_lists_no_hidden_files_is_left_no_claim(project, tmp_path, kind, claim_first):
    with kind(tmp_path / "server", "<Directory /*>", r"HideFiles ^\.", "</Directory>") as server:
        project.write("in/a.csv")
        assert run(project, server.connection, destination={"path": "box"}).code == 0
        source = {"path": "box", "claim_first": claim_first, "after": {"move_to": "done"}}
        assert run(project, server.connection, source=source).code == 0
    assert contents(server.home / "done") == project.files("out") == {"a.csv": b"content"}
    assert contents(server.home / "box") == {}


@pytest.mark.parametrize("claim_first", [False, True])
def test_a_claim_that_the_server_hides_altogether_is_named(project, tmp_path, claim_first):
    hiding = (r"HideFiles ^\.", "<Limit SIZE>", "IgnoreHidden on", "</Limit>")
    with daemons.Proftpd(tmp_path / "server", "<Directory /*>", *hiding, "</Directory>") as server:
        (server.home / "a.csv").write_text("payment")
        outcome = run(project, server.connection, source={"path": ".", "claim_first": claim_first})
    (claim,) = contents(server.home)
    assert outcome.code == 1
    assert f"{claim}, which cannot be found" in outcome.err


def test_a_server_that_knows_no_hidden_names_gets_files_as_the_error_advises(project, tmp_path):
    hiding = (r"HideFiles ^\.", "<Limit ALL>", "IgnoreHidden on", "</Limit>")
    with daemons.ProftpdSftp(tmp_path / "server", "<Directory /*>", *hiding, "</Directory>") as server:
        project.write("in/a.csv")
        assert "set 'temp_name'" in run(project, server.connection, destination={"path": "."}).err
        destination = {"path": ".", "temp_name": "%SourceFileName%.part"}
        assert run(project, server.connection, destination=destination).code == 0
    assert contents(server.home) == {"a.csv": b"content"}


@pytest.mark.slow_except("Proftpd", "JailedOpenssh")
def test_a_source_is_moved_to_a_folder_that_is_not_there_yet(project, server):
    project.write("in/a.csv")
    assert run(project, server.connection, destination={"path": "moved"}).code == 0
    outcome = run(project, server.connection, source={"path": "moved", "after": {"move_to": "done/new"}})
    assert outcome.code == 0, outcome
    assert contents(server.home / "done/new") == project.files("out") == {"a.csv": b"content"}
    assert contents(server.home / "moved") == {}


@pytest.mark.slow_except("space first")
@pytest.mark.parametrize(
    ("server", "name", "altered"),
    [
        (daemons.PureFtpd, " a", "_a"),
        (daemons.PureFtpd, "b ", "b_"),
        (daemons.PureFtpd, "c\td", "c_d"),
        (daemons.Proftpd, "e\udcff\udcf4f", "ef"),
    ],
    ids=["space first", "space last", "tab", "telnet command"],
    indirect=["server"],
)
def test_a_name_that_the_server_would_alter_does_not_replace_another_file(project, server, name, altered):
    destination = {"path": f"altered-{altered}"}
    project.write(f"in/{altered}", "theirs")
    assert run(project, server.connection, destination=destination).code == 0
    project.write(f"in/{name}", "ours")
    outcome = run(project, server.connection, destination=destination)
    assert "Rename the file" in outcome.out + outcome.err
    assert contents(server.home / destination["path"]) == {altered: b"theirs"}
    assert project.names("in") == [name]


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("kind", "model"), [(SftpEndpoint, SftpSettings), (ParamikoEndpoint, ParamikoSettings)]
)
async def test_sshd_with_another_sftp_program_is_not_taken_for_openssh(tmp_path, kind, model):
    program, served = tmp_path / "subsystem", tmp_path / "served"
    rclone = require_program("rclone", "rclone")
    program.write_text(f"#!/bin/sh\nexec {rclone} -q --config /dev/null serve sftp --stdio {served}\n")
    program.chmod(0o755)
    served.mkdir()
    (served / "a").write_text("ours")
    (served / "b").write_text("another's")
    with Sshd(tmp_path / "sshd", subsystem=program) as server:
        endpoint = as_async(kind(model(**server.settings)))
        with refused(Exists):
            await endpoint.rename("a", "b", replace=False)
        with refused(Exists):
            await endpoint.write("b", pieces(b"new"), replace=False)
        with refused(Unsupported):
            await endpoint.append("b", pieces(b"new"))
        await endpoint.close()
    assert contents(served) == {"a": b"ours", "b": b"another's"}


@pytest.mark.parametrize("server", [daemons.RcloneSftp, daemons.ProftpdSftp, daemons.Dropbear], indirect=True)
def test_a_private_file_goes_and_is_overwritten_whatever_the_server_makes_of_modes(project, server):
    for content in ("old", "new"):
        project.write("in/a", content).chmod(0o600)
        outcome = run(project, server.connection, destination={"path": "private", "if_exists": "overwrite"})
        assert outcome.code == 0, outcome.err
    assert contents(server.home / "private") == {"a": b"new"}
