"""The view's file. Times are ISO 8601 in UTC, and names are spelt as they are shown."""

import sqlite3

from ferrybus.bus.sqlite.format import format_of, transaction

VIEW_FILE = "view.sqlite"
FORMAT = 4  # raise it when the tables or their meaning change: a view without an upgrade is then rebuilt

STATES = {
    "connections": ("working", "failing"),
    "batches": ("running", "succeeded", "empty", "failed", "interrupted"),
    "files": (
        *("pending", "delivered", "skipped", "failed", "in_doubt", "held", "blocked"),
        *("awaiting_reply", "accepted", "refused", "overdue", "unclear", "unmatched"),
        *(
            "discarded",
            "partial",
            "abandoned",
            "dead_lettered",
            "baseline",
            "rejected",
            "requeued",
            "unknown",
            "awaiting_approval",
            "declined",
        ),
    ),
    "deliveries": (
        *("pending", "delivered", "skipped", "failed", "in_doubt", "held", "blocked"),
        *(
            "discarded",
            "abandoned",
            "dead_lettered",
            "rejected",
            "requeued",
            "unknown",
            "awaiting_approval",
            "declined",
        ),
    ),
}
OPEN_STATES = ("pending", "failed", "in_doubt", "held", "blocked", "awaiting_approval")

_SCHEMA = """
CREATE TABLE progress (log_id TEXT NOT NULL, position INTEGER NOT NULL);

CREATE TABLE connections (
    name TEXT PRIMARY KEY, type TEXT, address TEXT, state TEXT,
    picked_up INTEGER DEFAULT 0, delivered INTEGER DEFAULT 0, bytes_delivered INTEGER DEFAULT 0,
    failures INTEGER DEFAULT 0, last_success TEXT, last_failure TEXT, last_error TEXT
);

CREATE TABLE batches (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, transfer TEXT, state TEXT, started TEXT, finished TEXT,
    delivered INTEGER DEFAULT 0, bytes INTEGER DEFAULT 0, skipped INTEGER DEFAULT 0, failed INTEGER DEFAULT 0,
    in_doubt INTEGER DEFAULT 0, held INTEGER DEFAULT 0, waiting INTEGER DEFAULT 0, error TEXT
);
CREATE INDEX batches_by_time ON batches (started);
CREATE INDEX batches_by_transfer ON batches (transfer, started);
CREATE INDEX batches_by_state ON batches (state, started);

CREATE TABLE files (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, transfer TEXT, batch TEXT, name TEXT, connection TEXT,
    path TEXT, size INTEGER, sha256 TEXT, state TEXT, error TEXT, failures INTEGER, source TEXT,
    found TEXT, updated TEXT, replay_of TEXT, verdict TEXT
);
CREATE INDEX files_by_time ON files (found);
CREATE INDEX files_by_transfer ON files (transfer, found);
CREATE INDEX files_by_state ON files (state, found);
CREATE INDEX files_by_batch ON files (batch, found);

CREATE TABLE deliveries (
    file INTEGER, key TEXT, state TEXT, name TEXT, connection TEXT, path TEXT, size INTEGER, sha256 TEXT,
    inferred INTEGER, delivered TEXT, PRIMARY KEY (file, key)
) WITHOUT ROWID;

CREATE TABLE names (name TEXT, file INTEGER, PRIMARY KEY (name, file)) WITHOUT ROWID;
CREATE TABLE hashes (sha256 TEXT, file INTEGER, PRIMARY KEY (sha256, file)) WITHOUT ROWID;
PRAGMA user_version = 2
"""

# A view remembers more than the log does, so a rebuild would lose history.
_FROM_2_TO_3 = """
ALTER TABLE files ADD COLUMN stream TEXT;
ALTER TABLE files ADD COLUMN bundle TEXT;
ALTER TABLE files ADD COLUMN bundled_in TEXT;
CREATE INDEX files_by_bundle ON files (bundled_in) WHERE bundled_in IS NOT NULL;
CREATE INDEX files_by_original ON files (replay_of) WHERE replay_of IS NOT NULL;
CREATE INDEX names_by_file ON names (file);

CREATE TABLE partners (name TEXT, file INTEGER, PRIMARY KEY (name, file)) WITHOUT ROWID;
INSERT OR IGNORE INTO partners SELECT connection, number FROM files UNION SELECT connection, file FROM deliveries;

CREATE TABLE batch_files (batch TEXT, file INTEGER, PRIMARY KEY (batch, file)) WITHOUT ROWID;
INSERT OR IGNORE INTO batch_files SELECT batch, number FROM files;

CREATE TABLE steps (
    file INTEGER, position INTEGER, time TEXT, type TEXT, level TEXT, message TEXT, PRIMARY KEY (file, position)
) WITHOUT ROWID;
PRAGMA user_version = 3
"""

# What `delivery_list` holds of a file. One that has not come as far as a delivery stands for the one that it is due.
# A file in an archive or a set has none of its own.
LIST_DELIVERIES = """
INSERT INTO delivery_list SELECT
    coalesce(delivered, updated), number, coalesce(key, ''), transfer,
    coalesce(
        deliveries.connection, CASE WHEN instr(key, ':') THEN substr(key, instr(key, ':') + 1) ELSE destination END
    ),
    CASE
        WHEN deliveries.state IN ('delivered', 'skipped', 'discarded') THEN deliveries.state
        WHEN files.state IN ('refused', 'overdue', 'unclear', 'unmatched') THEN 'pending'
        WHEN files.state NOT IN ('in_doubt', 'blocked') THEN files.state
        WHEN deliveries.state IN ('in_doubt', 'blocked') THEN deliveries.state
        ELSE 'pending'
    END,
    deliveries.size, deliveries.route
FROM files LEFT JOIN deliveries ON file = number
WHERE bundled_in IS NULL AND coalesce(key, destination) IS NOT NULL"""

_FROM_3_TO_4 = f"""
ALTER TABLE files ADD COLUMN destination TEXT;
ALTER TABLE files ADD COLUMN moved_to TEXT;
ALTER TABLE files ADD COLUMN absence TEXT;
ALTER TABLE deliveries ADD COLUMN route TEXT;
ALTER TABLE deliveries ADD COLUMN reply TEXT;
ALTER TABLE deliveries ADD COLUMN reply_reason TEXT;
ALTER TABLE files ADD COLUMN unmatched TEXT;
UPDATE files SET state = 'requeued', verdict = 'requeued', source = NULL
WHERE state IN ('discarded', 'baseline') AND EXISTS (
    SELECT 1 FROM steps WHERE file = number AND type = 'file.forgotten' AND message LIKE '% sent as a new file%'
);
INSERT OR IGNORE INTO steps SELECT original.number, position, time, type, level, message
FROM files AS replay CROSS JOIN steps ON file = replay.number JOIN files AS original ON original.id = replay.replay_of
WHERE replay.replay_of IS NOT NULL AND type = 'file.replayed';

CREATE TABLE delivery_list (
    time TEXT, file INTEGER, key TEXT, transfer TEXT, partner TEXT, state TEXT, size INTEGER, route TEXT,
    PRIMARY KEY (time, file, key)
) WITHOUT ROWID;
{LIST_DELIVERIES};
CREATE INDEX delivery_list_by_file ON delivery_list (file, key);

CREATE TABLE file_values (
    file INTEGER, delivery TEXT, name TEXT, text TEXT, folded TEXT, position INTEGER,
    PRIMARY KEY (file, delivery, name, text)
) WITHOUT ROWID;
CREATE INDEX file_values_by_text ON file_values (folded);

CREATE TABLE connection_uses (
    name TEXT, transfer TEXT, state TEXT, last_contact TEXT,
    picked_up INTEGER DEFAULT 0, delivered INTEGER DEFAULT 0, bytes_delivered INTEGER DEFAULT 0,
    failures INTEGER DEFAULT 0, last_success TEXT, last_failure TEXT, last_error TEXT, PRIMARY KEY (name, transfer)
) WITHOUT ROWID;
INSERT INTO connection_uses (name, transfer, state, last_contact, picked_up, delivered, bytes_delivered, last_success)
SELECT name, transfer, 'working', max(time), sum(picked_up), sum(1 - picked_up), sum(size), max(time) FROM (
    SELECT connection AS name, transfer, found AS time, 1 AS picked_up, 0 AS size FROM files
    WHERE replay_of IS NULL AND bundle IS NULL
    UNION ALL SELECT partner, transfer, time, 0, coalesce(size, 0) FROM delivery_list WHERE state = 'delivered'
) WHERE name IS NOT NULL AND transfer IS NOT NULL GROUP BY name, transfer;

CREATE TABLE uploads (
    path TEXT, position INTEGER, time TEXT, type TEXT, level TEXT, message TEXT, PRIMARY KEY (path, position)
) WITHOUT ROWID;
PRAGMA user_version = 4
"""
_UPGRADES = {2: _FROM_2_TO_3, 3: _FROM_3_TO_4}


def state_named(typed: str) -> str:
    """People write `In doubt` or `dead-lettered`, and pages say `set aside`."""
    return typed.lower().replace("-", "_").replace(" ", "_").replace("set_aside", "discarded")


def prepare(view: sqlite3.Connection, log_id: str) -> bool:
    """Give an empty file its tables. False if it holds something else than this log's view."""
    with transaction(view):
        if view.execute("SELECT 1 FROM sqlite_master").fetchone() is None:
            for statement in _SCHEMA.split(";"):
                view.execute(statement)
            view.execute("INSERT INTO progress VALUES (?, 0)", (log_id,))
        while upgrade := _UPGRADES.get(format_of(view)):
            for statement in upgrade.split(";"):
                view.execute(statement)
        return is_view_of(view, log_id)


def is_view_of(view: sqlite3.Connection, log_id: str) -> bool:
    if format_of(view) not in (*_UPGRADES, FORMAT):  # a reader cannot upgrade it
        return False
    return view.execute("SELECT 1 FROM progress WHERE log_id = ?", (log_id,)).fetchone() is not None


def position(view: sqlite3.Connection) -> int:
    """Of the last event in the view."""
    return int(view.execute("SELECT position FROM progress").fetchone()[0])


def how_to_rebuild(addin: str) -> str:
    return f"Rebuild it: ferrybus addin replay {addin}"
