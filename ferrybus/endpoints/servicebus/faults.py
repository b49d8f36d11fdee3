"""Sorting the SDK's exceptions. Only a refusal that the broker spelt out counts as one."""

import re

from azure.core.exceptions import ClientAuthenticationError
from azure.servicebus import exceptions as sdk

from ferrybus.endpoints.entra import token_fault
from ferrybus.endpoints.errors import Denied, EndpointError, LoginFailed, Missing, Passing, Unreachable
from ferrybus.foundation.errors import describe
from ferrybus.foundation.text import printable


class NoAnswer(Exception):
    """Our own time-out, as against one that the broker reports."""


class NoSessionFree(Exception):
    pass


_ADVICE = {
    "amqp:not-found": "Check 'queue', or 'topic' and 'subscription'.",
    "com.microsoft:entity-disabled": "Enable the entity.",
    "amqp:resource-limit-exceeded": "The entity or the namespace is full. Make room in it.",
    "amqp:link:message-size-exceeded": "Send smaller files, or raise the entity's limit and 'max_message_size'.",
    "amqp:not-allowed": "An entity with sessions needs 'sessions' to be read and 'session_id' to be sent to.",
    "com.microsoft:argument-error": "Check the file's name and headers.",
    "com.microsoft:argument-out-of-range": "Check the file's name and headers.",
}


def is_brokers_timeout(error: Exception) -> bool:
    return "com.microsoft:timeout" in (_condition(error), _condition(error.__cause__))


def _condition(error: BaseException | None) -> str:
    condition = getattr(error, "_condition", None)  # the SDK has a class for only some, and no public field
    value = getattr(condition, "value", condition)
    return value.decode() if isinstance(value, bytes) else str(value)


def sort_fault(error: Exception) -> EndpointError:
    if isinstance(error, EndpointError):
        return error
    if isinstance(error, NoAnswer):
        return Passing(f"{error}. Check the network, or raise 'timeout'.")
    cause = getattr(error, "inner_exception", None) or error
    said, condition = _words(error), _condition(error)
    if isinstance(error, sdk.MessageLockLostError | sdk.SessionLockLostError):
        return lock_lost()
    if isinstance(cause, ClientAuthenticationError):
        fault = token_fault(cause)
        # A token is also renewed in the middle of a request, whose outcome is then open.
        return fault if isinstance(fault, LoginFailed) else Passing(str(fault))
    if isinstance(error, sdk.ServiceBusAuthenticationError) and not _is_server_trouble(cause):
        return LoginFailed(
            f"the broker refused the login: {_words(cause)}. Check 'connection_string' or 'credential', and"
            " that the queue or topic exists."
        )
    if isinstance(error, sdk.ServiceBusAuthorizationError):
        return Denied(f"{said}. Give the key or the identity the Send right to send, or Listen to read.")
    if isinstance(error, sdk.ServiceBusServerBusyError):
        return Unreachable(f"the broker is throttling requests: {said}.")
    if condition in _ADVICE:
        return EndpointError(f"the broker refused: {said}. {_ADVICE[condition]}")
    return Passing(f"{said}.")


def lock_lost() -> Missing:
    return Missing(
        "the lock was lost. If that repeats, raise the entity's lock duration, and check the clock."
    )


def _is_server_trouble(error: BaseException) -> bool:
    status = getattr(error, "status_code", None)
    return isinstance(status, int) and status >= 500


def _words(error: BaseException) -> str:
    text = getattr(error, "message", None) or describe(error)
    unsigned = re.sub(r"sig=[^&\s]+|\beyJ[\w.-]+", "********", str(text))  # an answer may quote our token
    return printable(" ".join(unsigned.split())[:600]).rstrip(".")
