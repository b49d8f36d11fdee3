"""What has arrived, as another program would see it."""

import sqlite3
import time
from contextlib import closing

from ferrybus.bus import wire
from ferrybus.bus.sqlite.file import LOG_FILE
from ferrybus.bus.sqlite.rows import from_row


def sql(state, statement):
    with closing(sqlite3.connect(state / LOG_FILE, isolation_level=None, timeout=30)) as database:
        return database.execute(statement).fetchall()


def logged(state, type="log.message"):
    return [
        from_row(row) for row in sql(state, f"SELECT * FROM events WHERE type = '{type}' ORDER BY position")
    ]


def at_broker(broker, entity="events"):
    return [event for each in broker.messages(entity) for event in wire.decode_trusted(each.body)]


def address(broker, entity="events", **login):
    return f"{broker.connection_string(**login)};EntityPath={entity}"


def messages(events):
    return [event.message for event in events]


def numbers_by_source(events):
    found = {}
    for event in events:
        found.setdefault(event.source, []).append(int(event.message))
    return found


def refuse_writes(state):
    sql(
        state,
        "CREATE TRIGGER full BEFORE INSERT ON events BEGIN SELECT raise(ABORT, 'the disk is full'); END",
    )


def allow_writes(state):
    sql(state, "DROP TRIGGER full")


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def output_of(child):
    out, err = child.communicate()
    assert (child.returncode, err) == (0, "")
    return out
