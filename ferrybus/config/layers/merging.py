"""The one rule of templates and environments: mappings are merged, lists and values replaced, and `null` removes."""

from collections.abc import Container
from dataclasses import dataclass, field

from ferrybus.foundation.errors import Position, Problem
from ferrybus.foundation.yaml_file import NULL, Section


@dataclass
class Overlay:
    """One environment, from all files."""

    name: str
    top: Section  # what only the main file may have
    items: dict[str, Section] = field(default_factory=dict)  # by kind
    shares: dict[str, Position] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)  # of its own, if they do not stop the chosen one


def merged(lower: Section, upper: Section, elsewhere: Container[str] = ()) -> Section:
    """Each value keeps the line where it was written. Neither side is changed.

    A `null` with nothing to remove stays, to be reported: it is most likely a misspelt key. That does not hold
    for the keys that it may remove `elsewhere`, in another environment.
    """
    result = upper.over(lower)
    for key, value in upper.items():
        below = lower.get(key, NULL)
        if value is NULL and (below is not NULL or key in elsewhere):
            del result[key], result.positions[key]
        elif isinstance(value, Section) and isinstance(below, Section):
            result[key] = merged(below, value, elsewhere)
    return result
