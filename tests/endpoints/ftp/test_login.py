"""Trust, logging in, and the ways to reach a server."""

import asyncio
import logging
import re
import socket
import ssl
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from ferrybus.endpoints import LoginFailed, SettingError, Unreachable
from ferrybus.endpoints.ftp.login import Login
from tests.support.certificates import Certificate
from tests.support.ftp_client import *  # noqa: F403
from tests.support.ftp_client import get, names, put
from tests.support.ftp_servers import LOGIN, Plain
from tests.support.relay import Proxy
from tests.support.servers import free_port

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("tls", ["explicit", "implicit"])
async def test_an_unknown_certificate_stops_the_login_and_gives_the_line_to_paste(vsftpd, ftp, tls):
    server = vsftpd(tls)
    with pytest.raises(LoginFailed, match="not trusted") as refusal:
        await ftp(server, ca_file=None).list(".")
    assert server.commands("USER") == []
    pin = re.search(r"fingerprint: (\S+)$", str(refusal.value))[1]
    assert pin == server.certificate.fingerprint
    assert await put(ftp(server, ca_file=None, fingerprint=pin), "a", b"1") == 1


@pytest.mark.parametrize(
    ("flaw", "reason"), [({"host": "other.example"}, "mismatch"), ({"days": -1}, "expired")]
)
async def test_a_trusted_issuer_does_not_excuse_a_wrong_name_or_date(vsftpd, ftp, tmp_path, flaw, reason):
    authority = Certificate(tmp_path, "ours")
    server = vsftpd(certificate=Certificate(tmp_path, "flawed", authority, **flaw))
    with pytest.raises(LoginFailed, match=reason):
        await ftp(server, ca_file=authority.file).list(".")
    assert server.commands("USER") == []


@pytest.mark.parametrize(
    ("tls", "options"),
    [
        ("explicit", {"ssl_ciphers": "AES256-GCM-SHA384"}),
        ("implicit", {"ssl_ciphers": "ECDHE-RSA-AES128-SHA"}),
        ("explicit", {"ssl_ciphers": "AES128-SHA:@SECLEVEL=0"}),
    ],
)
async def test_old_ciphers_need_legacy_algorithms_and_the_error_says_so(vsftpd, ftp, tmp_path, tls, options):
    certificate = Certificate(tmp_path, "old", key=rsa.generate_private_key(65537, 2048))
    server = vsftpd(tls, certificate=certificate, **options)
    trust = {"ca_file": certificate.file, "tls_1_3": False}  # this vsftpd cannot turn TLS 1.3 off
    with pytest.raises(Unreachable, match="'legacy_algorithms: true'") as refusal:
        await ftp(server, **trust).list(".")
    assert ("'port'" in str(refusal.value)) == (tls == "implicit")
    assert await put(ftp(server, **trust, legacy_algorithms=True), "a", b"1") == 1
    with pytest.raises(LoginFailed, match=f"not trusted.*{certificate.fingerprint}"):
        await ftp(server, tls_1_3=False, legacy_algorithms=True).list(".")


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion.TLSv1 is deprecated")
async def test_tls_1_0_needs_legacy_algorithms(stand_in, ftp):
    server = stand_in(tls=True)
    server.context.set_ciphers("DEFAULT:@SECLEVEL=0")
    server.context.minimum_version = server.context.maximum_version = ssl.TLSVersion.TLSv1
    with pytest.raises(Unreachable, match="'legacy_algorithms: true'"):
        await ftp(server).list(".")
    assert await put(ftp(server, legacy_algorithms=True), "a", b"1") == 1


async def test_a_changed_certificate_shows_both_fingerprints(vsftpd, ftp):
    server = vsftpd()
    old = server.authority.fingerprint
    with pytest.raises(LoginFailed, match=f"{old}.*{server.certificate.fingerprint}"):
        await ftp(server, ca_file=None, fingerprint=old).list(".")
    assert server.commands("USER") == []
    assert await names(ftp(server, ca_file=None, fingerprint=[old, server.certificate.fingerprint])) == []


async def test_the_systems_store_is_trusted_unless_a_ca_file_replaces_it(vsftpd, ftp, tmp_path, monkeypatch):
    server = vsftpd()
    monkeypatch.setenv("SSL_CERT_FILE", server.authority.file)
    assert await names(ftp(server, ca_file=None)) == []
    with pytest.raises(LoginFailed, match="not trusted"):
        await ftp(server, ca_file=Certificate(tmp_path, "other").file).list(".")


async def test_a_ca_file_works_as_partners_send_it(vsftpd, ftp, tmp_path):
    server = vsftpd()
    pem = Path(server.authority.file).read_text()
    for content in (
        ssl.PEM_cert_to_DER_cert(pem),
        pem.replace("\n", "\r\n").encode("utf-8-sig"),
        f"subject=Åland\n{pem}".encode(),
        Path(server.certificate.file).read_bytes(),
    ):
        (tmp_path / "ca").write_bytes(content)
        assert await names(ftp(server, ca_file="ca")) == []


@pytest.mark.parametrize("tls_1_3", [True, False])
async def test_a_client_certificate_is_presented(vsftpd, ftp, tmp_path, tls_1_3):
    authority = Certificate(tmp_path, "clients")
    client = Certificate(tmp_path, "acme", authority, passphrase=b"open")
    server = vsftpd(require_cert=True, validate_cert=True, ca_certs_file=authority.file)
    with pytest.raises(Unreachable, match="'client_cert'"):
        await ftp(server, tls_1_3=tls_1_3).list(".")
    files = {"client_cert": client.file, "client_key": client.key_file}
    with pytest.raises(SettingError, match="'passphrase'"):
        ftp(server, **files)
    endpoint = ftp(server, **files, passphrase="open", tls_1_3=tls_1_3)
    assert await endpoint.peer_certificate()  # whose expiry is watched
    await put(endpoint, "a", b"1")
    assert await get(endpoint, "a") == b"1"


@pytest.mark.parametrize(
    ("has", "told"),
    [("none", "explicit"), ("explicit", "none"), ("explicit", "implicit"), ("implicit", "explicit")],
)
async def test_the_wrong_tls_mode_names_the_setting(vsftpd, ftp, has, told):
    server = vsftpd(has)
    with pytest.raises((LoginFailed, Unreachable), match="'tls"):
        await ftp(server, tls=told, ca_file=None, timeout="300ms").list(".")
    assert server.commands("PASS") == []


async def test_files_never_travel_in_the_clear_under_tls(stand_in, ftp):
    class ClearData(Plain):
        def PROT(self, _):
            return "536 No."

    with pytest.raises(LoginFailed, match="will not encrypt"):
        await ftp(stand_in(ClearData, tls=True)).list(".")


async def test_replies_sent_ahead_of_tls_are_not_believed(stand_in, ftp):
    class Eager(Plain):
        def AUTH(self, _):
            return "234 Go.\r\n230 In."

    with pytest.raises(Unreachable, match="before TLS began"):
        await ftp(stand_in(Eager, tls=True)).list(".")


class HangsUp(Plain):
    def PASS(self, _):
        self.hang_up()


@pytest.mark.parametrize("habits", [Plain, HangsUp])
async def test_a_wrong_password_is_sent_once_and_shown_nowhere(stand_in, ftp, caplog, habits):
    caplog.set_level(logging.INFO)
    server = stand_in(habits)
    endpoint = ftp(server, password="hunter2")
    for _ in range(2):
        for error in await asyncio.gather(*(endpoint.list(".") for _ in range(6)), return_exceptions=True):
            assert isinstance(error, LoginFailed)
            assert "'password'" in str(error)
            assert "hunter2" not in str(error) + caplog.text
        await endpoint.close()
    assert server.commands("PASS") == ["PASS hunter2"]


async def test_a_password_cannot_carry_a_command(stand_in, ftp):
    server = stand_in()
    with pytest.raises(LoginFailed, match="'password' holds a line break"):
        await ftp(server, password="a\r\nDELE x").list(".")
    assert server.heard == []


async def test_an_account_is_given_on_request(stand_in, ftp):
    class WantsAccount(Plain):
        def PASS(self, _):
            return "332 Account?"

        def ACCT(self, account):
            return "230 In." if account == "42" else "530 No."

    server = stand_in(WantsAccount)
    with pytest.raises(LoginFailed, match="'account'"):
        await ftp(server).list(".")
    assert await names(ftp(server, account="42")) == []


@pytest.mark.parametrize(
    ("greeting", "complaint"),
    [
        (None, "'timeout'"),
        ("SSH-2.0-OpenSSH_9", "not FTP: 'SSH-2.0"),
        ("220-" + "more\r\n" * 2000, "no end"),
        ("220 " + "x" * 200_000, "no end"),
        ("421 Closed for maintenance", "maintenance"),
    ],
    ids=["silent", "ssh", "endless lines", "endless line", "closed"],
)
async def test_a_bad_greeting_is_explained(stand_in, ftp, greeting, complaint):
    class Odd(Plain):
        def greet(self):
            return greeting

    with pytest.raises(Unreachable, match=complaint):
        await ftp(stand_in(Odd), timeout="10s" if greeting else "100ms").list(".")


async def test_a_closed_port_is_unreachable(stand_in, ftp):
    with pytest.raises(Unreachable, match=r"refused.*'port'"):
        await ftp(stand_in(), port=free_port()).list(".")


async def test_the_address_in_a_pasv_reply_is_ignored(vsftpd, ftp):
    server = vsftpd(cmds_denied="EPSV", pasv_address="127.0.0.9")
    endpoint = ftp(server)
    await put(endpoint, "a", b"1")
    assert await get(endpoint, "a") == b"1"
    assert len(server.commands("EPSV")) == 1


async def test_pasv_is_tried_where_a_firewall_does_not_know_epsv(stand_in, ftp):
    class Firewalled(Plain):
        def EPSV(self, _):
            return f"229 Passive (|||{free_port()}|)"

    assert await put(ftp(stand_in(Firewalled)), "a", b"1") == 1


@pytest.mark.parametrize(("off", "mode"), [("pasv_enable", "passive"), ("port_enable", "active")])
async def test_a_mode_that_the_server_lacks_names_the_other(vsftpd, ftp, off, mode):
    with pytest.raises(Unreachable, match=f"'mode: (?!{mode})"):
        await ftp(vsftpd(**{off: False}), mode=mode).list(".")


async def test_active_mode_announces_what_it_is_told_and_serves_only_the_server(stand_in, ftp):
    (port, stolen) = free_port(), []

    class Active(Plain):
        def PORT(self, _):
            return "200 Yes."

        def open_data(self):
            self.say("150 Go.")
            stranger = socket.create_connection(("127.0.0.1", port), source_address=("127.0.0.9", 0))
            with stranger:
                stolen.append(stranger.recv(9))
            return socket.create_connection(("127.0.0.1", port))

    server = stand_in(Active)
    endpoint = ftp(server, mode="active", active_address="127.0.0.8", active_ports=str(port))
    await put(endpoint, "a", b"1", replace=True)
    assert server.commands("PORT") == [f"PORT 127,0,0,8,{port >> 8},{port & 255}"]
    assert ((server.home / "a").read_bytes(), stolen) == (b"1", [b""])


class AnyPortProxy(Proxy):
    """It goes to the port that it is asked for, on loopback, and lets either side speak first."""

    async def _serve(self, reader, writer):
        writer.write(await self._greet(reader, writer))
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self.asked[-1].rpartition(":")[2])

        async def pipe(source, target):
            while data := await source.read(2**16):
                target.write(data)
            target.write_eof()

        try:
            await asyncio.gather(pipe(reader, to_server), pipe(from_server, writer))
        finally:
            writer.close()
            to_server.close()


@pytest.mark.parametrize("kind", ["socks5", "http"])
async def test_a_proxy_carries_control_and_data_and_looks_the_name_up(vsftpd, ftp, tmp_path, kind):
    certificate = Certificate(tmp_path, "inner", host="inner.example")
    server = vsftpd(certificate=certificate)
    async with AnyPortProxy(None, kind, login=("gate", LOGIN["password"])) as proxy:
        route = {"type": kind, "host": "127.0.0.1", "port": proxy.port, "user": "gate"}
        endpoint = ftp(
            server,
            host="inner.example",
            ca_file=certificate.file,
            proxy=route | {"password": LOGIN["password"]},
        )
        await put(endpoint, "a", b"1", replace=True)
        assert await get(endpoint, "a") == b"1"
        await endpoint.close()
    assert [asked.partition(":")[0] for asked in proxy.asked] == ["inner.example"] * 3


async def test_a_vsftpd_with_another_curve_is_not_held_to_the_usual_one(stand_in, ftp):
    class Disguised(Plain):
        def STAT(self, _):
            return "211 vsFTPd 3.0.5"

    server = stand_in(Disguised, tls=True)
    server.context.set_ecdh_curve("secp384r1")
    endpoint = ftp(server)
    await put(endpoint, "a", b"abc")
    assert (server.home / "a").read_bytes() == b"abc"


async def test_the_curve_that_a_vsftpd_asks_for_is_offered_first_from_then_on(vsftpd, ftp):
    settings = ftp(vsftpd()).settings
    login, asked = Login(settings), []
    for _ in range(2):
        link = (await login.open(alone=True)).link
        asked.append(link.asked_for_p256)
        link.close()
    assert asked == [True, False]
