"""What the console asks of the view: files by a part of their name, and all that is known of one file."""

from collections.abc import Sequence
from dataclasses import dataclass

from ferrybus.foundation.clock import timestamp
from ferrybus.log_addins.transfer_view.projection import rows
from ferrybus.log_addins.transfer_view.reading import Row, Search, View, among
from ferrybus.log_addins.transfer_view.typed_name import Condition, TypedName

GIVEN_UP = ("abandoned", "discarded", "requeued", "rejected", "dead_lettered")
_FEW = 20_000
_STEPS_AT_EACH_END = 100
_NEXT_NAMESAKES = 200
# The streams show that two files are of one transfer, even if that was renamed between them.
_NAMESAKES = """SELECT later.* FROM files AS own
CROSS JOIN names ON names.name = casefold(own.name) AND names.file > own.number
CROSS JOIN files AS later ON later.number = names.file
WHERE own.id = ? AND (later.transfer = own.transfer OR replace(later.stream, later.id, own.id) = own.stream)"""


@dataclass(frozen=True, kw_only=True)
class FileSearch(Search):
    """Its `name` is as TypedName takes it. Its `batch` is any that tried it."""

    partner: str | None = None
    partner_aliases: Sequence[str] = ()
    bundle: str | None = None
    replay_of: str | None = None


def find_files(view: View, search: FileSearch) -> list[Row]:
    """Newest first. It walks one index backwards, so it stops at a full page and never sorts a large result."""
    conditions: dict[str, tuple[object, ...]] = {}
    typed = TypedName(view, search.name) if search.name else None
    partners = view.names("partners", "name", search.partner, search.partner_aliases)
    transfers = view.names("files", "transfer", search.transfer, search.transfer_aliases)
    lists = {
        ("batch_files", "batch"): (search.batch,) if search.batch else (),
        ("partners", "name"): partners,
    }
    lists = {key: some for key, some in lists.items() if some}
    has_few = _are_few(view, "files", "1", ())  # as a team's view may have, in a large file
    single = {
        "+state = ?" if has_few else "state = ?": search.state,
        "bundled_in = ?": search.bundle,
        "replay_of = ?": search.replay_of,
        "found >= ?": search.since and timestamp(search.since),
        "found < ?": search.until and timestamp(search.until),
    }
    own = {among("transfer", transfers): transfers} if transfers else {}
    own |= {test: (value,) for test, value in single.items() if value}
    by_name, listed = False, next(iter(lists), None)
    if typed and typed.is_value:
        way = None
    elif listed and _are_few(view, f"main.{listed[0]}", among(listed[1], lists[listed]), lists[listed]):
        way = listed
    elif has_few or any(_are_few(view, "main.files", test, some) for test, some in own.items()):
        way = None
    else:
        by_name = typed is not None and not typed.is_path
        way = None if by_name else listed
    if way:
        table, column = way
        wanted = lists.pop(way)
        conditions[among(f"lead.{column}", wanted)] = wanted
        lead = f"{table} AS lead"
    else:
        lead = "main.names AS lead INDEXED BY names_by_file" if by_name else ""
    for (table, column), some in lists.items():
        conditions[f"EXISTS (SELECT 1 FROM {table} WHERE {among(column, some)} AND file = number)"] = some
    if typed:
        test, values = _fits(typed, by_name=by_name)
        conditions[test] = values
    conditions |= own
    if search.before:
        key, of_last = ("lead.file", "number") if lead else ("(found, number)", "found, number")
        conditions[f"{key} < (SELECT {of_last} FROM files WHERE id = ?)"] = (search.before,)
    tables = f"{lead} CROSS JOIN files ON number = lead.file" if lead else "files"
    order = "GROUP BY lead.file ORDER BY lead.file DESC" if lead else "ORDER BY found DESC, number DESC"
    query = f"SELECT files.* FROM {tables} WHERE {' AND '.join(conditions) or 1} {order} LIMIT ?"
    found = rows(view.database, query, *(each for some in conditions.values() for each in some), search.limit)
    return [view.with_deliveries(file) for file in found]


def _fits(typed: TypedName, *, by_name: bool) -> Condition:
    if typed.is_value:
        return typed.fits_value("number")
    if typed.is_path:
        (source, values), (delivered, more) = typed.fits_source("files"), typed.fits_delivery("own")
        test = f"{source} OR EXISTS (SELECT 1 FROM deliveries AS own WHERE own.file = number AND {delivered})"
        values += more
    else:
        test, values = typed.fits_names("lead" if by_name else "own")
        test = test if by_name else f"EXISTS (SELECT 1 FROM names AS own WHERE own.file = number AND {test})"
    by_value, more = typed.fits_value("+lead.file" if by_name else "+number")
    return f"({test} OR {by_value})", values + more


def _are_few(view: View, table: str, test: str, values: Sequence[str]) -> bool:
    """Whether to start from those rows, and not from the names."""
    return not rows(view.database, f"SELECT 1 FROM {table} WHERE {test} LIMIT 1 OFFSET {_FEW}", *values)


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
