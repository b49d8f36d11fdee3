"""Encrypted values, from `ferrybus secret` to the setting that uses them."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from ferrybus.foundation import sealing
from ferrybus.foundation.vault import Vault

SERVER = {"type": "ftp", "host": "127.0.0.1", "user": "hq"}
KILLED_ROTATION = """
import os, sys
from pathlib import Path
from ferrybus.foundation import disk, vault
left, sync = int(sys.argv[1]), disk.sync
def count(descriptor):
    global left
    if (left := left - 1) == 0:
        os.kill(os.getpid(), 9)
    return sync(descriptor)
disk.sync = count
disk._sync_the_way_to = lambda folder: None  # how many folders lie above depends on the machine
vault.Vault(Path(), Path(".ferrybus")).rotate()
"""


def configuration(**server):
    destination = {"connection": "shops", "path": "in", "password": "{ECP:password}"} | server
    transfer = {"source": {"type": "file", "path": "in", "after": "keep"}, "destination": destination}
    connections = {name: SERVER | {"user": name, "password": "unused"} for name in "ab"}
    return json.dumps(
        {"connections": connections, "groups": {"shops": ["a", "b"]}, "transfers": {"t": transfer}}
    )


def passwords(project):
    return [each.settings.password.reveal() for each in project.load().transfers["t"].endpoints[1:]]


@pytest.fixture(scope="module")
def pair():
    return sealing.new_pair()


@pytest.fixture
def put(project, monkeypatch, pair):
    def put(value, *arguments):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(value)))
        return project.ferrybus("secret", "set", *arguments)

    project.write("ferrybus.yaml", configuration())
    with monkeypatch.context() as patch:
        patch.setattr(sealing, "new_pair", lambda: pair)
        assert project.ferrybus("secret", "init").code == 0
    assert put(b"hunter2 ${HOME}\r\n", "password").code == 0
    assert put("hunter3ä\n".encode(), "password", "--connection", "b").code == 0
    return put


BOTH = ["hunter2 ${HOME}", "hunter3ä"]


def test_each_member_gets_its_own_value_or_else_the_shared_one(project, put):
    assert passwords(project) == BOTH
    assert not any(b"hunter" in content for content in project.files().values())
    assert [each.stat().st_mode & 0o777 for each in (project / ".ferrybus/keys").iterdir()] == [0o600]
    assert project.ferrybus("secret", "list").out == "b/password: current\npassword: current\n"
    assert project.ferrybus("secret", "public-key").out == (project / "encrypted/public.pem").read_text()
    assert project.ferrybus("secret", "init").code == 2


def test_a_renamed_connection_does_not_fall_back_on_the_shared_value(project, put):
    assert "belongs to no connection" in project.mistakes(configuration().replace('"b"', '"c"'))[0]


def test_the_public_key_alone_can_set_a_value_but_not_read_it(project, put):
    (project / ".ferrybus").rename(project / "away")
    assert put(b"new", "password").code == 0
    assert all("the private key for" in each for each in project.mistakes())
    assert project.ferrybus("secret", "rotate").code == 2
    (project / "away").rename(project / ".ferrybus")
    assert passwords(project)[0] == "new"


@pytest.mark.parametrize("place", [0, 40, -40, -8])
def test_a_changed_value_is_a_clear_mistake(project, put, place):
    content = bytearray((project / "encrypted/password.ecp").read_bytes())
    content[place] = ord("B" if content[place] == ord("A") else "A")
    project.write("encrypted/password.ecp", bytes(content))
    assert "password.ecp has been changed" in project.mistake()


def test_a_value_cannot_be_moved_to_another_connection(project, put):
    shutil.copytree(project / "encrypted/b", project / "encrypted/a")
    assert "made under another name" in project.mistake()


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ({"user": "{ECP:password}"}, "works only in a secret"),
        ({"path": "in/{ECP:password}"}, "works only in a secret"),
        ({"password": "x{ECP:password}"}, "the whole value"),
        ({"password": "{ECP:../password}"}, "the whole value"),
        ({"password": "{ECP:other}"}, "secret set KEY --connection 'a'"),
    ],
)
def test_a_misplaced_or_unknown_value_is_a_mistake(project, put, setting, complaint):
    assert complaint in project.mistakes(configuration(**setting))[0]


def test_a_value_is_not_taken_from_the_command_line_nor_a_bad_one_from_anywhere(project, put):
    refused = put(b"x", "password", "hunter4")
    assert (refused.code, "hunter4" in refused.err) == (2, False)
    assert [put(value, "password").code for value in (b"\n", "x".encode("utf-16"))] == [2, 2]
    assert [put(b"x", *name).code for name in (["../x"], ["password", "--connection", "c"])] == [2, 2]
    assert passwords(project) == BOTH


def test_a_short_public_key_is_refused(project, put):
    short = rsa.generate_private_key(65537, 2048).public_key()
    form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    project.write("encrypted/public.pem", short.public_bytes(*form))
    assert "at least 3072 bits" in put(b"x", "password").err


@pytest.mark.slow
def test_a_rotation_that_is_killed_between_any_two_files_loses_no_value(project, put, pair):
    vault = Vault(project.folder, project / ".ferrybus")
    for step in (3, 5, 7):  # each file takes two syncs: the private key, the public one, then two values
        code = subprocess.run(
            [sys.executable, "-c", KILLED_ROTATION, str(step)], capture_output=True
        ).returncode
        assert [vault.read("password"), vault.read("b/password")] == BOTH
        assert code == -signal.SIGKILL
        if step == 5:  # the public key is new, and the values are not
            assert "a former key is needed" in project.ferrybus("secret", "prune").err
    assert "Encrypted 2 values" in project.ferrybus("secret", "rotate").out
    assert project.ferrybus("secret", "prune").code == 0
    assert len(os.listdir(project / ".ferrybus/keys")) == 1
    assert not vault.private_key(sealing.key_id(pair[1])).exists()
    assert passwords(project) == BOTH
