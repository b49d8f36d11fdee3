"""For load balancers and Prometheus. The health checks need no login, so they tell nothing but yes or no."""

import asyncio
from contextlib import suppress

from fastapi import APIRouter, Response

from ferrybus.bus.store import LogError
from ferrybus.console.access.callers import MayScrape
from ferrybus.console.context import Console, TheConsole
from ferrybus.console.rendering import Json

pages, api = APIRouter(), APIRouter()

_LOG_SECONDS = 3.0


async def _works(console: Console) -> bool:
    """An empty commit takes its turn to write, and so finds a log that is locked or has a newer format."""
    with suppress(LogError, TimeoutError):
        async with asyncio.timeout(_LOG_SECONDS):
            await console.log.read(limit=1, from_end=True)
            await console.log.append([])
        return True
    return False


async def _leads(console: Console) -> bool:
    """The embedded log serves one machine, so its node leads whenever it works."""
    return await _works(console)


def _answer(is_well: bool) -> Response:
    return Json({"status": "ok" if is_well else "unavailable"}, 200 if is_well else 503)


@pages.api_route("/health", methods=["GET", "HEAD"])
async def health(console: TheConsole) -> Response:
    return _answer(await _works(console))


@pages.api_route("/health/leader", methods=["GET", "HEAD"])
async def leader(console: TheConsole) -> Response:
    return _answer(await _leads(console))


@pages.get("/metrics")
async def metrics(console: TheConsole, caller: MayScrape) -> Response:
    from ferrybus.console.areas.health.metrics import MEDIA_TYPE, exposition

    return Response(await exposition(console), media_type=MEDIA_TYPE)
