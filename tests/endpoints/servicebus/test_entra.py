"""Credentials are only built here. None is asked for a token."""

import datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from pydantic import ValidationError

from ferrybus.endpoints import LoginFailed
from ferrybus.endpoints.entra import EntraSettings

pytest.importorskip("azure.identity.aio")
pytestmark = pytest.mark.anyio

APP = {"tenant_id": "acme.example", "client_id": "app"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("entra")
    key = rsa.generate_private_key(65537, 2048)
    name = x509.Name.from_rfc4514_string("CN=test")
    day = datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, day, day).sign(
        key, hashes.SHA256()
    )
    pem, lock = serialization.Encoding.PEM, serialization.BestAvailableEncryption(b"sesame")
    (folder / "app.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, lock) + certificate.public_bytes(pem)
    )
    return folder


@pytest.mark.parametrize(
    ("values", "built"),
    [
        ({"type": "managed_identity", "client_id": "app"}, "ManagedIdentity"),
        ({"type": "workload_identity", **APP, "token_file": "token"}, "WorkloadIdentity"),
        ({"type": "client_secret", **APP, "client_secret": "x"}, "ClientSecret"),
        (
            {"type": "certificate", **APP, "certificate_file": "app.pem", "passphrase": "sesame"},
            "Certificate",
        ),
        ({"type": "azure_cli"}, "AzureCli"),
    ],
)
async def test_the_named_credential_is_built(folder, values, built):
    credential = EntraSettings.parse(values, folder).async_credential()
    assert type(credential).__name__ == f"{built}Credential"
    await credential.close()


@pytest.mark.parametrize(
    ("values", "key"),
    [
        ({"type": "client_secret", **APP}, "client_secret"),
        ({"type": "managed_identity", "client_secret": "x"}, "client_secret"),
        ({"type": "certificate", "client_id": "app", "certificate_file": "a"}, "tenant_id"),
    ],
)
def test_a_key_that_is_missing_or_of_another_type_is_named(folder, values, key):
    with pytest.raises(ValidationError) as raised:
        EntraSettings.parse(values, folder)
    assert raised.value.errors()[0]["ctx"]["error"].key == key


@pytest.mark.parametrize("file", ["app.pem", "absent.pem"])
def test_a_certificate_that_cannot_be_opened_names_the_settings(folder, file):
    values = {"type": "certificate", **APP, "certificate_file": file, "passphrase": "wrong-words"}
    with pytest.raises(LoginFailed, match="'certificate_file', 'passphrase'") as raised:
        EntraSettings.parse(values, folder).async_credential()
    assert "wrong-words" not in str(raised.value)
