"""The filter language of addins, monitors and `events --filter`: Dynamic LINQ predicates over events.

`tokens` splits the text and `parser` reads it. As it goes, `operators` and `members` check the types and build
closures over `fields`. Names are looked up only in those modules' tables, so a filter cannot reach anything else.
The parser is hand-written because every `run` loads it, and a parser library takes far longer to import.
"""

from collections.abc import Callable

from ferrybus.bus.events import Event
from ferrybus.bus.filters.fields import event_fields
from ferrybus.bus.filters.parser import parse
from ferrybus.bus.filters.tokens import FilterError

__all__ = ["Filter", "FilterError", "compile_filter", "event_fields"]

Filter = Callable[[Event], bool]


def compile_filter(text: str) -> Filter:
    """Any mistake is a FilterError here: the filter itself never raises. An empty one takes everything."""
    return parse(text).evaluate
