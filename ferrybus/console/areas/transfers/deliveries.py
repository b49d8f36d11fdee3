"""Deliveries: what went to whom and when, with totals, charts and an export."""

from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from ferrybus.console.access.callers import MayRead
from ferrybus.console.areas.transfers.lists import NameQuery, Text
from ferrybus.console.areas.transfers.models import Deliveries, ListedDelivery, Period, Totals
from ferrybus.console.charts import bars, period_edges
from ferrybus.console.context import TeamConsole
from ferrybus.console.rendering import page
from ferrybus.console.systems import label_of
from ferrybus.console.times import in_zone, zone_name
from ferrybus.foundation import clock, spreadsheet
from ferrybus.foundation.errors import FerrybusError
from ferrybus.log_addins.transfer_view.deliveries import (
    DeliverySearch,
    extent,
    find_deliveries,
    sum_deliveries,
)
from ferrybus.log_addins.transfer_view.reading import Row, View
from ferrybus.log_addins.transfer_view.tables import STATES

pages, api = APIRouter(), APIRouter()
_EXPORTED_AT_ONCE = 5000
_COLUMNS = (
    *("partner", "name", "size", "state", "path", "sha256", "inferred"),
    *("transfer", "source", "source_name", "source_path", "file_id", "replay_of", "route"),
)
_LONG = timedelta(days=100)


class DeliveryQuery(NameQuery):
    partner: Text = Field(
        None, description="The receiver: a connection's name, or the address of one without."
    )
    route: Text = None


Filters = Annotated[DeliveryQuery, Query()]


@api.get("/transfers/deliveries")
async def list_deliveries(console: TeamConsole, caller: MayRead, query: Filters) -> Deliveries:
    """Newest first. `totals` and `periods` count all that match, on whichever page they are."""
    search = DeliverySearch(**await query.terms(console, "deliveries"))

    def read(view: View) -> tuple[list[Row], Totals, list[Period]]:
        return find_deliveries(view, search), *_sums(view, search)

    (rows, totals, periods), progress = await console.view.ask(read, (list[Row](), Totals(), list[Period]()))
    return Deliveries(
        deliveries=[ListedDelivery(**row) for row in rows[: query.limit]],
        next=rows[-2]["cursor"] if len(rows) > query.limit else None,
        totals=totals,
        periods=periods,
        view=progress,
    )


def _sums(view: View, search: DeliverySearch) -> tuple[Totals, list[Period]]:
    times = [*extent(view), clock.now() - timedelta(hours=1), clock.now()]
    oldest, newest = min(times), max(times) + timedelta(seconds=1)
    start, end = search.since or oldest, search.until or newest
    if end - start > _LONG:  # years in which nothing can lie would squeeze the rest
        start, end = max(start, oldest), min(end, newest)
    edges = period_edges(start, end)
    periods, states = [Period(start=each) for each in edges[:-1]], Counter[str]()
    for row in sum_deliveries(view, search, edges):
        period = periods[row["period"]]
        states[row["state"]] += row["deliveries"]
        if row["state"] == "delivered":
            period.delivered, period.bytes = row["deliveries"], row["bytes"]
        else:
            period.not_delivered += row["deliveries"]
    size = sum(each.bytes for each in periods)
    return Totals(delivered=states.pop("delivered", 0), bytes=size, not_delivered=states), periods


@api.get("/transfers/deliveries/export", response_class=StreamingResponse)
async def export_deliveries(console: TeamConsole, caller: MayRead, query: Filters) -> Response:
    """All that match, newest first, as CSV."""
    search = replace(DeliverySearch(**await query.terms(console, "deliveries")), limit=_EXPORTED_AT_ONCE)

    async def after(cursor: str | None) -> tuple[bytes, str | None]:
        question = partial(_exported, search=replace(search, before=cursor))
        answer, progress = await console.view.ask(question, (b"", cursor))
        if progress.building or progress.error:
            why = progress.error or "it is still being built from the log"
            raise FerrybusError(
                f"The list may lack deliveries, so it is not exported: {why}. Try again later."
            )
        return answer

    async def chunks(rows: bytes, cursor: str | None) -> AsyncIterator[bytes]:
        yield spreadsheet.heading([f"time ({zone_name()})", *_COLUMNS]) + rows
        while cursor:
            rows, cursor = await after(cursor)
            yield rows

    name = f"deliveries-{in_zone(clock.now()):%Y%m%d-%H%M%S}.csv"
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(chunks(*await after(None)), media_type="text/csv", headers=headers)


def _exported(view: View, search: DeliverySearch) -> tuple[bytes, str | None]:
    """With the cursor from which to go on."""
    rows = find_deliveries(view, search)
    lines = []
    for each in (ListedDelivery(**row) for row in rows):
        systems = {"partner": label_of(each.partner or ""), "source": label_of(each.source or "")}
        lines.append([f"{in_zone(each.time):%Y-%m-%d %H:%M:%S}", *map((vars(each) | systems).get, _COLUMNS)])
    return spreadsheet.rows(lines), rows[-1]["cursor"] if len(rows) == search.limit else None


@pages.get("/transfers/deliveries")
async def deliveries_page(
    request: Request, console: TeamConsole, caller: MayRead, query: Filters
) -> Response:
    in_pages_zone = query.typed_on_page()
    return page(
        request,
        "transfers/deliveries.html",
        found=await list_deliveries(console, caller, in_pages_zone),
        query=query,
        export=in_pages_zone.model_dump(mode="json", exclude_none=True, exclude={"before", "limit"}),
        states=STATES["deliveries"],
        partners=map(label_of, (await console.landscapes.of(console.config)).systems),
        routes=sorted({name for each in console.config.transfers.values() for name in each.routes if name}),
        label_of=label_of,
        bars=bars,
    )
