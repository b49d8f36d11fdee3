"""Secrets that a vault's agent, Kubernetes or systemd puts in files."""

import pytest

from tests.support import project as support
from tests.support.ftp_servers import LOGIN, AioftpServer
from tests.support.service import Served

project = support.project  # the fixture
CONFIG = """\
transfers:
  t:
    continuous: true
    source: {type: file, path: in, after: delete, quiet_for: 0}
    destination: {type: ftp, host: 127.0.0.1, port: %d, user: acme, tls: none, password: "${file:%s}"}
"""


@pytest.mark.slow
def test_a_new_password_ends_the_pause_after_a_refused_login(project):
    project.write("in/a.txt")
    project.write("v1/password", "former\n")
    project.write("v2/password", LOGIN["password"] + "\n")
    (project / "data").symlink_to("v1")
    (project / "partner").mkdir()
    with AioftpServer(project / "partner") as server:
        text = CONFIG % (server.settings["port"], "$CREDENTIALS_DIRECTORY/password")
        service = Served(project, text, CREDENTIALS_DIRECTORY=str(project / "data"))
        service.wait_for("file.failed")
        (project / "next").symlink_to("v2")
        (project / "next").replace(project / "data")
        service.wait_for("config.loaded", 2)
        project.write("in/b.txt")  # a.txt waits for its retry
        service.wait_for("file.delivered")
        assert LOGIN["password"] not in str(service.events()) + service.stop()
    assert project.files("partner")["b.txt"] == b"content"


def test_a_missing_folder_of_credentials_is_named(project, monkeypatch):
    monkeypatch.delenv("CREDENTIALS_DIRECTORY", raising=False)
    assert "$CREDENTIALS_DIRECTORY/password" in project.mistake(
        CONFIG % (21, "$CREDENTIALS_DIRECTORY/password")
    )
