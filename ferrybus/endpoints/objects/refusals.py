"""What an object store's refusals mean.

Their text can hold a signed URL or a server's echo of a request, so only a status and a code are taken from it.
"""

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
