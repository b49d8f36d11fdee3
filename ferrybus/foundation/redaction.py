"""Errors from users' plug-ins, which may quote a secret without meaning to."""

from contextlib import suppress

from ferrybus.foundation.errors import FerrybusError, describe
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Settings
from ferrybus.foundation.validation import find_values

_LONGEST = 2000
_SHORTEST_SECRET = 4  # starring out a shorter one would only garble the message


def explain(error: BaseException, settings: Settings) -> str:
    return redact(describe(error), settings)[:_LONGEST]


def redact(text: str, settings: Settings) -> str:
    for _, secret in find_values(Secret, settings):
        with suppress(FerrybusError):
            if len(value := secret.reveal()) >= _SHORTEST_SECRET:
                text = text.replace(value, repr(secret))
    return text
