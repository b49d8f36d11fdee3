"""Values: texts that are taken from a file and travel with it, such as an order's number."""

import re
from collections.abc import Mapping, Sequence

from ferrybus.foundation.names import UnsafeName

VALUE_NAME = re.compile(r"[^\W\d][\w-]{0,39}")
# What some system takes for a folder or refuses in a name, and the dots that would hide a file or lead upwards.
_UNFIT_FOR_A_NAME = re.compile(r'[\0-\x1f/\\:*?"<>|]|\A\.|\.\Z')


class MissingValue(UnsafeName):
    pass


class _StandIns(dict[str, str]):
    def __init__(self, layout: str) -> None:
        self._layout = layout

    def __missing__(self, name: str) -> str:
        return self._layout.format(name)


PLACEHOLDERS: Mapping[str, str] = _StandIns("{{{}}}")
"""For showing or comparing names before any file has been read: %Value:order% gives {order}."""
NEVER_EXTRACTED: Mapping[str, str] = _StandIns("unknown")
"""For the archive of a file that is given up before its steps."""


def check_value_name(name: str) -> str:
    if not VALUE_NAME.fullmatch(name):
        raise ValueError(
            "name a value with up to 40 letters, digits, dashes and underscores, such as order_id."
        )
    return name


def named_value(typed: str) -> tuple[str, str] | None:
    """The name and the text of a search such as `order=17`."""
    name, _, text = (each.strip() for each in typed.partition("="))
    return (name, text) if text and VALUE_NAME.fullmatch(name) else None


def value_of(values: Mapping[str, str], name: str) -> str:
    try:
        return values[name]
    except KeyError:
        raise MissingValue(
            f"%Value:{name}% has no value for this file. Check how '{name}' is extracted, or give it a 'default'."
        ) from None


def as_part_of_a_name(value: str) -> str:
    return _UNFIT_FOR_A_NAME.sub("_", value)


def shared_by(all_values: Sequence[Mapping[str, str]]) -> dict[str, str]:
    first, *rest = all_values
    return {name: text for name, text in first.items() if all(each.get(name) == text for each in rest)}
