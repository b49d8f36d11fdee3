"""Signed documents: JSON in ASCII, followed by a signature that `ssh-keygen -Y verify` can check."""

import codecs
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogStore
from ferrybus.foundation import clock, disk
from ferrybus.foundation.errors import FerrybusError, UsageError, describe

Kind = Literal["checkpoint", "receipt"]
SIGNER = "ferrybus"
KEY_FILE = "keys/audit"  # in the state folder

_KEYS = "audit/key/"  # marks: each public key that has signed for this log
_BEGIN, _END = "-----BEGIN SSH SIGNATURE-----", "-----END SSH SIGNATURE-----"
_PUBLIC_KEY = re.compile(r"ssh-ed25519\s+(AAAAC3NzaC1lZDI1NTE5[A-Za-z0-9+/]{48})")
_LARGEST = 256 * 2**20


class BadSignature(FerrybusError):
    pass


async def sign(log: LogStore, state: Path, kind: Kind, content: Mapping[str, Any]) -> bytes:
    import asyncssh

    private, public = await own_key(log, state)
    heading = {"ferrybus": kind, "log": log.log_id, "time": clock.timestamp(clock.now()), "key": public}
    text = json.dumps({**heading, **content}, indent=2).encode() + b"\n"
    return text + asyncssh.create_sshsig([private], text, namespace=f"{SIGNER}-{kind}")


async def own_key(log: LogStore, state: Path) -> tuple[bytes, str]:
    """This state folder's private and public key. They are made, and recorded in the trail, at their first use."""
    import asyncssh

    if not (path := state / KEY_FILE).exists():
        _store_unless_there(path, asyncssh.generate_private_key("ssh-ed25519").export_private_key())
    try:
        key = asyncssh.import_private_key(private := path.read_bytes())
    except ValueError:
        key = None
    if key is None or key.get_algorithm() != "ssh-ed25519":
        raise FerrybusError(
            f"{path} is no Ed25519 private key without a passphrase. Restore it, or remove it to get a new one."
        )
    public = " ".join(key.export_public_key().decode().split()[:2])
    if await log.mark(_KEYS + public) is None:
        message = f"the key {key.get_fingerprint()} signs checkpoints and receipts"
        await log.append(
            [Event(type="audit.key_added", message=message, data={"key": public})], marks={_KEYS + public: {}}
        )
    return private, public


def _store_unless_there(path: Path, key: bytes) -> None:
    try:
        disk.store_key(path, key)
    except OSError as error:
        raise FerrybusError(
            f"cannot make the signing key {path}: {describe(error)}. If that folder is read-only, put a key there "
            "from `ssh-keygen -t ed25519 -N '' -f audit`."
        ) from error


async def public_keys(log: LogStore) -> list[str]:
    return [name.removeprefix(_KEYS) for name in await log.marks(_KEYS)]


def as_allowed_signers(keys: list[str]) -> str:
    return "".join(f"{SIGNER} {each}\n" for each in keys)


def read_public_keys(path: Path) -> list[str]:
    text = _read_text(path)
    if _BEGIN in text:
        raise UsageError(
            f"{path} is a signed document, and cannot vouch for itself. Name the public key's file."
        )
    if not (keys := [f"ssh-ed25519 {each}" for each in _PUBLIC_KEY.findall(text)]):
        raise UsageError(
            f"{path} has no public key. `ferrybus audit key` prints one, where the service runs."
        )
    return keys


def read_signed(path: Path, kind: Kind, keys: list[str]) -> dict[str, Any]:
    """Raises BadSignature unless one of the keys has signed it as that kind of document."""
    import asyncssh

    # Mail and editors change the ends of lines, which carry no meaning here.
    lines = "".join(f"{line.rstrip()}\n" for line in _read_text(path).splitlines() if line.strip())
    text, begin, signature = lines.partition(_BEGIN)
    try:
        content = json.loads(text)
        stated_kind, stated_key = content["ferrybus"], content["key"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise BadSignature(f"{path} is not a {kind} of ferrybus, or is damaged.") from None
    if stated_kind != kind:
        raise BadSignature(f"{path} is not a {kind}.")
    if not signature.endswith(f"{_END}\n") or signature.count(_END) > 1:
        raise BadSignature(f"{path} does not end with its signature: it was cut short, or added to.")
    if stated_key not in keys:
        raise BadSignature(f"{path} is signed by another key.")
    signers, namespace = as_allowed_signers([stated_key]).encode(), f"{SIGNER}-{kind}"
    if not asyncssh.validate_sshsig(
        text.encode(), (begin + signature).encode(), SIGNER, signers, namespace=namespace
    ):
        raise BadSignature(f"{path} has been changed since it was signed.")
    return dict(content)


def _read_text(path: Path) -> str:
    with path.open("rb") as file:
        if len(content := file.read(_LARGEST + 1)) > _LARGEST:
            raise UsageError(f"{path} is over 256 MiB, and so is not what ferrybus wrote.")
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell's > writes
    return content.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
