"""What obstore's errors mean.

Their text can hold a signed URL or a server's echo of a request, so only a status and a code are taken from it.
"""

import re

from obstore.exceptions import InvalidPathError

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
from ferrybus.foundation.text import printable

_BAD_LOGIN = {
    "AuthenticationFailed",
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidAuthenticationInfo",
    "InvalidToken",
    "SignatureDoesNotMatch",
}
_WRONG_REGION = {"AuthorizationHeaderMalformed", "IllegalLocationConstraintException", "PermanentRedirect"}
_THROTTLED = {"ServerBusy", "SlowDown"}


def explain(error: Exception, *, noun: str, login: str) -> EndpointError:
    """`noun` is the key that names the bucket or container, and `login` lists the keys that log in."""
    summary, _, detail = str(error).rpartition("\n\nDebug source:")
    if isinstance(error, InvalidPathError):
        key = "".join(re.findall(r'Path (".*?") ?(?::|contained)', summary, re.DOTALL)[:1])
        return EndpointError(
            f"the key {printable(key)} has an empty part, a part of dots or a control character, which"
            " stops the whole listing. Rename or remove it."
        )
    # The debug part escapes keys and bodies, so that neither can pass for one of its lines.
    status = re.search(r'^ *(?:status: |code: ")(\d{3})"?,$', detail, re.MULTILINE)
    code = re.search(r'^ *".*?<Code>(\w{1,60})</Code>', detail, re.MULTILINE)
    if "BareRedirect" in detail or (code and code[1] in _WRONG_REGION):
        return EndpointError(f"the {noun} is in another region. Check 'region' and 'url'.")
    if (code and code[1] in ("NoSuchBucket", "ContainerNotFound")) or "container does not exist" in detail:
        return EndpointError(f"there is no such {noun}. Check '{noun}', or create it.")
    if isinstance(error, FileNotFoundError) and (not code or code[1] in ("NoSuchKey", "BlobNotFound")):
        return Missing("no such object")
    if status:
        return _by_status(int(status[1]), code[1] if code else "", login)
    return _unanswered(detail)


def _by_status(status: int, code: str, login: str) -> EndpointError:
    answer = f"HTTP {status} {code}".strip()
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
    if status == 404:
        return EndpointError(f"the service does not know the request ({answer}). Check 'url'.")
    if code in ("PreconditionFailed", "BlobAlreadyExists", "ConditionNotMet") or (status == 412 and not code):
        return Exists("the name is taken")
    if status == 429 or code in _THROTTLED:
        return Unreachable(f"the service is too busy to take the request ({answer}). Lower 'parallel'.")
    if status == 501:
        return Unsupported(
            f"the service does not offer this ({answer}). One without conditional writes needs"
            " 'if_exists: overwrite'."
        )
    if status >= 500 or status == 408 or code == "RequestTimeout":
        return Passing(f"the service failed ({answer})")
    return EndpointError(f"the service refused ({answer})")


def _unanswered(detail: str) -> EndpointError:
    timed_out = re.search(r"kind: Timeout|TimedOut", detail)
    if problem := re.search(r"InvalidCertificate\(\s*(?:Other\(\s*OtherError\(\s*)?(\w+)", detail):
        return LoginFailed(f"the server's certificate was refused ({problem[1]}). Check 'url' and 'ca_file'.")
    if re.search(r"^ *(?:kind: )?Connect,$", detail, re.MULTILINE):
        said = re.search(r'(?:message|error): "([\w :,-]{1,100})"', detail)
        reason = "no answer came in time" if timed_out else said[1] if said else "TLS could not be set up"
        return Unreachable(f"cannot connect: {reason}. Check 'url' and the network.")
    if timed_out:
        return Passing("no answer came in time. If the service is only slow, raise 'timeout'.")
    if re.search(r"Invalid\w+Response|Metadata|Header", detail):
        return Passing("the answer is not that of this kind of object store. Check 'url'.")
    return Passing("the connection broke off, or the answer could not be read")
