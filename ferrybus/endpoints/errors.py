"""How an endpoint says no. The class matters: the delivery protocol decides by it.

Give the reason and, if there is one, the setting that would help. The connection, the operation and the
path are added by the caller. A plain OSError is sorted into these classes by its number.
"""

import errno

from ferrybus.foundation.errors import FerrybusError, describe


class EndpointError(FerrybusError):
    """The other side answered with a refusal, such as a full disk. A refused rename or remove did nothing."""

    connection: str | None = None  # its name, or else its address; added by the caller
    retry_after: float = 0  # seconds for which the other side has asked to be left alone


class Missing(EndpointError):
    """The path does not exist. Never raised for a path that merely cannot be seen."""


class Exists(EndpointError):
    """The name is taken, and the operation was told not to replace."""


class Replaced(EndpointError):
    """The name holds another revision than the one to be removed, so nothing was removed."""


class Denied(EndpointError):
    """The account may not do this. It says nothing about whether the path exists."""


class NoSpace(EndpointError):
    """The disk or the account's quota is full, or seems to be. Fewer files at a time may fit."""


class Rejected(EndpointError):
    """The receiver has refused this file for what it is, and would refuse it again."""


class Unsupported(EndpointError):
    """The endpoint or its server has no such operation, or not between these two folders."""


class Passing(EndpointError):
    """No clear answer came, so the operation may or may not have happened. Trying again may work."""


class Unfinished(Passing):
    """It broke off before the request's last bytes had gone, so the other side cannot have acted on it."""


class Unreachable(Passing):
    """There is no connection, so the operation was not even sent. It concerns every file alike."""


class TryLater(Unreachable):
    """The other side did nothing, and says to try later."""


class Unmounted(Unreachable):
    """The file system that held a local folder is not there."""


class Overreached(Passing):
    """It came of something done only for speed, which the endpoint now gives up. The next try costs no retry."""


class LoginFailed(EndpointError):
    """The server refused our login, or we refused its identity. Never retried: that locks accounts."""


_BY_NUMBER: dict[int | None, type[EndpointError]] = {
    errno.ENOENT: Missing,
    errno.EEXIST: Exists,
    errno.ENOTEMPTY: Exists,
    errno.EACCES: Denied,
    errno.EPERM: Denied,
    errno.EROFS: Denied,
    errno.EXDEV: Unsupported,
    errno.ENOSYS: Unsupported,
    errno.ENOTSUP: Unsupported,
    errno.ENOSPC: NoSpace,
    errno.EDQUOT: NoSpace,
    errno.EFBIG: EndpointError,
    errno.EISDIR: EndpointError,
    errno.ENOTDIR: EndpointError,
    errno.ELOOP: EndpointError,
    errno.ENAMETOOLONG: EndpointError,
}
_BY_CLASS: dict[type[Exception], type[EndpointError]] = {
    FileNotFoundError: Missing,
    FileExistsError: Exists,
    PermissionError: Denied,
    NotImplementedError: Unsupported,
}


def connection_at_fault(error: BaseException | None) -> str | None:
    while error and not (isinstance(error, EndpointError) and error.connection):
        error = error.__cause__
    return error.connection if isinstance(error, EndpointError) else None


def retry_after(error: BaseException | None) -> float:
    while error and not (isinstance(error, EndpointError) and error.retry_after):
        error = error.__cause__
    return error.retry_after if isinstance(error, EndpointError) else 0


def may_have_happened(error: Exception) -> bool:
    return isinstance(error, Passing) and not isinstance(error, Unreachable | Unfinished)


def classify(error: Exception) -> EndpointError:
    """Sort any exception. What is not known to be a refusal has an unknown outcome."""
    if isinstance(error, EndpointError):
        return error
    if isinstance(error, OSError) and error.strerror:
        return _BY_NUMBER.get(error.errno, Passing)(error.strerror)
    return _BY_CLASS.get(type(error), Passing)(describe(error))
