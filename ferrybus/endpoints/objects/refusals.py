"""What an object store's refusals, and the faults of a connection, mean.

Their text can hold a signed URL or a server's echo of a request, so only a status and a code are taken from it.
"""

import os
import ssl
from dataclasses import dataclass

from ferrybus.endpoints.errors import (
    Denied,
    EndpointError,
    Exists,
    LoginFailed,
    Missing,
    Passing,
    Unreachable,
    Unsupported,
)

_BAD_LOGIN = {
    "AuthenticationFailed",
    "InvalidAccessKeyId",
    "InvalidAuthenticationInfo",
    "InvalidToken",
    "SignatureDoesNotMatch",
}
_STALE_TOKEN = {"ExpiredToken", "TokenRefreshRequired"}
_NOT_RECEIVED = {"BadDigest", "IncompleteBody", "Md5Mismatch", "RequestTimeout"}
_WRONG_REGION = {"AuthorizationHeaderMalformed", "IllegalLocationConstraintException", "PermanentRedirect"}
_THROTTLED = {"KMS.ThrottlingException", "ServerBusy", "SlowDown", "ThrottlingException"}
_TOO_SLOW = "no answer came in time. If the service is only slow, raise 'timeout'."
_BROKE_OFF = "the connection broke off, or the answer could not be read"
OTHER_SERVICE = "the answer is not that of this kind of object store. Check 'url'."


class SendAgain(Unreachable):
    """The service says that it did nothing, for a reason that the next request need not meet."""


class StaleToken(SendAgain):
    pass


@dataclass(frozen=True)
class Refusals:
    noun: str  # the key that names the bucket or container
    login: str  # the keys that log in
    renews: bool  # whether the login is a token, of which there may be a newer one

    def of_answer(self, status: int, code: str) -> EndpointError:
        answer, noun, login = f"HTTP {status} {code}".strip(), self.noun, self.login
        if status in (301, 307) or code in _WRONG_REGION:
            return EndpointError(f"the {noun} is in another region. Check 'region' and 'url'.")
        if code in ("NoSuchBucket", "ContainerNotFound"):
            return EndpointError(f"there is no such {noun}. Check '{noun}', or create it.")
        if code in ("NoSuchKey", "BlobNotFound"):
            return Missing("no such object")
        # The answer to HEAD has no code, and S3 gives an expired token the status 400.
        if code in _STALE_TOKEN or (self.renews and (status == 401 or (status, code) == (400, ""))):
            return StaleToken(f"the service refused the token ({answer}). If that goes on, check {login}.")
        if status == 401 or code in _BAD_LOGIN:
            return LoginFailed(f"the service refused the login ({answer}). Check {login}.")
        if code == "AuthorizationFailure":  # a missing permission has another code
            return LoginFailed(
                f"the service let us do nothing ({answer}). Check {login}, and the account's firewall."
            )
        if code == "RequestTimeTooSkewed":
            return EndpointError(f"the service refused ({answer}). Set this machine's clock right.")
        if status == 403:
            return Denied(f"access is denied ({answer}). Check {login}, and what they permit.")
        if status == 404 and code != "NoSuchUpload":
            return EndpointError(f"the service does not know the request ({answer}). Check 'url'.")
        if code in ("PreconditionFailed", "BlobAlreadyExists", "ConditionNotMet") or (status, code) == (
            412,
            "",
        ):
            return Exists("the name is taken")
        if is_throttling(status, code):
            return Unreachable(f"the service is too busy to take the request ({answer}). Lower 'parallel'.")
        if status == 408 or code in _NOT_RECEIVED:
            return SendAgain(f"the request did not arrive whole, so nothing was stored ({answer})")
        if status == 501:
            return Unsupported(
                f"the service does not offer this ({answer}). One without conditional writes needs"
                " 'if_exists: overwrite'."
            )
        if status >= 500 or status == 200:  # S3 can fail an upload after it has sent the status
            return Passing(f"the service failed ({answer})")
        return EndpointError(f"the service refused ({answer})")


def is_throttling(status: int, code: str) -> bool:
    return status == 429 or code in _THROTTLED


def broke_off(error: Exception) -> Passing:
    return Passing(_TOO_SLOW if isinstance(error, TimeoutError) else _BROKE_OFF)


def not_connected(error: Exception) -> EndpointError:
    if isinstance(error, ssl.SSLCertVerificationError):
        why = error.verify_message
        return LoginFailed(f"the server's certificate was refused ({why}). Check 'url' and 'ca_file'.")
    if isinstance(error, TimeoutError):
        return no_connection("no answer came in time")
    if not isinstance(error, OSError):
        return no_connection("the proxy's answer could not be read")
    if isinstance(error, ssl.SSLError) or (isinstance(error, ConnectionError) and not error.errno):
        return no_connection("TLS could not be set up")
    if not error.errno:
        return no_connection("no address answered")
    return no_connection(os.strerror(error.errno) if error.errno > 0 else str(error.strerror))


def no_connection(why: str) -> Unreachable:
    return Unreachable(f"cannot connect: {why}. Check 'url' and the network.")
