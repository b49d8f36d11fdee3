"""What the console asks of the view: files by a part of their name, and all that is known of one file."""

from dataclasses import dataclass

from ferrybus.foundation.clock import timestamp
from ferrybus.log_addins.transfer_view.projection import rows
from ferrybus.log_addins.transfer_view.reading import Row, Search, View
from ferrybus.log_addins.transfer_view.typed_name import TypedName

GIVEN_UP = ("abandoned", "discarded", "requeued", "rejected", "dead_lettered")
_FEW = 20_000
_STEPS_AT_EACH_END = 100
_NEXT_NAMESAKES = 200
_NAMESAKES = """SELECT later.* FROM files AS own
CROSS JOIN names ON names.name = casefold(own.name) AND names.file > own.number
CROSS JOIN files AS later ON later.number = names.file WHERE own.id = ? AND later.transfer = own.transfer"""


@dataclass(frozen=True, kw_only=True)
class FileSearch(Search):
    """Its `name` is as TypedName takes it. Its `batch` is any that tried it."""

    partner: str | None = None
    bundle: str | None = None
    replay_of: str | None = None


def find_files(view: View, search: FileSearch) -> list[Row]:
    """Newest first. It walks one index backwards, so it stops at a full page and never sorts a large result."""
    conditions: dict[str, tuple[object, ...]] = {}
    typed = TypedName(view, search.name) if search.name else None
    partner = view.spelling("partners", "name", search.partner)
    lists = {("batch_files", "batch"): search.batch, ("partners", "name"): partner}
    lists = {key: value for key, value in lists.items() if value}
    own = {
        "transfer = ?": view.spelling("files", "transfer", search.transfer),
        "state = ?": search.state,
        "bundled_in = ?": search.bundle,
        "replay_of = ?": search.replay_of,
        "found >= ?": search.since and timestamp(search.since),
        "found < ?": search.until and timestamp(search.until),
    }
    by_name, listed = False, next(iter(lists), None)
    if listed and _are_few(view, listed[0], f"{listed[1]} = ?", lists[listed]):
        way = listed
    elif any(value and _are_few(view, "files", test, value) for test, value in own.items()):
        way = None
    else:
        by_name = typed is not None and not typed.is_path
        way = None if by_name else listed
    if way:
        table, column = way
        conditions[f"lead.{column} = ?"] = (lists.pop((table, column)),)
        lead = f"{table} AS lead"
    else:
        lead = "names AS lead INDEXED BY names_by_file" if by_name else ""
    for (table, column), value in lists.items():
        conditions[f"EXISTS (SELECT 1 FROM {table} WHERE {column} = ? AND file = number)"] = (value,)
    if typed and typed.is_path:
        (source, values), (delivered, more) = typed.fits_source("files"), typed.fits_delivery("own")
        within = f"EXISTS (SELECT 1 FROM deliveries AS own WHERE own.file = number AND {delivered})"
        conditions[f"({source} OR {within})"] = values + more
    elif typed:
        test, values = typed.fits_names("lead" if by_name else "own")
        within = f"EXISTS (SELECT 1 FROM names AS own WHERE own.file = number AND {test})"
        conditions[test if by_name else within] = values
    after_page = "(found, number) < (SELECT found, number FROM files WHERE id = ?)"
    plain = own | {
        "lead.file < (SELECT number FROM files WHERE id = ?)" if lead else after_page: search.before,
    }
    conditions |= {condition: (value,) for condition, value in plain.items() if value}
    tables = f"{lead} CROSS JOIN files ON number = lead.file" if lead else "files"
    order = "GROUP BY lead.file ORDER BY lead.file DESC" if lead else "ORDER BY found DESC, number DESC"
    query = f"SELECT files.* FROM {tables} WHERE {' AND '.join(conditions) or 1} {order} LIMIT ?"
    found = rows(view.database, query, *(each for some in conditions.values() for each in some), search.limit)
    return [view.with_deliveries(file) for file in found]


def _are_few(view: View, table: str, test: str, value: object) -> bool:
    """Whether to start from those rows, and not from the names."""
    return not rows(view.database, f"SELECT 1 FROM {table} WHERE {test} LIMIT 1 OFFSET {_FEW}", value)


def find_file(view: View, file_id: str) -> Row | None:
    """With its `stream`."""
    found = rows(view.database, "SELECT * FROM files WHERE id = ?", file_id)
    return next((view.with_deliveries(file) | {"stream": file["stream"]} for file in found), None)


def find_successor(view: View, file_id: str) -> Row | None:
    """For a file that did not go: the next from its place that was not given up too, or else the last."""
    query = f"{_NAMESAKES} AND later.path = own.path AND coalesce(later.connection = own.connection, 1)"
    first = f"{query} AND later.state NOT IN {GIVEN_UP} ORDER BY names.file LIMIT 1"
    last = f"{query} ORDER BY names.file DESC LIMIT 1"
    found = rows(view.database, first, file_id) or rows(view.database, last, file_id)
    return next(map(view.with_deliveries, found), None)


def find_whole(view: View, file_id: str) -> Row | None:
    """If this was only the start of a file: the whole, which was held for a reason that names this one's id."""
    query = f"""SELECT * FROM ({_NAMESAKES} ORDER BY names.file LIMIT {_NEXT_NAMESAKES})
    WHERE EXISTS (SELECT 1 FROM steps WHERE file = number AND type = 'file.held' AND instr(message, ?))"""
    return next(map(view.with_deliveries, rows(view.database, query, file_id, file_id)), None)


def steps_of(view: View, file_id: str) -> tuple[list[Row], int]:
    """The first and the last ones, and how many lie between: a file may have failed for weeks."""
    own = "FROM steps WHERE file = (SELECT number FROM files WHERE id = ?)"
    query = f"SELECT position, time, type, level, message {own} ORDER BY position {{}} LIMIT ?"
    ends = [rows(view.database, query.format(way), file_id, _STEPS_AT_EACH_END) for way in ("ASC", "DESC")]
    steps = {step["position"]: step for end in ends for step in end}
    (total,) = rows(view.database, f"SELECT count(*) AS steps {own}", file_id)
    return [steps[position] for position in sorted(steps)], total["steps"] - len(steps)
