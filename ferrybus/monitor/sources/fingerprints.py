"""Short stand-ins for what has been read, packed for a source's memory."""

from base64 import b64decode, b64encode
from collections.abc import Iterable
from hashlib import blake2b

_BYTES = 8  # among 200,000, two are alike by chance about once in a billion files


def fingerprint(content: bytes) -> bytes:
    return blake2b(content, digest_size=_BYTES).digest()


def pack(fingerprints: Iterable[bytes]) -> str:
    return b64encode(b"".join(fingerprints)).decode()


def unpack(text: str) -> list[bytes]:
    packed = b64decode(text)
    return [packed[start : start + _BYTES] for start in range(0, len(packed), _BYTES)]
