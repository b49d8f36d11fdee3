"""Finding a value that a setting accepts, in place of a `${...}` that has none on this machine."""

from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.references import StandIn, is_bare_reference
from ferrybus.foundation.settings import Settings

S = TypeVar("S", bound=Settings)
Location = tuple[int | str, ...]

# For settings that take no plain word. None leaves the key out, so that its default applies.
_OTHER_KINDS = (
    None,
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
    "utf-8",
    "00000000-0000-4000-8000-000000000000",
    "SHA256:" + "A" * 43,
)


def parse_with_stand_ins(model: type[S], written: dict[str, Any], folder: Path) -> S:
    """Raises ValidationError for the mistakes that do not come from a stand-in, or that none of them mends."""
    tried: dict[Location, int] = {}
    given_up: set[Location] = set()
    while True:
        values = written
        for location, number in tried.items():
            values = values if location in given_up else _with(values, location, _OTHER_KINDS[number])
        try:
            return model.parse(values, folder)
        except ValidationError as failure:
            blamed = set[Location]()
            for error in failure.errors(include_url=False):
                cause = error.get("ctx", {}).get("error")
                key = (cause.key,) if isinstance(cause, SettingError) else ()
                blamed.update(_stand_ins_at(written, (*error["loc"], *key)))
            if not (blamed := blamed - given_up):
                raise
            for location in blamed:
                tried[location] = tried.get(location, -1) + 1
                if tried[location] == len(_OTHER_KINDS):
                    given_up.add(location)


def _stand_ins_at(node: Any, location: Sequence[int | str], way: Location = ()) -> list[Location]:
    """Pydantic's location also names the branches of unions, which are passed over."""
    if isinstance(node, StandIn):
        return [way]
    for at, part in enumerate(location):
        if part in (node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()):
            return _stand_ins_at(node[part], location[at + 1 :], (*way, part))
    items = enumerate(node) if isinstance(node, list) else ()
    return [(*way, index) for index, each in items if isinstance(each, StandIn)]


def _with(node: Any, location: Location, value: str | None) -> Any:
    """A copy, as anchors and templates share their nodes."""
    changed, key = copy(node), location[0]
    if location[1:]:
        changed[key] = _with(node[key], location[1:], value)
    elif value is not None:
        changed[key] = node[key].with_value(value)
    elif isinstance(node, dict) and is_bare_reference(node[key].written):
        del changed[key]
    return changed
