"""Encrypting one value: AES-256-GCM, with its key under RSA-OAEP. Importing this loads `cryptography`."""

import base64
import hashlib
import os
from functools import lru_cache

from cryptography.exceptions import InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

KEY_BITS = 3072
_NONCE_BYTES = 12
_OAEP = padding.OAEP(padding.MGF1(hashes.SHA256()), hashes.SHA256(), None)


def new_pair() -> tuple[bytes, bytes]:
    """The private and the public key, as PEM."""
    key, pem = rsa.generate_private_key(65537, KEY_BITS), serialization.Encoding.PEM
    return (
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo),
    )


def key_id(public_pem: bytes) -> str:
    """Raises ValueError for a key that may not be used."""
    der = _public_key(public_pem).public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    return hashlib.sha256(der).hexdigest()[:16]


def seal(public_pem: bytes, name: str, value: str) -> str:
    """The name is authenticated, so one partner's password cannot be put in another's place."""
    key, nonce = AESGCM.generate_key(256), os.urandom(_NONCE_BYTES)
    body = AESGCM(key).encrypt(nonce, value.encode(), name.encode())
    return base64.b64encode(_public_key(public_pem).encrypt(key, _OAEP) + nonce + body).decode()


def unseal(private_pem: bytes, name: str, sealed: str) -> str | None:
    """None if it is not what was sealed under that name. Raises ValueError for a key that may not be used."""
    private = _private_key(private_pem)
    start = (private.key_size + 7) // 8
    try:
        data = base64.b64decode(sealed, validate=True)
        cipher, nonce = AESGCM(private.decrypt(data[:start], _OAEP)), data[start : start + _NONCE_BYTES]
        return cipher.decrypt(nonce, data[start + _NONCE_BYTES :], name.encode()).decode()
    except (ValueError, InvalidTag):
        return None


def _public_key(pem: bytes) -> rsa.RSAPublicKey:
    try:
        key = serialization.load_pem_public_key(pem)
    except UnsupportedAlgorithm:
        raise ValueError from None
    if not isinstance(key, rsa.RSAPublicKey) or key.key_size < KEY_BITS:
        raise ValueError
    return key


@lru_cache(maxsize=8)  # loading tests the key's primes, which takes far longer than decrypting
def _private_key(pem: bytes) -> rsa.RSAPrivateKey:
    try:
        key = serialization.load_pem_private_key(pem, None)
    except (TypeError, UnsupportedAlgorithm):
        raise ValueError from None
    if not isinstance(key, rsa.RSAPrivateKey) or key.key_size < KEY_BITS:
        raise ValueError
    return key
