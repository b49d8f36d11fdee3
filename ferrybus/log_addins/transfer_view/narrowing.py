"""A view that holds only some transfers. Each table is hidden behind a temporary SQL view of the same name."""

from collections.abc import Mapping

from ferrybus.log_addins.transfer_view.reading import View

_TIMES = {"files": "found", "batches": "started", "delivery_list": "time"}  # the tables that name a transfer
_OF_FILES = ("deliveries", "names", "hashes", "partners", "batch_files", "steps", "file_values")
_CONNECTIONS = """SELECT name, type, address,
    (SELECT state FROM connection_uses WHERE name = system.name ORDER BY last_contact DESC) AS state,
    sum(own.picked_up) AS picked_up, sum(own.delivered) AS delivered, sum(own.bytes_delivered) AS bytes_delivered,
    sum(own.failures) AS failures, max(own.last_success) AS last_success, max(own.last_failure) AS last_failure,
    (
        SELECT last_error FROM connection_uses WHERE name = system.name AND {failure_is_shown}
        ORDER BY last_failure DESC
    ) AS last_error
FROM connection_uses AS own JOIN main.connections AS system USING (name) GROUP BY name"""


def narrow(view: View, transfers: Mapping[str, str]) -> View:
    """`transfers` has names, each with the time from which its rows count. A table that is not known here is empty."""
    database = view.database
    database.execute("CREATE TEMP TABLE shown (known_as TEXT PRIMARY KEY, since TEXT) WITHOUT ROWID")
    database.executemany("INSERT INTO shown VALUES (?, ?)", transfers.items())

    def is_shown(time: str) -> str:
        is_later = f" AND {time} >= (SELECT since FROM shown WHERE known_as = transfer)"
        return "transfer IN (SELECT known_as FROM shown)" + is_later * any(transfers.values())

    tests = {table: is_shown(time) for table, time in (_TIMES | {"connection_uses": "last_contact"}).items()}
    tests |= dict.fromkeys(_OF_FILES, "EXISTS (SELECT 1 FROM files WHERE number = file)") | {"progress": "1"}
    tables = "SELECT name FROM main.sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
    queries = {
        table: f"SELECT * FROM main.{table} WHERE {tests.get(table, '0')}"
        for (table,) in database.execute(tables)
    }
    queries["connections"] = _CONNECTIONS.format(failure_is_shown=is_shown("last_failure"))
    for table, query in queries.items():
        database.execute(f"CREATE TEMP VIEW {table} AS {query}")
    return view
