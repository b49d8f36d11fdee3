"""For load balancers and Prometheus. The health checks need no login, so they tell nothing but yes or no."""

import asyncio
from contextlib import suppress

from fastapi import APIRouter, Request, Response

from ferrybus.bus.store import LogError
from ferrybus.console.access.callers import MayScrape
from ferrybus.console.context import Console, TeamConsole
from ferrybus.console.rendering import Json
from ferrybus.service.cluster.node_reports import LEADER, key_of

pages, api = APIRouter(), APIRouter()

_LOG_SECONDS = 3.0
_BETWEEN_PROBES = 0.05  # anyone may ask, and a probe takes the engine's turn to write


async def _probe(console: Console) -> bool:
    """An empty commit finds a log that is locked, or has a newer format."""
    await asyncio.sleep(_BETWEEN_PROBES)
    with suppress(LogError):
        await console.log.read(limit=1, from_end=True)
        await console.log.append([])
        return True
    return False


async def _works(request: Request) -> bool:
    """All who ask meanwhile share one probe, and do not wait for one that hangs."""
    state = request.app.state
    if not hasattr(state, "probe") or state.probe.done():
        state.probe = asyncio.create_task(_probe(state.console))
    done, _ = await asyncio.wait([state.probe], timeout=_LOG_SECONDS)
    return any(each.result() for each in done)


async def _leads(request: Request) -> bool:
    """The embedded log serves one machine, so its node leads whenever it works."""
    console: Console = request.app.state.console
    if not await _works(request):
        return False
    if not console.config.home.log:
        return True
    with suppress(LogError, TimeoutError):
        async with asyncio.timeout(_LOG_SECONDS):
            return (await console.log.holders(LEADER)).get(LEADER) == key_of(console.node)
    return False


def _answer(is_well: bool) -> Response:
    return Json({"status": "ok" if is_well else "unavailable"}, 200 if is_well else 503)


@pages.api_route("/health", methods=["GET", "HEAD"])
async def health(request: Request) -> Response:
    return _answer(await _works(request))


@pages.api_route("/health/leader", methods=["GET", "HEAD"])
async def leader(request: Request) -> Response:
    return _answer(await _leads(request))


@pages.get("/metrics")
async def metrics(console: TeamConsole, caller: MayScrape) -> Response:
    from ferrybus.console.areas.health.metrics import MEDIA_TYPE, exposition

    return Response(await exposition(console), media_type=MEDIA_TYPE)
