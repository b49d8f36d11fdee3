"""What went to whom, and when: the list of deliveries, and its sums."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, pairwise

from ferrybus.foundation.clock import timestamp
from ferrybus.log_addins.transfer_view.projection import rows
from ferrybus.log_addins.transfer_view.reading import Row, Search, View, among
from ferrybus.log_addins.transfer_view.typed_name import Condition, TypedName


@dataclass(frozen=True, kw_only=True)
class DeliverySearch(Search):
    """Its `name` is as TypedName takes it, and its `before` is a row's `cursor`."""

    partner: str | None = None
    partner_aliases: Sequence[str] = ()
    route: str | None = None


def find_deliveries(view: View, search: DeliverySearch) -> list[Row]:
    """Newest first."""
    conditions = _filters(view, search)
    if search.since:
        conditions.append(("time >= ?", (timestamp(search.since),)))
    if search.until:
        conditions.append(("time < ?", (timestamp(search.until),)))
    if search.before:
        time, _, rest = search.before.partition("~")
        file, _, key = rest.partition("~")
        conditions.append(("(time, file, key) < (?, CAST(? AS INTEGER), ?)", (time, file, key)))
    where, values = _all(conditions)
    newest = "ORDER BY time DESC, file DESC, key DESC"
    query = f"""SELECT
        time || '~' || file || '~' || key AS cursor, time, partner, page.state, page.size, page.transfer, page.route,
        coalesce(deliveries.name, files.name) AS name, deliveries.path, deliveries.sha256,
        coalesce(inferred, 0) AS inferred, replay_of,
        id AS file_id, files.connection AS source, files.name AS source_name, files.path AS source_path
    FROM (SELECT * FROM delivery_list WHERE {where} {newest} LIMIT ?) AS page
    CROSS JOIN files ON number = page.file LEFT JOIN deliveries USING (file, key) {newest}"""
    return rows(view.database, query, *values, search.limit)


def extent(view: View) -> list[datetime]:
    """The times of the oldest and the newest delivery, or nothing."""
    query = "SELECT (SELECT min(time) FROM delivery_list), (SELECT max(time) FROM delivery_list)"
    return [datetime.fromisoformat(each) for each in view.database.execute(query).fetchone() if each]


def sum_deliveries(view: View, search: DeliverySearch, edges: Sequence[datetime]) -> list[Row]:
    """`deliveries` and `bytes` by `period` and `state`. Period N lies between edge N and the next."""
    where, values = _all(_filters(view, search))
    periods = [(number, *ends) for number, ends in enumerate(pairwise(map(timestamp, edges)))]
    query = f"""WITH periods (period, start, stop) AS (VALUES {", ".join(["(?, ?, ?)"] * len(periods))})
    SELECT period, state, count(*) AS deliveries, coalesce(sum(size), 0) AS bytes
    FROM periods CROSS JOIN delivery_list ON time >= start AND time < stop WHERE {where} GROUP BY period, state"""
    return rows(view.database, query, *chain(*periods), *values)


def _filters(view: View, search: DeliverySearch) -> list[Condition]:
    """All but those on time."""
    equal = {
        "transfer": view.names("files", "transfer", search.transfer, search.transfer_aliases),
        "partner": view.names("partners", "name", search.partner, search.partner_aliases),
        "route": view.names("delivery_list", "route", search.route, ()),
        "state": (search.state,) if search.state else (),
    }
    conditions: list[Condition] = [(among(column, some), some) for column, some in equal.items() if some]
    return conditions + ([_named(TypedName(view, search.name))] if search.name else [])


def _named(typed: TypedName) -> Condition:
    """By its own name, by its source's, by that of a file in it, or by a value."""
    by_value, of_value = typed.deliveries_by_value()
    if typed.is_value:
        return f"(file, key) IN (SELECT * FROM ({by_value}))", of_value
    (source, values), (delivered, more) = typed.fits_source("own"), typed.fits_delivery("sent")
    conditions = [(f"({source} OR {delivered})", values + more)]
    if not typed.is_path:  # it is far quicker to read only the names
        test, values = typed.fits_names("names")
        conditions.append((f"own.number IN (SELECT file FROM names WHERE {test})", values))
    where, values = _all(conditions)
    named = f"""SELECT coalesce(bundle.number, own.number), coalesce(sent.key, '') FROM files AS own
    LEFT JOIN deliveries AS sent ON sent.file = own.number LEFT JOIN files AS bundle ON bundle.id = own.bundled_in
    WHERE {where}"""
    return f"(+file, +key) IN ({by_value} UNION {named})", of_value + values


def _all(conditions: Sequence[Condition]) -> Condition:
    tests = " AND ".join(test for test, _ in conditions)
    return tests or "1", tuple(each for _, values in conditions for each in values)
