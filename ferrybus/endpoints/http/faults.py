"""What the faults of a connection mean. Their own text can hold a signed URL, so it is left out."""

import os
import re
import ssl

from ferrybus.endpoints.errors import EndpointError, LoginFailed, Passing, Unreachable

_TOO_SLOW = "no answer came in time. If the service is only slow, raise 'timeout'."
_BROKE_OFF = "the connection broke off, or the answer could not be read"


def broke_off(error: Exception, kind: type[Passing] = Passing) -> Passing:
    return kind(_TOO_SLOW if isinstance(error, TimeoutError) else _BROKE_OFF)


def refused_certificate(error: Exception | None) -> LoginFailed | None:
    """Under TLS 1.3 this alert comes only after we have sent a request, which the server has not read."""
    reason = getattr(error, "reason", None) if isinstance(error, ssl.SSLError) else None
    if alert := re.search(r"ALERT_(\w*CERTIFICATE\w*|UNKNOWN_CA)", reason or ""):
        why = alert[1].lower().replace("_", " ")
        return LoginFailed(f"the server wants another client certificate ({why}). Check 'client_cert'.")
    return None


def not_connected(error: Exception) -> EndpointError:
    if refusal := refused_certificate(error):
        return refusal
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
