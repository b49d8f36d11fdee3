"""The table of values. A row's `delivery` is a planned one's key, or `:ROUTE` for a route's steps, or else empty."""

import sqlite3
import unicodedata

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event
from ferrybus.foundation.text import printable

_SHOWN_OF_A_NAME = 50  # a file that is split can have thousands


def folded(text: str) -> str:
    return printable(unicodedata.normalize("NFC", text)).casefold()


def note_values(view: sqlite3.Connection, number: int | None, event: Event) -> None:
    if event.type in (FileEvent.PLANNED, FileEvent.PREPARED):
        replaced = (
            f"?*:{event.data['route']}" if "route" in event.data else "[0-9]*"
        )  # no name can hold a wildcard
        view.execute("DELETE FROM file_values WHERE file = ? AND delivery GLOB ?", (number, replaced))
        found = {key: each.get("values", {}) for key, each in event.data["plan"].items()}
    elif event.type == "step.completed":
        found = {f":{event.data['route']}" if "route" in event.data else "": event.data.get("values", {})}
    else:
        return
    view.executemany(
        "INSERT OR IGNORE INTO file_values VALUES (?, ?, ?, ?, ?, ?)",
        [
            (number, key, name, printable(text), folded(text), event.position)
            for key, values in found.items()
            for name, text in values.items()
        ],
    )


def values_of(view: sqlite3.Connection, number: int) -> dict[str, list[str]]:
    query = f"""SELECT name, text FROM (
        SELECT name, text, row_number() OVER (PARTITION BY name ORDER BY min(position)) AS place
        FROM file_values WHERE file = ? GROUP BY name, text
    ) WHERE place <= {_SHOWN_OF_A_NAME} ORDER BY name, place"""
    values: dict[str, list[str]] = {}
    for name, text in view.execute(query, (number,)):
        values.setdefault(name, []).append(text)
    return values
