"""Certificates made on the spot."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Certificate:
    """Self-signed without an `issuer`. It is valid for 127.0.0.1, unless `host` names another."""

    def __init__(
        self, folder, name, issuer=None, *, host=None, days=365, passphrase=None, key=None, is_authority=False
    ):
        self.key = key or ec.generate_private_key(ec.SECP256R1())
        self.subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        signer, now = issuer or self, datetime.now(UTC)
        valid_for = x509.DNSName(host) if host else x509.IPAddress(ip_address("127.0.0.1"))
        self.certificate = (
            x509.CertificateBuilder(
                signer.subject, self.subject, self.key.public_key(), x509.random_serial_number()
            )
            .not_valid_before(now - timedelta(days=9))
            .not_valid_after(now + timedelta(days=days))
            .add_extension(
                x509.BasicConstraints(ca=is_authority or not issuer, path_length=None), critical=True
            )
            .add_extension(x509.SubjectAlternativeName([valid_for]), critical=False)
            .sign(signer.key, hashes.SHA256())
        )
        self.fingerprint = self.certificate.fingerprint(hashes.SHA256()).hex(":").upper()
        self.file, self.key_file = str(Path(folder, f"{name}.pem")), str(Path(folder, f"{name}.key"))
        pem = serialization.Encoding.PEM
        lock = (
            serialization.BestAvailableEncryption(passphrase) if passphrase else serialization.NoEncryption()
        )
        Path(self.file).write_bytes(self.certificate.public_bytes(pem))
        Path(self.key_file).write_bytes(self.key.private_bytes(pem, serialization.PrivateFormat.PKCS8, lock))
