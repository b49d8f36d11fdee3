"""`sftp_paramiko` on real OpenSSH, and on a scripted server for the habits that OpenSSH lacks."""

import os
import signal
import socket
import subprocess
from pathlib import Path

import asyncssh
import pytest

from ferrybus.endpoints import (
    EndpointError,
    Exists,
    LoginFailed,
    Passing,
    SettingError,
    Unreachable,
    Unsupported,
)
from ferrybus.endpoints.conformance import FolderEndpointConformance, refused
from ferrybus.endpoints.sftp import SftpEndpoint, SftpSettings
from ferrybus.endpoints.sftp_paramiko import ParamikoEndpoint, ParamikoSettings
from tests.support.partner import Doorman, Files
from tests.support.servers import skip_or_fail
from tests.support.sshd import Sshd, fingerprint, make_key


@pytest.fixture(scope="module")
def openssh(tmp_path_factory):
    with Sshd(tmp_path_factory.mktemp("sshd"), host_keys=("ed25519", "ecdsa", "rsa")) as server:
        yield server


@pytest.fixture
def second(servers):
    """Makes endpoints for a server. A setting of None is left out."""
    if not ParamikoEndpoint.extra.is_installed:
        skip_or_fail("paramiko is not installed")

    def make(server, **changes):
        values = {key: value for key, value in (server.settings | changes).items() if value is not None}
        endpoint = ParamikoEndpoint(ParamikoSettings.parse(values, Path()))
        servers.callback(endpoint.disconnect)
        return endpoint

    return make


class TestParamiko(FolderEndpointConformance):
    @pytest.fixture
    def endpoint(self, openssh, second):
        return second(openssh)

    @pytest.fixture
    def folder(self, tmp_path):
        return tmp_path

    def allows_name(self, name):
        return name.isprintable()


def test_it_is_the_same_place_as_for_the_first_client(openssh, second):
    first, endpoint = SftpEndpoint(SftpSettings(**openssh.settings)), second(openssh)
    assert (endpoint.address, endpoint.absolute("~/in/")) == (first.address, "in")
    assert ParamikoSettings.model_fields.keys() <= SftpSettings.model_fields.keys()
    assert endpoint.sync_folder(".")


@pytest.mark.parametrize(("kind", "digest"), [("ecdsa", "md5"), ("rsa", "sha256")])
def test_any_one_of_the_servers_keys_may_be_pinned(openssh, second, kind, digest):
    assert second(openssh, host_key=fingerprint(openssh.host_key_files[kind], digest)).list(".") == []


def test_an_unknown_or_changed_host_key_stops_it_before_the_login(partner, second):
    server = partner()
    with pytest.raises(LoginFailed, match="unknown host") as raised:
        second(server, host_key=None).list(".")
    assert f"host_key: {server.settings['host_key']}" in str(raised.value)
    with pytest.raises(LoginFailed, match="does not match"):
        second(server, host_key="SHA256:" + "A" * 43).list(".")
    assert server.offered == []


@pytest.mark.parametrize("signature", ["rsa-sha2-256", "rsa-sha2-512"])
def test_an_rsa_key_logs_in_whichever_signature_the_server_takes(sshd, second, tmp_path, signature):
    server = sshd(extra_config=[f"PubkeyAcceptedAlgorithms {signature}"])
    server.authorized_keys.write_text(make_key(tmp_path / "rsa", "rsa", "-b", "2048"))
    assert second(server, key_file=str(tmp_path / "rsa")).list(".") == []


def test_known_hosts_is_read_with_its_hashes_and_revocations(openssh, second, home):
    line = f"[127.0.0.1]:{openssh.port} {make_key(openssh.host_key_files['ecdsa'])}\n"
    (hosts := home / ".ssh/known_hosts").write_text(line)
    subprocess.run(["ssh-keygen", "-H", "-f", hosts], check=True, capture_output=True)
    assert second(openssh, host_key=None).list(".") == []
    hosts.write_text(f"{line}@revoked {line}")
    with pytest.raises(LoginFailed, match="revoked"):
        second(openssh, host_key=None).list(".")


@pytest.mark.parametrize("kind", ["ecdsa", "rsa"])
def test_an_encrypted_pkcs8_key_logs_in(openssh, second, tmp_path, kind):
    public = make_key(
        path := tmp_path / "key",
        kind,
        "-m",
        "PKCS8",
        "-N",
        "open up",
        "-b",
        "2048" if kind == "rsa" else "256",
    )
    openssh.authorized_keys.write_text(f"{openssh.authorized_keys.read_text()}{public}\n")
    assert second(openssh, key_file=None, key=path.read_text(), passphrase="open up").list(".") == []
    with pytest.raises(SettingError, match="Set 'passphrase'"):
        second(openssh, key_file=str(path)).check()


class Prompting(Doorman):
    """It asks again after a wrong answer."""

    def password_auth_supported(self):
        return False

    def kbdint_auth_supported(self):
        return True

    def get_kbdint_challenge(self, *_):
        return "", "", "", [("Password: ", False)]

    def validate_kbdint_response(self, user, answers):
        return self.validate_password(user, answers[0]) or self.get_kbdint_challenge()


@pytest.mark.parametrize("doorman", [Doorman, Prompting])
def test_a_password_logs_in_and_a_wrong_one_is_sent_once(partner, second, doorman):
    server = partner(doorman=doorman)
    assert second(server).list(".") == []
    endpoint = second(server, password="mistyped")
    for _ in range(2):
        with pytest.raises(LoginFailed, match="Check 'user' and 'password'"):
            endpoint.list(".")
    assert server.offered == ["secret", "mistyped"]


def test_a_password_follows_a_key_that_is_refused(partner, second, tmp_path):
    make_key(tmp_path / "key")
    assert second(partner(), key_file=str(tmp_path / "key")).list(".") == []


def test_a_server_with_only_weak_algorithms_is_refused(partner, second):
    with pytest.raises(LoginFailed, match="Type 'sftp' has more"):
        second(partner(encryption_algs=["aes128-cbc"])).list(".")


class FullAfterOneBlock(Files):
    def write(self, file, offset, data):
        self.partner.counts["write"] += 1
        if offset:
            raise asyncssh.SFTPFailure("disk full")
        return super().write(file, offset, data)


class FullAtClose(Files):
    def close(self, file):
        super().close(file)
        raise asyncssh.SFTPFailure("disk full")


@pytest.mark.parametrize(("files", "writes"), [(FullAfterOneBlock, 2), (FullAtClose, 0)])
def test_a_refused_write_or_close_is_reported_and_no_write_follows_it(partner, second, files, writes):
    server = partner(files)
    with pytest.raises(EndpointError, match="disk full"):
        second(server).write("a", iter([bytes(200_000)]), replace=False)
    assert server.counts["write"] == writes


class Replacing(Files):
    def rename(self, source, target):
        return super().posix_rename(source, target)


def test_a_server_that_replaces_on_any_rename_is_not_let(partner, second):
    server = partner(Replacing)
    for name in "ab":
        (server.folder / name).write_text(name)
    with refused(Exists):
        second(server).rename("a", "b", replace=False)
    assert (server.folder / "b").read_text() == "b"


def test_a_banned_rename_is_unsupported(sshd, second):
    server = sshd(deny="posix-rename")
    (server.home / "a").touch()
    with refused(Unsupported):
        second(server).rename("a", "b", replace=True)


def test_a_name_that_is_not_utf8_fails_the_listing_with_advice(openssh, second, tmp_path):
    (tmp_path / os.fsdecode(b"latin\xe4")).touch()
    with pytest.raises(EndpointError, match="use type 'sftp'"):
        second(openssh).list(str(tmp_path))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_or_silent_connection_is_never_the_end_of_a_file(openssh, second, tmp_path, number):
    (path := tmp_path / "a").write_bytes(bytes(100_000))
    endpoint = second(openssh, timeout="1s")
    blocks = endpoint.read(str(path))
    next(blocks)
    openssh.signal_sessions(number)
    with refused(Passing):
        list(blocks)
    openssh.kill_sessions()
    assert endpoint.stat(str(path)).size == 100_000


def test_a_server_that_never_greets_is_unreachable(openssh, second):
    with socket.create_server(("127.0.0.1", 0)) as mute, refused(Unreachable):
        second(openssh, port=mute.getsockname()[1], timeout="200ms").list(".")
