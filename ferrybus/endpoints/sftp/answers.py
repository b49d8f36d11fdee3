"""What a server's answers hold. The common ones are read here, as asyncssh's decoding takes dozens of calls."""

import struct
from collections.abc import Callable
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import asyncssh
from asyncssh import SFTPBadMessage, SFTPError, constants
from asyncssh.packet import PacketDecodeError, SSHPacket

T = TypeVar("T")

VERSION = 3
NUMBER = struct.Struct(">I")
_ALL_ATTRIBUTES = struct.Struct(">4xQ8xI4xI")  # skips the flags, the owners and the time of access
_ALL_FLAGS = 0b1111
_REMOTE_BAD_MESSAGE = "Bad message"  # OpenSSH's word for EINVAL and ENAMETOOLONG


class Attributes(NamedTuple):
    size: int | None
    mode: int | None
    modified: int | None


class Name(NamedTuple):
    name: bytes
    ls_line: bytes
    attributes: Attributes


class Expected(NamedTuple, Generic[T]):
    """The answer to a request that succeeds."""

    type: int
    read: Callable[[memoryview], tuple[T, int]]  # also tells how many bytes that took
    at_end: T | None = None  # stands for "end of file", where that is no refusal


def outcome(body: memoryview, type: int, expected: Expected[T]) -> T | SFTPError:
    """Returns a refusal. Raises for an answer that leaves open what happened."""
    if type == constants.FXP_STATUS and (code := NUMBER.unpack_from(body)[0]):
        if code == constants.FX_EOF and expected.at_end is not None:
            return expected.at_end
        return _refusal(bytes(body))
    if type != expected.type:
        raise SFTPBadMessage("the server's answer does not fit the request")
    result, size = expected.read(body)
    if size != len(body):
        raise PacketDecodeError("the server's answer has the wrong length")
    return result


def _refusal(body: bytes) -> SFTPError:
    refusal = SFTPError.construct(SSHPacket(body), "replace")
    assert refusal
    if isinstance(refusal, asyncssh.SFTPNoConnection | asyncssh.SFTPConnectionLost) or (
        isinstance(refusal, SFTPBadMessage) and refusal.reason != _REMOTE_BAD_MESSAGE
    ):
        raise refusal
    return refusal


def _data(body: memoryview) -> tuple[memoryview, int]:
    return body[4:], 4 + NUMBER.unpack_from(body)[0]


def _string(body: memoryview, start: int = 0) -> tuple[bytes, int]:
    end = start + 4 + NUMBER.unpack_from(body, start)[0]
    return body[start + 4 : end].tobytes(), end


def _attributes(body: memoryview, start: int = 0) -> tuple[Attributes, int]:
    if NUMBER.unpack_from(body, start)[0] == _ALL_FLAGS:
        return Attributes(*_ALL_ATTRIBUTES.unpack_from(body, start)), start + _ALL_ATTRIBUTES.size
    some, size = _decoded(asyncssh.SFTPAttrs.decode, body[start:])
    return Attributes(some.size, some.permissions, some.mtime), start + size


def _names(body: memoryview) -> tuple[list[Name], int]:
    names, end = [], 4
    for _ in range(NUMBER.unpack_from(body)[0]):
        name, end = _string(body, end)
        ls_line, end = _string(body, end)
        attributes, end = _attributes(body, end)
        names.append(Name(name, ls_line, attributes))
    return names, end


def _decoded(decode: Callable[[SSHPacket, int], T], body: memoryview) -> tuple[T, int]:
    packet = SSHPacket(body)  # type: ignore[arg-type]  # it only slices, and a copy for each name would add up
    return decode(packet, VERSION), len(packet.get_consumed_payload())


OWNERSHIP = Expected(constants.FXP_ATTRS, lambda body: _decoded(asyncssh.SFTPAttrs.decode, body))
DONE: Expected[None] = Expected(constants.FXP_STATUS, lambda body: (None, len(body)))
HANDLE = Expected(constants.FXP_HANDLE, _string)
DATA = Expected(constants.FXP_DATA, _data, at_end=memoryview(b""))
NAMES = Expected(constants.FXP_NAME, _names)
ATTRIBUTES = Expected(constants.FXP_ATTRS, _attributes)
DISK = Expected(constants.FXP_EXTENDED_REPLY, partial(_decoded, asyncssh.SFTPVFSAttrs.decode))
LIMITS = Expected(
    constants.FXP_EXTENDED_REPLY, partial(_decoded, lambda packet, _: asyncssh.SFTPLimits.decode(packet))
)
