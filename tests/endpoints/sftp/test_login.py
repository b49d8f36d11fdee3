"""Who we are to the server, who it is to us, and the way there."""

import asyncio
import base64
import shutil
import socket
import subprocess

import asyncssh
import pytest

from ferrybus.endpoints import LoginFailed, Unreachable
from tests.support.partner import Doorman
from tests.support.relay import Proxy
from tests.support.servers import free_port, require_program, wait_until
from tests.support.sshd import fingerprint, make_key

pytestmark = pytest.mark.anyio
ALL_KEYS = ("ed25519", "ecdsa", "rsa")


async def works(endpoint):
    return (await endpoint.stat(".")).kind == "folder"


async def refusal(endpoint):
    with pytest.raises(LoginFailed) as raised:
        await endpoint.list(".")
    return str(raised.value)


def logins(server):
    return server.log.count(" publickey for ")


async def test_every_notation_of_a_host_key_is_understood(sshd, sftp):
    server = sshd()
    key = server.host_key_files["ed25519"]
    sha256, md5, line = fingerprint(key), fingerprint(key, "md5"), make_key(key)
    digest = base64.b64decode(sha256[7:] + "=")
    notations = [sha256 + "=", sha256[7:], digest.hex(), digest.hex(":").upper(), md5, md5[4:], line]
    notations += [md5[4:].replace(":", ""), f"[host]:22 {line}", f"256 {sha256} a comment (ED25519)"]
    notations += [f"ssh-ed25519 255 {md5[4:]}", ["SHA256:" + "B" * 43, sha256]]
    assert all(await asyncio.gather(*(works(sftp(server, host_key=text)) for text in notations)))


async def test_the_pinned_one_of_several_host_keys_is_found(sshd, sftp):
    server = sshd(host_keys=ALL_KEYS)
    for key in server.host_key_files.values():
        assert await works(sftp(server, host_key=fingerprint(key)))
    before = server.log.count("Connection from")
    assert await works(sftp(server, host_key=make_key(server.host_key_files["rsa"])))
    assert server.log.count("Connection from") == before + 1


async def test_a_changed_host_key_stops_before_login_and_shows_both(sshd, sftp):
    server = sshd(host_keys=ALL_KEYS)
    message = await refusal(sftp(server, host_key=fingerprint(server.key_file)))
    assert all(fingerprint(key) in message for key in (server.key_file, *server.host_key_files.values()))
    assert logins(server) == 0


async def test_an_unknown_host_is_refused_with_the_line_to_paste(sshd, sftp):
    server = sshd()
    message = await refusal(sftp(server, host_key=None))
    assert message.endswith(f"host_key: {server.settings['host_key']}")
    assert logins(server) == 0


async def test_known_hosts_is_used_when_no_key_is_pinned(sshd, sftp, home, tmp_path):
    server = sshd(host_keys=ALL_KEYS)
    name, line = f"[127.0.0.1]:{server.port}", make_key(server.host_key_files["rsa"])
    default = home / ".ssh/known_hosts"
    default.write_text(f"{name} {line}\n")
    subprocess.run(["ssh-keygen", "-H", "-f", default], check=True, capture_output=True)
    assert await works(sftp(server, host_key=None))
    assert "does not match" in await refusal(sftp(server, host_key=fingerprint(server.key_file)))

    hosts = tmp_path / "hosts"
    hosts.write_bytes(f"\ufeff{name} {line}\r\n".encode())
    assert await works(sftp(server, host_key=None, known_hosts="hosts"))
    hosts.write_text(f"{name} {make_key(server.key_file)}\n")
    assert "does not match" in await refusal(sftp(server, host_key=None, known_hosts="hosts"))
    hosts.write_text(f"{name} {line}\n@revoked * {line}\n")
    assert "revoked" in await refusal(sftp(server, host_key=None, known_hosts="hosts"))
    assert "No such file" in await refusal(sftp(server, host_key=None, known_hosts="absent"))


async def test_a_host_certificate_from_a_known_authority_is_trusted(sshd, sftp, tmp_path):
    authority = make_key(tmp_path / "ca")
    make_key(tmp_path / "certified")
    sign = ["ssh-keygen", "-q", "-s", "ca", "-I", "test", "-h", "-n", "127.0.0.1", "certified.pub"]
    subprocess.run(sign, check=True, cwd=tmp_path)
    server = sshd(
        extra_config=[f"HostKey {tmp_path}/certified", f"HostCertificate {tmp_path}/certified-cert.pub"]
    )
    (tmp_path / "hosts").write_text(f"@cert-authority * {authority}\n")
    assert await works(sftp(server, host_key=None, known_hosts="hosts"))


@pytest.mark.slow_except("None-openssh")
@pytest.mark.parametrize("key_format", ["openssh", "pkcs1-pem", "pkcs8-pem"])
@pytest.mark.parametrize("passphrase", [None, "sesame"])
async def test_keys_work_in_each_format_as_file_or_text(sshd, sftp, tmp_path, key_format, passphrase):
    server = sshd()
    key = asyncssh.generate_private_key("ssh-rsa")
    server.authorized_keys.write_bytes(key.export_public_key())
    text = key.export_private_key(key_format, passphrase, rounds=1, ignore_few_rounds=True).decode()
    (tmp_path / "key").write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
    assert await works(sftp(server, key_file="key", passphrase=passphrase))
    assert await works(sftp(server, key_file=None, key=text.replace("\n", "\n  "), passphrase=passphrase))
    if passphrase:
        assert "Set 'passphrase'" in await refusal(sftp(server, key_file="key"))
        assert "does not unlock" in await refusal(sftp(server, key_file="key", passphrase="wrong"))


async def test_default_keys_are_used_only_when_no_login_is_set(sshd, sftp, home):
    server = sshd()
    shutil.copy(server.key_file, home / ".ssh/id_ed25519")
    (home / ".ssh/config").write_text("Port 1\nUser other\nProxyCommand false\n")
    assert await works(sftp(server, key_file=None))
    assert "refused the login" in await refusal(sftp(server, key_file=None, password="x"))
    assert "Set 'key_file'" in await refusal(sftp(server, key_file=None, default_keys=False))


async def test_the_agent_is_used_only_on_request_when_a_login_is_set(
    sshd, sftp, tmp_path_factory, monkeypatch
):
    server = sshd(extra_config=["PubkeyAcceptedAlgorithms ssh-ed25519,rsa-sha2-512"])
    path = tmp_path_factory.mktemp("a") / "s"
    server.authorized_keys.write_text(make_key(key := path.with_name("key"), "rsa", "-b", "2048"))
    monkeypatch.setenv("SSH_AUTH_SOCK", str(path))
    make_key(other := path.with_name("other"))
    command = [require_program("ssh-agent", "openssh-client"), "-D", "-a", path]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as agent:
        try:
            wait_until(path.exists, "the agent")
            subprocess.run(["ssh-add", "-q", key], check=True)
            assert await works(sftp(server, key_file=None))
            assert await works(sftp(server, key_file=str(other), default_keys=True))
            assert "refused the login" in await refusal(sftp(server, key_file=str(other)))
        finally:
            agent.terminate()


class OnlyInteractive(Doorman):
    questions = (("Salasana: ",),)

    def password_auth_supported(self):
        return False

    def kbdint_auth_supported(self):
        return True

    def get_kbdint_challenge(self, user, lang, submethods):
        self.given = []
        self.rounds = iter(self.questions)
        return self.validate_kbdint_response(user, [])

    def validate_kbdint_response(self, user, responses):
        self.partner.offered += responses
        self.given += responses
        if (prompts := next(self.rounds, None)) is not None:
            return "", "", "", [(prompt, False) for prompt in prompts]
        return self.given in (["secret"], ["secret", "1234"])


class TwoRounds(OnlyInteractive):
    questions = (("Password: ",), (), ("Your PIN code: ",))


class TwoPrompts(OnlyInteractive):
    questions = (("Password: ", "Your PIN code: "),)


class HangsUp(Doorman):
    def validate_password(self, user, password):
        self.partner.offered.append(password)
        self.connection.abort()
        return False


@pytest.mark.parametrize("doorman", [Doorman, OnlyInteractive])
async def test_a_password_logs_in(partner, sftp, doorman):
    assert await works(sftp(partner(doorman=doorman)))


@pytest.mark.parametrize("doorman", [Doorman, OnlyInteractive, HangsUp])
async def test_a_wrong_password_is_offered_once_however_many_callers_there_are(partner, sftp, doorman):
    server = partner(doorman=doorman)
    endpoint = sftp(server, password="hunter2")
    messages = await asyncio.gather(*(refusal(endpoint) for _ in range(20)))
    await endpoint.close()
    assert {*messages} == {await refusal(endpoint)}
    assert "'password'" in messages[0]
    assert "hunter2" not in messages[0]
    assert (server.offered, len(server.connections)) == (["hunter2"], 1)


@pytest.mark.parametrize("doorman", [TwoRounds, TwoPrompts])
async def test_prompts_are_answered_by_their_text(partner, sftp, doorman):
    server = partner(doorman=doorman)
    assert await works(sftp(server, answers={"pin": "1234"}))
    assert "'Your PIN code:'" in await refusal(sftp(server))
    server.offered.clear()
    await refusal(sftp(server, answers={"pin": "0000"}))
    assert server.offered == ["secret", "0000"]


async def test_an_expired_password_is_named(partner, sftp):
    class Expired(Doorman):
        def validate_password(self, user, password):
            raise asyncssh.PasswordChangeRequired("New password:")

    assert "has expired" in await refusal(sftp(partner(doorman=Expired)))


async def test_key_and_password_can_both_be_demanded(partner, sftp, tmp_path):
    public = asyncssh.import_public_key(make_key(tmp_path / "key"))

    class Both(Doorman):
        key_seen = False

        def public_key_auth_supported(self):
            return not self.key_seen

        def password_auth_supported(self):
            return self.key_seen

        def validate_public_key(self, user, key):
            return key.public_data == public.public_data

        def connection_made(self, connection):
            super().connection_made(connection)
            accept = connection.send_userauth_success

            async def accept_the_second_proof():
                if self.key_seen:
                    await accept()
                else:
                    self.key_seen = True
                    connection.send_userauth_failure(True)

            connection.send_userauth_success = accept_the_second_proof

    server = partner(doorman=Both)
    assert await works(sftp(server, key_file="key"))
    assert server.offered == ["secret"]
    assert "both key and password" in await refusal(sftp(server, key_file="key", password=None))


async def test_a_secret_without_a_value_is_named_and_nothing_is_sent(partner, sftp):
    server = partner()
    assert "NO_SUCH_PASSWORD" in await refusal(sftp(server, password="${NO_SUCH_PASSWORD}"))
    assert server.connections == []


@pytest.mark.parametrize(
    ("config", "ours"),
    [
        ("KexAlgorithms diffie-hellman-group14-sha1", "curve25519-sha256"),
        ("KexAlgorithms diffie-hellman-group1-sha1", "curve25519-sha256"),
        ("Ciphers aes128-cbc", "aes128-ctr"),
        ("Ciphers aes128-ctr\nMACs hmac-sha1", "hmac-sha2-256"),
        ("HostKeyAlgorithms ssh-rsa", "rsa-sha2-512"),
    ],
)
async def test_weak_algorithms_are_opt_in(sshd, sftp, config, ours):
    server = sshd(extra_config=[config], host_keys=["rsa" if "rsa" in config else "ed25519"])
    message = await refusal(sftp(server))
    assert all(part in message for part in (f"It offers {config.split()[-1]}", ours, "legacy_algorithms"))
    assert await works(sftp(server, legacy_algorithms=True))


async def test_signing_in_with_sha1_is_opt_in(sshd, sftp, tmp_path):
    server = sshd(extra_config=["PubkeyAcceptedAlgorithms ssh-rsa"])
    server.authorized_keys.write_text(make_key(tmp_path / "rsa", "rsa", "-b", "2048"))
    assert "legacy_algorithms" in await refusal(sftp(server, key_file="rsa"))
    assert await works(sftp(server, key_file="rsa", legacy_algorithms=True))


@pytest.mark.slow_except("rsa-sha2-512")
@pytest.mark.parametrize("signature", ["rsa-sha2-256", "rsa-sha2-512"])
async def test_an_rsa_key_logs_in_whichever_signature_the_server_takes(sshd, sftp, home, signature):
    server = sshd(extra_config=[f"PubkeyAcceptedAlgorithms {signature}"])
    key = home / ".ssh/id_rsa"
    server.authorized_keys.write_text(make_key(key, "rsa", "-b", "2048"))
    for settings in ({}, {"password": "x"}, {"legacy_algorithms": True}, {"key_file": None}):
        assert await works(sftp(server, **{"key_file": str(key)} | settings))
    server.authorized_keys.write_text("")
    assert "refused the login" in await refusal(sftp(server, key_file=str(key)))


async def test_a_server_that_is_down_is_unreachable_until_it_is_back(sshd, sftp):
    server = sshd()
    endpoint = sftp(server)
    server.__exit__()
    with pytest.raises(Unreachable, match=rf"127\.0\.0\.1:{server.port}: Connection refused.*'port'"):
        await endpoint.list(".")
    server.__enter__()
    assert await works(endpoint)


async def test_callers_share_one_attempt_at_a_server_that_never_greets(partner, sftp):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = sftp(partner(), port=silent.getsockname()[1], timeout="300ms")
        impatient, *others = [asyncio.create_task(endpoint.list(".")) for _ in range(5)]
        await asyncio.sleep(0)
        impatient.cancel()
        for error in await asyncio.gather(*others, return_exceptions=True):
            assert isinstance(error, Unreachable)
            assert "'timeout'" in str(error)
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


async def test_jump_hosts_are_passed_in_order_and_verified(sshd, sftp):
    first, second, server = sshd(), sshd(), sshd()
    assert await works(sftp(server, jump_hosts=[first.settings, second.settings]))
    assert (first.log.count("Accepted publickey"), second.log.count("Accepted publickey")) == (1, 1)
    before = logins(first)
    posing = first.settings | {"host_key": second.settings["host_key"]}
    assert first.settings["host_key"] in await refusal(sftp(server, jump_hosts=posing))
    assert logins(first) == before
    assert "unknown host" in await refusal(sftp(server, jump_hosts=first.settings, host_key=None))


async def test_a_jump_host_that_will_not_forward_is_not_bypassed(sshd, sftp):
    server = sshd()
    with pytest.raises(Unreachable, match="through the jump host"):
        await sftp(server, jump_hosts=sshd(extra_config=["AllowTcpForwarding no"]).settings).list(".")
    assert logins(server) == 0


@pytest.mark.parametrize("kind", ["socks5", "http"])
async def test_a_proxy_carries_the_connection(sshd, sftp, kind):
    server = sshd()
    async with Proxy(server.port, kind, login=("me", "p:w")) as proxy:
        through = {"type": kind, "host": "127.0.0.1", "port": proxy.port, "user": "me", "password": "p:w"}
        assert await works(sftp(server, host="localhost", proxy=through))
        assert await works(sftp(server, proxy=through | {"bypass": "127.0.0.0/8"}))
        assert proxy.asked == [f"localhost:{server.port}"]
        assert "proxy" in await refusal(sftp(server, proxy=through | {"password": "wrong"}))
    with pytest.raises(Unreachable, match="through the proxy"):
        await sftp(server, proxy=through | {"port": free_port()}).list(".")
