"""`s3` and `azure_blob` against a scripted HTTP server: bad answers, TLS, credentials and settings."""

import asyncio
import gzip
import ipaddress
import json
import os
import ssl
import traceback
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import ValidationError

from ferrybus.endpoints import Denied, EndpointError, LoginFailed, Passing, SettingError, Unreachable
from ferrybus.endpoints.conformance import pieces, refused
from tests.support.certificates import Certificate
from tests.support.object_stores import ACCOUNT_KEY, Bucket, endpoint_for, sas_token
from tests.support.servers import free_port

pytestmark = pytest.mark.anyio

HANG_UP, SILENCE = b"", None


def answer(status, body="", *, missing=0):
    head = (
        f'HTTP/1.1 {status} X\r\nContent-Length: {len(body) + missing}\r\nETag: "1"\r\nConnection: close\r\n'
    )
    return f"{head}Last-Modified: Tue, 01 Dec 2026 10:00:00 GMT\r\n\r\n{body}".encode()


def refusal(status, code):
    return lambda request: answer(status, f"<Error><Code>{code}</Code><Message>{request}</Message></Error>")


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("ferrybus.endpoints.objects.requests.FIRST_PAUSE", 0)


@pytest.fixture
async def service():
    """`await service(type, script)` gives a bucket there, and the heads of the requests that arrive."""
    servers = []

    async def start(type, script, tls=None):
        requests = []

        async def serve(reader, writer):
            with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):  # a dropped part
                requests.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
                await reader.readexactly(
                    int(head.lower().partition("content-length: ")[2].partition("\r")[0] or 0)
                )
                if (reply := script(head)) is SILENCE:
                    await reader.read()
                else:
                    writer.write(reply)

        servers.append(await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls))
        return Bucket(type, servers[-1].sockets[0].getsockname()[1], "box"), requests

    yield start
    for server in servers:
        server.close()


@pytest.fixture(params=["s3", "azure_blob"])
def kind(request):
    return request.param


@pytest.fixture
def tls(tmp_path):
    """A server's context, whose certificate is in `ca.pem`."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=store"), timedelta(days=1)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    (tmp_path / "ca.pem").write_bytes(
        draft.add_extension(names, False).sign(key, hashes.SHA256()).public_bytes(pem)
    )
    (tmp_path / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    return context


def put(endpoint):
    return endpoint.write("/a", pieces(b"1"), replace=False)


@pytest.mark.parametrize(
    ("script", "fault"),
    [
        (lambda _: HANG_UP, Passing),
        (lambda _: SILENCE, Passing),
        (refusal(500, "InternalError"), Passing),
        (refusal(503, "SlowDown"), Unreachable),
        (refusal(400, "KMS.ThrottlingException"), Unreachable),
        (refusal(403, "AccessDenied"), Denied),
        (refusal(409, "ConditionalRequestConflict"), EndpointError),
        (refusal(412, "LeaseIdMissing"), EndpointError),
    ],
)
async def test_a_put_is_conditional_and_sent_once_whatever_comes_of_it(service, kind, script, fault):
    bucket, requests = await service(kind, script)
    with refused(fault):
        await put(endpoint_for(bucket, timeout="500ms"))
    (request,) = requests
    assert "if-none-match: *" in request


async def test_a_delete_whose_answer_is_lost_is_not_repeated(service, kind):
    bucket, requests = await service(kind, lambda head: answer(200) if head.startswith("HEAD") else HANG_UP)
    with refused(Passing):
        await endpoint_for(bucket).remove("/a")
    assert len([each for each in requests if not each.startswith("HEAD")]) == 1


@pytest.mark.parametrize(
    ("failing", "fault"), [("partNumber=1", Unreachable), ("POST /box/a?uploadId", Passing)]
)
async def test_only_a_failed_completion_leaves_a_large_upload_in_doubt(service, failing, fault):
    def script(head):
        if failing in head:
            return HANG_UP
        return answer(404) if head.startswith("HEAD") else answer(200, "<R><UploadId>7</UploadId></R>")

    bucket, requests = await service("s3", script)
    with refused(fault):
        await endpoint_for(bucket).write("/a", pieces(*[bytes(2**20)] * 40), replace=False)
    assert any(each.startswith("DELETE /box/a?uploadId=7") for each in requests)


async def test_a_download_that_is_cut_short_is_no_whole_file(service, kind):
    bucket, _ = await service(kind, lambda _: answer(200, "half", missing=4))
    with refused(Passing):
        _ = [chunk async for chunk in endpoint_for(bucket).read("/a")]


async def test_an_object_is_read_as_it_is_stored(service, kind):
    stored = gzip.compress(b"text") + b"<Error><Code>NoSuchKey</Code></Error>"
    reply = answer(200, missing=len(stored)).replace(b"ETag", b"Content-Encoding: gzip\r\nETag") + stored
    endpoint = endpoint_for((await service(kind, lambda _: reply))[0])
    assert b"".join([chunk async for chunk in endpoint.read("/a")]) == stored
    with refused(Passing):  # the server ignores the range
        await anext(endpoint.read("/a", offset=1))


async def test_a_listing_that_is_not_finished_is_no_whole_folder(service):
    cut_short = "<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>"
    bucket, _ = await service("s3", lambda _: answer(200, cut_short))
    with pytest.raises(EndpointError, match="only a part of the folder"):
        await endpoint_for(bucket).list("/in")


async def test_a_listing_goes_on_after_an_empty_page_and_an_expired_token(service):
    directory = (
        "<Blob><Name>in/d</Name><Properties><ResourceType>directory</ResourceType></Properties></Blob>"
    )
    replies = [
        answer(200, "<EnumerationResults><Blobs/><NextMarker>2</NextMarker></EnumerationResults>"),
        refusal(400, "ExpiredToken")(""),
        answer(200, f"<EnumerationResults><Blobs>{directory}</Blobs><NextMarker/></EnumerationResults>"),
    ]
    bucket, _ = await service("azure_blob", lambda _: replies.pop(0))
    assert [(each.name, each.kind) for each in await endpoint_for(bucket).list("/in")] == [("d", "folder")]


@pytest.mark.parametrize(
    "reply",
    [answer(404), answer(301), answer(200, "<!doctype html><html><meta charset=utf-8><p>Welcome</html>")],
)
async def test_something_else_at_the_url_is_no_empty_folder(service, kind, reply):
    bucket, _ = await service(kind, lambda _: reply)
    with pytest.raises(EndpointError, match="'url'"):
        await endpoint_for(bucket).list("/in")


async def test_changes_go_through_the_environments_proxy(service, kind, monkeypatch):
    proxy, requests = await service(kind, lambda _: answer(200))
    bucket = Bucket(kind, free_port(), "box")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", f"127.0.0.1:{proxy.port}")
    await put(endpoint_for(bucket))
    assert requests[0].startswith(f"PUT http://127.0.0.1:{bucket.port}/")
    monkeypatch.setenv("http_proxy", "gopher://me:TOPSECRET@127.0.0.1:1")
    with pytest.raises(Unreachable, match=r"^the environment's proxy cannot be used"):
        await put(endpoint_for(bucket))


async def test_a_closed_port_is_unreachable(kind):
    with pytest.raises(Unreachable, match="cannot connect: Connection refused"):
        await put(endpoint_for(Bucket(kind, free_port(), "box")))


async def test_a_refused_login_is_not_repeated(service, kind):
    code = "InvalidAccessKeyId" if kind == "s3" else "AuthenticationFailed"
    bucket, requests = await service(kind, refusal(403, code))
    endpoint = endpoint_for(bucket)
    for _ in range(2):
        with pytest.raises(LoginFailed, match=r"Check .*_key'"):
            await endpoint.list("/")
    assert len(requests) == 1


@pytest.mark.parametrize("script", [refusal(400, "Bad"), refusal(404, "BlobNotFound"), lambda _: HANG_UP])
async def test_no_error_shows_a_signature(service, script):
    bucket, requests = await service("azure_blob", script)
    endpoint = endpoint_for(bucket, account_key=None, sas_token="sv=1&sig=TOPSECRET")
    for attempt in (endpoint.list("/"), endpoint.stat("/a"), put(endpoint), endpoint.remove("/a")):
        with pytest.raises(EndpointError) as raised:
            await attempt
        assert "TOPSECRET" in requests[-1]
        assert "TOPSECRET" not in "".join(traceback.format_exception(raised.value)) + endpoint.address


async def test_a_certificate_is_trusted_only_by_ca_file(service, kind, tls, tmp_path, monkeypatch):
    for prefix in ("AWS", "AZURE"):
        monkeypatch.setenv(f"{prefix}_ALLOW_INVALID_CERTIFICATES", "true")
    bucket, requests = await service(kind, lambda _: answer(200), tls)
    url = f"https://127.0.0.1:{bucket.port}"
    with pytest.raises(LoginFailed, match=r"certificate was refused .*'ca_file'"):
        await put(endpoint_for(bucket, url=url))
    assert requests == []
    assert await put(endpoint_for(bucket, url=url, ca_file=str(tmp_path / "ca.pem"))) == 1
    pem = (tmp_path / "ca.pem").read_text()
    for saved in (ssl.PEM_cert_to_DER_cert(pem), b"\xef\xbb\xbf" + pem.replace("\n", "\r  ").encode()):
        (tmp_path / "ca.cer").write_bytes(saved)
        assert await put(endpoint_for(bucket, url=url, ca_file=str(tmp_path / "ca.cer"))) == 1
    with pytest.raises(SettingError, match="holds no certificate"):
        endpoint_for(bucket, ca_file=str(tmp_path / "key.pem")).check()


@pytest.mark.parametrize("is_self_signed", [True, False])
async def test_a_servers_own_certificate_is_trusted_for_reading_too(service, kind, tmp_path, is_self_signed):
    own = Certificate(tmp_path, "store", None if is_self_signed else Certificate(tmp_path, "root"))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(own.file, own.key_file)
    bucket, _ = await service(kind, lambda _: answer(200, "1"), context)
    endpoint = endpoint_for(bucket, url=f"https://127.0.0.1:{bucket.port}", ca_file=own.file)
    assert [chunk async for chunk in endpoint.read("/a")] == [b"1"]


async def test_a_token_file_that_is_not_there_is_no_missing_folder(service, tls, tmp_path, monkeypatch):
    bucket, requests = await service("azure_blob", lambda _: answer(200), tls)
    monkeypatch.setenv("AZURE_AUTHORITY_HOST", url := f"https://127.0.0.1:{bucket.port}")
    identity = {
        "type": "workload_identity",
        "tenant_id": "t",
        "client_id": "c",
        "token_file": f"{tmp_path}/no",
    }
    with pytest.raises(Unreachable, match=r"no token came from Entra ID \(No such file"):
        await endpoint_for(bucket, url=url, account_key=None, credential=identity).list("/in")
    assert requests == []


async def test_the_environment_changes_neither_the_place_nor_the_login(service, kind, monkeypatch):
    bucket, requests = await service(kind, lambda _: answer(200))
    elsewhere = f"http://127.0.0.1:{free_port()}"
    for name in (
        "AWS_ENDPOINT_URL",
        "AWS_ENDPOINT_URL_S3",
        "AZURE_STORAGE_ENDPOINT",
        "AZURITE_BLOB_STORAGE_URL",
    ):
        monkeypatch.setenv(name, elsewhere)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AZURE_STORAGE_TOKEN"):
        monkeypatch.setenv(name, "ambient")
    for name in ("AWS_SKIP_SIGNATURE", "AZURE_SKIP_SIGNATURE", "AZURE_STORAGE_USE_EMULATOR"):
        monkeypatch.setenv(name, "true")
    await put(endpoint_for(bucket))
    assert "ambient" not in requests[0]
    assert ("Credential=acme/" if kind == "s3" else "SharedKey acme:") in requests[0]


KEYS = {"AccessKeyId": "ofrole", "SecretAccessKey": "x", "Token": "t", "Expiration": "2099-01-01T00:00:00Z"}
WEB_IDENTITY = """<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
<AccessKeyId>ofweb</AccessKeyId><SecretAccessKey>x</SecretAccessKey><SessionToken>t</SessionToken>
<Expiration>2099-01-01T00:00:00Z</Expiration></Credentials>
<AssumedRoleUser><Arn>arn:aws:sts::123456789012:assumed-role/r/s</Arn></AssumedRoleUser>
</AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"""


@pytest.fixture
async def roles(service, monkeypatch, tmp_path):
    """A bucket, and every issuer of keys beside it on loopback. `replies` are by path; a list is used up."""
    credentials = "/latest/meta-data/iam/security-credentials/"
    replies = {
        "/box/a": answer(200),
        "/container": answer(200, json.dumps(KEYS)),
        "/latest/api/token": answer(200, "session"),
        credentials: answer(200, "role"),
        f"{credentials}role": answer(200, json.dumps(KEYS | {"AccessKeyId": "ofinstance"})),
        "/sts": answer(200, WEB_IDENTITY),
    }

    def script(head):
        reply = replies.get(head.split()[1], answer(404))
        return reply.pop(0) if isinstance(reply, list) else reply

    bucket, requests = await service("s3", script)
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    (tmp_path / "token").write_text("dummy")
    url = bucket.settings["url"]
    for name, value in {
        "METADATA_ENDPOINT": url,
        "CONTAINER_CREDENTIALS_FULL_URI": f"{url}/container",
        "CONTAINER_AUTHORIZATION_TOKEN_FILE": tmp_path / "token",
        "ENDPOINT_URL_STS": f"{url}/sts",
        "WEB_IDENTITY_TOKEN_FILE": tmp_path / "token",
        "ROLE_ARN": "arn:aws:iam::123456789012:role/r",
        "ACCESS_KEY_ID": "ambient",
        "SECRET_ACCESS_KEY": "ambient",
        "CONFIG_FILE": tmp_path / "absent",
        "SHARED_CREDENTIALS_FILE": tmp_path / "absent",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", str(value))

    def as_role(role):
        return endpoint_for(bucket, role=role, access_key_id=None, secret_access_key=None)

    return as_role, replies, requests


@pytest.mark.parametrize(
    ("role", "key"), [("container", "ofrole"), ("instance", "ofinstance"), ("web_identity", "ofweb")]
)
async def test_a_named_role_is_the_only_one_used(roles, role, key):
    as_role, _, requests = roles
    await put(endpoint := as_role(role))
    await endpoint.stat("/a")
    assert [f"Credential={key}/" in each for each in requests[-2:]] == [True, True]


async def test_a_role_without_its_variables_is_explained(roles, monkeypatch):
    as_role, _, requests = roles
    monkeypatch.delenv("AWS_CONTAINER_CREDENTIALS_FULL_URI")
    with pytest.raises(LoginFailed, match="needs AWS_CONTAINER"):
        await put(as_role("container"))
    assert requests == []


async def test_keys_that_did_not_come_or_have_expired_are_fetched_again(roles):
    as_role, replies, requests = roles
    endpoint = as_role("container")
    replies["/container"] = [answer(200, json.dumps(keys)) for keys in ({}, KEYS, KEYS | {"Token": "new"})]
    replies["/box/a"] = [refusal(400, "ExpiredToken")(""), answer(200)]
    with pytest.raises(Unreachable, match="no credentials came"):
        await put(endpoint)
    await put(endpoint)
    assert "x-amz-security-token: new" in requests[-1].lower()


async def test_an_expired_session_token_is_read_again_from_its_file(service, tmp_path):
    expired = refusal(400, "ExpiredToken")
    bucket, _ = await service("s3", lambda head: expired("") if "oldtoken" in head else answer(200))
    (tmp_path / "token").write_text("oldtoken")
    endpoint = endpoint_for(bucket, session_token=f"${{file:{tmp_path}/token}}")
    with pytest.raises(Unreachable, match=r"ExpiredToken.*'session_token'"):
        await put(endpoint)
    (tmp_path / "token").write_text("newtoken")
    assert await put(endpoint) == 1


async def test_an_entra_token_is_fetched_once_and_so_is_a_refusal(service, tls, tmp_path, monkeypatch):
    pytest.importorskip("azure.identity.aio")
    bucket, requests = await service("azure_blob", lambda _: answer(200), tls)
    monkeypatch.setenv("PATH", str(tmp_path))
    login = {"account_key": None, "credential": {"type": "azure_cli"}, "ca_file": str(tmp_path / "ca.pem")}

    def with_cli(script):
        (tmp_path / "az").write_text(f"#!/bin/sh\necho >> {tmp_path}/calls\n{script}\n")
        (tmp_path / "az").chmod(0o700)
        return endpoint_for(bucket, url=f"https://127.0.0.1:{bucket.port}", **login)

    endpoint = with_cli("""echo '{"accessToken": "dummy", "expires_on": 4102444800}'""")
    await asyncio.gather(put(endpoint), put(endpoint))
    assert ["authorization: Bearer dummy" in each for each in requests] == [True, True]
    endpoint = with_cli("echo AADSTS50057 >&2; exit 1")
    for error in await asyncio.gather(put(endpoint), put(endpoint), return_exceptions=True):
        assert isinstance(error, LoginFailed)
        assert "(AADSTS50057). Check 'credential'" in str(error)
    assert (tmp_path / "calls").read_text() == "\n\n"
    endpoint = with_cli("echo Connection reset >&2; exit 1")
    with pytest.raises(Unreachable, match="no token came from Entra ID"):
        await put(endpoint)
    with_cli("""echo '{"accessToken": "later", "expires_on": 4102444800}'""")
    assert await put(endpoint) == 1


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("s3", {"access_key_id": None, "secret_access_key": None}, "or 'role'"),
        ("s3", {"role": "instance"}, "Keep one way"),
        ("s3", {"url": None}, "set the bucket's 'region'"),
        ("s3", {"url": "storage.example.com"}, "a whole URL"),
        ("s3", {"url": "https://me:TOPSECRET@storage.example.com"}, "cannot hold a login"),
        ("azure_blob", {"url": "https://a.example/box?sig=TOPSECRET"}, "cannot hold a login or a token"),
        ("azure_blob", {"account_key": None}, "exactly one of"),
        ("azure_blob", {"sas_token": sas_token()}, "exactly one of"),
        ("azure_blob", {"account_key": None, "credential": {"type": "azure_cli"}}, "without TLS"),
        ("azure_blob", {"account_key": "TOPSECRET"}, "not whole"),
        ("azure_blob", {"account_key": None, "sas_token": "sv=TOPSECRET"}, "no sig= part"),
        ("azure_blob", {"account_key": None, "connection_string": "TOPSECRET"}, "has no AccountKey"),
        (
            "azure_blob",
            {"account_key": None, "connection_string": f"AccountName=other;AccountKey={ACCOUNT_KEY}"},
            "another account",
        ),
        (
            "azure_blob",
            {"account_key": None, "url": None, "connection_string": "AccountKey=AAAA;EndpointSuffix=example"},
            "Add 'url: https://acme.blob.example'",
        ),
    ],
)
def test_settings_that_cannot_work_are_explained_without_their_secrets(kind, changes, message):
    with pytest.raises((ValidationError, SettingError), match=message) as raised:
        endpoint_for(Bucket(kind, 1, "box"), **changes).check()
    assert "TOPSECRET" not in str(raised.value)
