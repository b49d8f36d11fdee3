"""Stand-ins for servers that route each upload to its receiver as soon as it is closed."""

import os

import pytest

from tests.endpoints.servers.test_server_habits import run
from tests.support.ftp_servers import Plain, StandIn
from tests.support.partner import Files, Partner


@pytest.fixture(params=["sftp", "sftp_paramiko", "ftp"])
def mailbox(request, tmp_path):
    """Its connection, and the names and contents that it has routed."""
    routed = []

    def route(path):
        with open(path, "rb") as file:
            routed.append((os.path.basename(os.fsdecode(path)), file.read()))
        os.remove(path)

    class OverSftp(Files):
        def close(self, file):
            super().close(file)
            route(file.name)

    class OverFtp(Plain):
        def STOR(self, path):
            reply = super().STOR(path)
            route(self.cwd / path)
            return reply

    (tmp_path / "box").mkdir()
    kind, habit = (StandIn, OverFtp) if request.param == "ftp" else (Partner, OverSftp)
    with kind(tmp_path / "box", habit) as server:
        yield {"type": request.param, **server.settings}, routed


@pytest.mark.parametrize(
    "options", [{}, {"keep_modified": True}, {"if_exists": "overwrite", "marker": "*.ok"}]
)
def test_the_error_names_direct_publishing_and_the_file_is_not_sent_again(project, mailbox, options):
    connection, routed = mailbox
    project.write("in/a.csv", "payment")
    outcome = run(project, connection, destination={"path": ".", **options})
    assert outcome.code != 0
    assert "set 'publish: direct'" in outcome.out + outcome.err
    run(project, connection, destination={"path": ".", **options})
    assert [content for _, content in routed if content] == [b"payment"]
    assert "set 'publish: direct'" in project.ferrybus("status").out


def test_direct_publishing_delivers_once(project, mailbox):
    connection, routed = mailbox
    project.write("in/a.csv", "payment")
    options = {"path": ".", "publish": "direct", "keep_modified": True, "marker": "*.ok"}
    assert run(project, connection, destination=options).code == 0
    assert routed == [("a.csv", b"payment"), ("a.ok", b"")]
    assert project.names("in") == []


def test_the_drill_names_direct_publishing(project, mailbox):
    project.write("in/.keep")
    run(project, mailbox[0], destination={"path": "out"})
    outcome = project.ferrybus("drill", "t", "--path", "scratch")
    assert outcome.code == 1
    assert "'publish: direct'" in outcome.out + outcome.err
