"""The application: its areas behind one gate, and their work in the background."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import Depends, FastAPI
from fastapi.staticfiles import StaticFiles

from ferrybus.console import description
from ferrybus.console.access.gate import Gate, refuse_unguarded_route
from ferrybus.console.areas import (
    accounts,
    configuration,
    connections,
    events,
    gateways,
    health,
    overview,
    pauses,
    routines,
    system,
    transfers,
)
from ferrybus.console.context import Console
from ferrybus.console.faults import FAULTS, answer_fault
from ferrybus.console.rendering import Json
from ferrybus.foundation.version import __version__
from ferrybus.service.accounts.throttle import Throttle

AREAS = (
    overview,
    connections,
    pauses,
    transfers,
    routines,
    events,
    system,
    configuration,
    accounts,
    gateways,
    health,
)
_RETRY_SECONDS = 10


def create_app(console: Console) -> FastAPI:
    app = FastAPI(
        title="ferrybus",
        version=__version__,
        default_response_class=Json,
        openapi_url=None,
        redirect_slashes=False,
        lifespan=_working_in_background,
        dependencies=[Depends(refuse_unguarded_route)],
    )
    app.state.console, app.state.throttle = console, Throttle()
    for area in AREAS:
        app.include_router(area.pages, include_in_schema=False)
        app.include_router(area.api, prefix="/api", tags=[area.__name__.rpartition(".")[2]])
    app.include_router(description.api, prefix="/api", tags=["description"])
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app.add_middleware(Gate, console=console)
    for kind in (*FAULTS, Exception):
        app.add_exception_handler(kind, answer_fault)
    return app


@asynccontextmanager
async def _working_in_background(app: FastAPI) -> AsyncIterator[None]:
    """Runs each area's `async def background(console)`, if it has one."""
    works = [area.background for area in AREAS if hasattr(area, "background")]
    tasks = [asyncio.create_task(_keep_at(work, app.state.console)) for work in works]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _keep_at(work: Callable[[Console], Awaitable[None]], console: Console) -> None:
    while True:
        try:
            return await work(console)
        except Exception:
            logging.getLogger(__name__).exception(
                "the console's work in the background failed, and starts again"
            )
            await asyncio.sleep(_RETRY_SECONDS)
