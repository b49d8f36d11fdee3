"""One `ca_file` means the same everywhere, and people hear of certificates before they expire."""

import asyncio
import json
import socket
import ssl
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

from ferrybus.bus.remote.link import open_client
from ferrybus.bus.transports.http import HttpAddress
from ferrybus.bus.transports.kafka_address import KafkaAddress
from ferrybus.config.checks.certificates import server_expiries
from ferrybus.config.sections.console import OidcSettings
from ferrybus.console.access.oidc import Flow, SignOnFailed
from ferrybus.service.storage.opening import open_storage
from tests.support.certificates import Certificate
from tests.support.servers import free_port
from tests.support.smtp import MailServer
from tests.support.token_issuer import TokenIssuer
from tests.support.vsftpd import Vsftpd


@pytest.fixture
def site(project):
    return project


def configure(site, **sections):
    site.write("ferrybus.yaml", json.dumps(sections))


def bucket_at(url, ca_file):
    return {"type": "s3", "bucket": "b", "url": url, "access_key_id": "a", "secret_access_key": "b"} | (
        {"ca_file": ca_file} if ca_file else {}
    )


@pytest.mark.parametrize("form", ["PEM", "DER", "PEM from Windows", "UTF-16"])
@pytest.mark.parametrize("trusted", ["root", "intermediate", "server"])
def test_a_private_authority_is_trusted_in_every_form_by_every_client(tmp_path, form, trusted):
    """Like many, it has no key identifiers or key usage, which Python demands by default since 3.13."""
    root = Certificate(tmp_path, "root")
    intermediate = Certificate(tmp_path, "intermediate", root, is_authority=True)
    server = Certificate(tmp_path, "server", intermediate)
    Path(server.file).write_text((own := Path(server.file).read_text()) + Path(intermediate.file).read_text())
    pem = own if trusted == "server" else (tmp_path / f"{trusted}.pem").read_text()
    saved = {"DER": ssl.PEM_cert_to_DER_cert(pem), "PEM": pem.encode(), "UTF-16": pem.encode("utf-16")}
    path = tmp_path / "ca.cer"
    path.write_bytes(saved.get(form, f"\ufeffBag Attributes: Å\n{pem}".replace("\n", "\r\n").encode()))

    async def through_httpx(url):
        async with open_client(url, str(path), "") as client:
            assert (await client.post("/", content=b"a=b")).status_code == 200
        values = {"issuer": url, "client_id": "a", "roles": {"admin": "a"}, "ca_file": str(path)}
        with pytest.raises(SignOnFailed, match="answered 501"):
            await Flow(OidcSettings.parse(values, tmp_path), url, "secret").first_step()

    with TokenIssuer(tmp_path, server) as service:
        asyncio.run(through_httpx(service.url))
        kafka = KafkaAddress.parse("kafka://127.0.0.1:1/t?ca_file=ca.cer", tmp_path).connection_options()
        for context in (kafka["ssl_context"], HttpAddress.parse(service.url, "token", path).tls):
            with socket.create_connection(service.server_address) as plain:
                context.wrap_socket(plain, server_hostname="127.0.0.1").close()


def test_our_own_certificates_are_reported_by_check(site, tmp_path):
    soon, late, over = (
        Certificate(tmp_path, name, days=days) for name, days in (("soon", 10.5), ("late", 99), ("over", -1))
    )
    lock = serialization.BestAvailableEncryption(b"sesame")
    (site / "app.pfx").write_bytes(
        pkcs12.serialize_key_and_certificates(b"app", soon.key, soon.certificate, None, lock)
    )
    (site / "both.pem").write_text(Path(over.file).read_text() + Path(late.file).read_text())
    ftp = {"type": "ftp", "host": "127.0.0.1", "user": "u", "ca_file": "both.pem"}
    identity = {"type": "certificate", "tenant_id": "t", "client_id": "c", "certificate_file": "app.pfx"}
    blobs = {"type": "azure_blob", "account": "a", "container": "c", "url": "https://127.0.0.1:1"}
    connections = {
        "bank": ftp | {"client_cert": soon.file, "client_key": soon.key_file},
        "fine": ftp | {"client_cert": late.file, "client_key": late.key_file},
        "blobs": blobs | {"credential": identity | {"passphrase": "sesame"}},
    }
    configure(
        site, connections=connections, console={"tls": {"certificate": over.file, "key": over.key_file}}
    )
    outcome = site.ferrybus("check")
    assert [line.partition(" on 2")[0] for line in outcome.err.splitlines()] == [
        f"warning: bank: the certificate in {soon.file} expires in 10 days,",
        f"warning: blobs: the certificate in {site / 'app.pfx'} expires in 10 days,",
        f"error: console: the certificate in {over.file} expired",
    ]
    assert outcome.code == 1


def test_servers_certificates_are_reported_daily_without_a_login(site, tmp_path):
    authority = Certificate(tmp_path, "lasting", days=999)
    short = Certificate(tmp_path, "short", authority, days=5.5)
    mail = MailServer(tmp_path, "starttls", login=("bus", "secret"), days=5.5).start()
    with Vsftpd(tmp_path / "ftp", certificate=short) as ftp, TokenIssuer(tmp_path, short) as web:
        bank = {"type": "ftp", "host": "127.0.0.1", "port": ftp.port, "user": "anonymous"}
        connections = {
            "bank": bank | {"ca_file": authority.file},
            "pinned": bank | {"fingerprint": short.fingerprint},
            "down": bank | {"port": free_port()},
            "store": bucket_at(web.url, authority.file),
        }
        addins = {"hook": {"type": "webhook", "url": web.url, "ca_file": authority.file}}
        configure(site, connections=connections, addins=addins, smtp=mail.settings)
        assert "of the server" not in site.ferrybus("check").err
        for _ in range(2):
            assert site.ferrybus("run", "housekeeping:expiry").code == 0
        assert (ftp.commands("USER"), mail.logins) == ([], [])
        assert (
            "certificate of the server for 'bank' expires in 5 days"
            in site.ferrybus("check", "--connect").err
        )
    mail.stop()

    async def logged():
        async with open_storage(site.load().home, create=False) as storage:
            return await storage.log.read(types=["key.expiring", "key.unusable"])

    mailed = [
        each.headers for each in asyncio.run(logged()) if each.level == "error" and "server" in each.message
    ]
    assert mailed == [
        {"connection": "bank"},
        {"connection": "pinned"},
        {"connection": "store"},
        {"addin": "hook"},
        {"section": "smtp"},
    ]


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize("enabled", [(False,), (False, True)])
def test_a_server_that_only_disabled_transfers_use_is_left_alone(site, tmp_path, is_named, enabled):
    certificate = Certificate(tmp_path, "short", days=5.5)
    with TokenIssuer(tmp_path, certificate) as web:
        api = {"type": "http", "url": web.url, "ca_file": certificate.file}
        transfers = {
            f"t{number}": {
                "enabled": each,
                "source": {"type": "file", "path": f"in{number}", "after": "delete"},
                "destination": {"connection": "api", "timeout": "9s"} if is_named else dict(api),
            }
            for number, each in enumerate(enabled)
        }
        configure(site, connections={"api": api} if is_named else {}, transfers=transfers)
        assert len(asyncio.run(server_expiries(site.load(), ()))) == sum(enabled)


@pytest.mark.parametrize(("days", "is_reported"), [(20, False), (2, True)])
def test_a_public_short_lived_certificate_counts_once_its_renewal_is_overdue(
    site, tmp_path, monkeypatch, days, is_reported
):
    certificate = Certificate(tmp_path, "public", days=days)  # issued 9 days ago
    monkeypatch.setenv("SSL_CERT_FILE", certificate.file)
    with TokenIssuer(tmp_path, certificate) as web:
        configure(site, addins={"hook": {"type": "webhook", "url": web.url}})
        assert ("expires in" in site.ferrybus("check", "--connect").err) == is_reported
