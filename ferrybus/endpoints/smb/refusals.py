# mypy: disable-error-code="import-untyped"
"""What SMB's status codes mean."""

from smbprotocol.header import NtStatus

from ferrybus.endpoints.errors import (
    Denied,
    EndpointError,
    Exists,
    LoginFailed,
    Missing,
    NoSpace,
    Passing,
    Unsupported,
)

_IN_USE = "another program has it open or locked"
_NO_DFS = (
    "a DFS link leads to another share, and the login is never passed on. Set 'host' and 'share' to the"
    " link's target."
)

# By number, because smbprotocol has no names for several.
_MEANINGS: dict[int, tuple[type[EndpointError], str]] = {
    0xC000000F: (Missing, "no such file"),
    0xC0000034: (Missing, "no such file or folder"),
    0xC000003A: (Missing, "its folder does not exist"),
    0xC0000035: (Exists, "the name is taken"),
    0xC0000022: (Denied, "access is denied"),
    0xC0000061: (Denied, "the account lacks a privilege"),
    0xC00000A2: (Denied, "the share is read-only"),
    0xC0000121: (Denied, "the file is read-only"),
    0xC0000043: (Passing, _IN_USE),
    0xC0000054: (Passing, _IN_USE),
    0xC0000055: (Passing, _IN_USE),
    0xC0000056: (Passing, "it is being deleted, but another program still has it open"),
    0xC00000B5: (Passing, "the server's storage did not answer in time"),
    0xC000009A: (Passing, "the server is short of resources"),
    0xC0000205: (Passing, "the server is short of resources"),
    0xC0000002: (Unsupported, "the server does not offer this"),
    0xC0000010: (Unsupported, "the server does not offer this"),
    0xC00000BB: (Unsupported, "the server does not offer this"),
    0xC00000D4: (Unsupported, "the two folders are on different volumes"),
    0xC000007F: (NoSpace, "no space is left on the server's disk, or in the account's quota"),
    0xC0000044: (NoSpace, "no space is left in the account's quota"),
    0xC0000802: (NoSpace, "no space is left in the account's quota"),
    0xC00000BA: (EndpointError, "it is a folder"),
    0xC0000103: (EndpointError, "it is not a folder"),
    0xC0000033: (EndpointError, "the name is too long, or is not valid on the server"),
    0x8000002D: (EndpointError, "the path holds a symbolic link, which is not followed. Name its target."),
    0xC0000257: (EndpointError, _NO_DFS),
    0xC00000CC: (EndpointError, "there is no such share. Check 'share'. A domain's DFS name does not work."),
    0xC000006D: (LoginFailed, "the user or the password is wrong"),
    0xC000006E: (LoginFailed, "the account is restricted"),
    0xC0000071: (LoginFailed, "the password has expired"),
    0xC0000072: (LoginFailed, "the account is disabled"),
    0xC0000224: (LoginFailed, "the password must be changed"),
    0xC0000234: (LoginFailed, "the account is locked"),
}

SESSION_ENDED = {0xC00000C9, 0xC0000203, 0xC000035C}  # the share, or the session, is deleted or expired
SHORT_OF_RESOURCES = {0xC000009A, 0xC0000205}
BROKEN_COMPOUND = {0xC00000E5, 0xC0000120}  # an internal error, or cancelled


def by_status(status: int) -> EndpointError:
    if status in _MEANINGS:
        kind, reason = _MEANINGS[status]
        return kind(reason)
    names = (name for name, value in vars(NtStatus).items() if value == status)
    return EndpointError(f"the server refused with {next(names, f'status 0x{status:08X}')}")
