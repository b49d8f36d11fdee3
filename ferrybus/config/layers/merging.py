"""The one rule of templates and environments: mappings are merged, lists and values replaced, and `null` removes."""

from dataclasses import dataclass, field

from ferrybus.foundation.errors import Position
from ferrybus.foundation.yaml_file import NULL, Section


@dataclass
class Overlay:
    """One environment, from all files."""

    name: str
    top: Section  # what only the main file may have
    items: dict[str, Section] = field(default_factory=dict)  # by kind
    shares: dict[str, Position] = field(default_factory=dict)


def merged(lower: Section, upper: Section) -> Section:
    """Each value keeps the line where it was written. Neither side is changed.

    A `null` with nothing to remove stays, to be reported: it is most likely a misspelt key.
    """
    result = upper.over(lower)
    for key, value in upper.items():
        below = lower.get(key, NULL)
        if value is NULL and below is not NULL:
            del result[key], result.positions[key]
        elif isinstance(value, Section) and isinstance(below, Section):
            result[key] = merged(below, value)
    return result
