"""Starting the audit trail of a log from before format 2, which the cursor `audit` keeps from being cleaned."""

import json
from collections.abc import Iterator
from itertools import islice

from ferrybus.bus.events import Event
from ferrybus.bus.postgres import rows
from ferrybus.bus.postgres.link import DatabaseLink
from ferrybus.bus.store import PAGE
from ferrybus.bus.trail.earlier import entries_for_earlier


def start_trail(link: DatabaseLink) -> None:
    """It can be cut off and repeated, and several can do it at once."""
    ((last,),) = link.run("read", "SELECT max(earlier_events) FROM ferrybus.trail_head")
    if last is None:
        return
    entries = entries_for_earlier(_events(link, last))
    while some := list(islice(entries, PAGE)):
        link.run("write to", "SELECT ferrybus.start_trail(%s)", [json.dumps(some)])
    link.run("write to", "SELECT ferrybus.start_trail(NULL)")


def _events(link: DatabaseLink, last: int) -> Iterator[Event]:
    query = f"""SELECT {rows.COLUMNS} FROM ferrybus.events WHERE position > %s AND position <= %s
        ORDER BY position LIMIT {PAGE}"""
    position = 0
    while page := link.run("read", query, [position, last]):
        yield from map(rows.from_row, page)
        position = page[-1][0]
