"""The fields of SFTP's requests and answers, in version 3."""

import errno
import os
import stat
import struct
import time
from typing import NamedTuple

from asyncssh import SFTPAttrs, constants
from asyncssh.packet import SSHPacket, String, UInt32

VERSION = 3
_ATTRIBUTES = struct.Struct(">IQIII")
_FLAGS = (
    constants.FILEXFER_ATTR_SIZE | constants.FILEXFER_ATTR_PERMISSIONS | constants.FILEXFER_ATTR_ACMODTIME
)
_CODES = {
    errno.ENOENT: constants.FX_NO_SUCH_FILE,
    errno.ENOTDIR: constants.FX_NO_SUCH_FILE,
    errno.EACCES: constants.FX_PERMISSION_DENIED,
    errno.EPERM: constants.FX_PERMISSION_DENIED,
    errno.ENOSYS: constants.FX_OP_UNSUPPORTED,
}


class Answer(NamedTuple):
    type: int
    body: bytes


def status(code: int, text: str = "") -> Answer:
    return Answer(constants.FXP_STATUS, UInt32(code) + String(text) + String(""))


DONE, END = status(constants.FX_OK), status(constants.FX_EOF, "end of file")


def refusal(error: OSError) -> Answer:
    """Without the local path that the error may have."""
    return status(_CODES.get(error.errno or 0, constants.FX_FAILURE), error.strerror or "failure")


def read_path(packet: SSHPacket) -> str:
    return os.fsdecode(packet.get_string())


def read_attributes(packet: SSHPacket) -> SFTPAttrs:
    return SFTPAttrs.decode(packet, VERSION)


def attributes(found: os.stat_result) -> Answer:
    modified = min(max(int(found.st_mtime), 0), 2**32 - 1)
    return Answer(
        constants.FXP_ATTRS, _ATTRIBUTES.pack(_FLAGS, found.st_size, _mode(found), modified, modified)
    )


def listing(entries: list[tuple[str, os.stat_result]]) -> Answer:
    names = (
        String(os.fsencode(name)) + String(os.fsencode(_ls_line(name, found))) + attributes(found).body
        for name, found in entries
    )
    return Answer(constants.FXP_NAME, UInt32(len(entries)) + b"".join(names))


def one_name(path: str) -> Answer:
    return Answer(constants.FXP_NAME, UInt32(1) + 2 * String(os.fsencode(path)) + UInt32(0))


def _mode(found: os.stat_result) -> int:
    """Local owners and modes mean nothing to a partner."""
    return stat.S_IFDIR | 0o755 if stat.S_ISDIR(found.st_mode) else stat.S_IFREG | 0o644


def _ls_line(name: str, found: os.stat_result) -> str:
    when = time.strftime("%b %d %H:%M", time.gmtime(found.st_mtime))
    return f"{stat.filemode(_mode(found))}    1 mailbox  mailbox  {found.st_size:8} {when} {name}"
