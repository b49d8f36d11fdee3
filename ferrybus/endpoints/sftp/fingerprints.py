"""The ways in which people write down a host key."""

import base64
import hashlib
import re


def _sha256_of(public_key: bytes) -> str:
    return _sha256(hashlib.sha256(public_key).digest())


def fingerprints_of(public_key: bytes) -> set[str]:
    return {_sha256_of(public_key), _md5(hashlib.md5(public_key, usedforsecurity=False).digest())}


def parse_pin(text: str) -> str:
    """The fingerprint, after the key's type if that was given. The type saves a search among the keys."""
    key_type = re.search(r"(?<!\S)(?:ssh-(?:rsa|dss|ed25519|ed448)|ecdsa-sha2-nistp\d+) ", text)
    return (key_type[0] if key_type else "") + _parse_fingerprint(text)


def _parse_fingerprint(text: str) -> str:
    """`SHA256:base64` or `MD5:hex`, as ssh-keygen prints it, from any notation or a line that holds one."""
    for word in text.split():
        if word.startswith("AAAA") and len(word) > 44:
            if re.fullmatch(r"(?:[A-Za-z0-9+/]{4})+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?", word):
                return _sha256_of(base64.b64decode(word))
            break
        value = re.sub(r"(?i)^(sha-?256|md5):", "", word)
        digits = re.sub("[:-]", "", value)
        if re.fullmatch(r"(?i)[0-9a-f]{32}", digits):
            return _md5(bytes.fromhex(digits))
        if re.fullmatch(r"(?i)[0-9a-f]{64}", digits):
            return _sha256(bytes.fromhex(digits))
        if re.fullmatch(r"[A-Za-z0-9+/]{43}=?", value):
            return _sha256(base64.b64decode(value[:43] + "="))
    raise ValueError(
        "this is not a host key, or a part is missing. Write a SHA-256 or MD5 fingerprint, or a whole public"
        " key line. Without this setting, `ferrybus check --connect` shows the server's."
    )


def _sha256(digest: bytes) -> str:
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


def _md5(digest: bytes) -> str:
    return "MD5:" + digest.hex(":")
