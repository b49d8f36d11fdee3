"""Finding a value that a setting accepts, in place of a `${...}` that has none on this machine."""

import re
from collections.abc import Iterator, Sequence
from copy import copy
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import ValidationError

from ferrybus.foundation.errors import Problem, SettingError
from ferrybus.foundation.references import UNCHECKED, StandIn, is_bare_reference
from ferrybus.foundation.settings import Settings
from ferrybus.foundation.yaml_file import Section

S = TypeVar("S", bound=Settings)
Location = tuple[int | str, ...]

# For settings that take no plain word.
_OTHER_KINDS = (
    "1",
    "true",
    "1h",
    "1MB",
    "unset@example.invalid",
    "https://unset.invalid",
    "unset.invalid:1",
    "127.0.0.1",
    "12:00",
    "UTC",
    "0 0 * * *",
    "delete",
    "/unset",
    "utf-8",
    "00000000-0000-4000-8000-000000000000",
    "SHA256:" + "A" * 43,
)


def parse_with_stand_ins(model: type[S], written: Section, folder: Path) -> S:
    """Raises ValidationError for the mistakes that do not come from a stand-in, or that none of them mends."""
    values: dict[str, Any] = written
    untried = dict[Location, list[str | None]]()
    failures: list[tuple[tuple[int, int], ValidationError]] = []  # each with how much it owes to stand-ins
    while True:
        try:
            return model.parse(values, folder)
        except ValidationError as failure:
            blamed = dict(_blamed(written, failure))
            failures.append(((sum(None in each for each in blamed.values()), len(blamed)), failure))
        untried = blamed | untried
        # A rule about several keys, such as that a schedule has a time, may miss one that was left out.
        suspects = blamed or [each for each in untried if not _stand_ins_at(values, each)]
        if not (to_change := [each for each in suspects if untried[each]]):
            raise min(failures, key=lambda each: each[0])[1]
        for location in to_change:
            values = _with(values, written, location, untried[location].pop(0))


def _blamed(written: Section, failure: ValidationError) -> Iterator[tuple[Location, list[str | None]]]:
    """Each with the values to try. To leave a key out would hide a mistake in the key, or a rule against having it."""
    for error in failure.errors(include_url=False):
        cause, location = error.get("ctx", {}).get("error"), error["loc"]
        values: list[str | None] = [None, *_OTHER_KINDS]
        if "[key]" in location or error["type"] == "extra_forbidden":
            continue
        if isinstance(cause, SettingError):
            location, values = (*location, cause.key), values[1:]
        elif error["type"] == "literal_error":
            values[1:] = re.findall("'([^']*)'", error["ctx"]["expected"])
        for each in _stand_ins_at(written, location):
            if isinstance(cause, SettingError):
                _note_doubt(written, each, cause)
            yield each, list(values)


def _note_doubt(written: Section, location: Location, cause: SettingError) -> None:
    """The rule may be broken by the text around the reference, as by a password for `http://${HOST}`."""
    text: Any = reduce(getitem, location, cast(Any, written))
    if not is_bare_reference(text.written) and (unchecked := UNCHECKED.get()) is not None:
        unchecked.append(Problem(written.where(str(location[0])), f"{cause.key}: {cause}"))


def _stand_ins_at(node: Any, location: Sequence[int | str], way: Location = ()) -> list[Location]:
    """Pydantic's location also names the branches of unions, which are passed over."""
    if isinstance(node, StandIn):
        return [way]
    for at, part in enumerate(location):
        if part in (node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()):
            return _stand_ins_at(node[part], location[at + 1 :], (*way, part))
    items = enumerate(node) if isinstance(node, list) else ()
    return [(*way, index) for index, each in items if isinstance(each, StandIn)]


def _with(node: Any, written: Any, location: Location, value: str | None) -> Any:
    """A copy, as anchors and templates share their nodes. None leaves the key out, so that its default applies."""
    changed, key = copy(node), location[0]
    if location[1:]:
        changed[key] = _with(node[key], written[key], location[1:], value)
    elif value is not None:
        changed[key] = written[key].with_value(value)
    elif isinstance(node, dict) and is_bare_reference(written[key].written):
        del changed[key]
    return changed
