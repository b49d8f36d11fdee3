"""The application: its areas, and how a fault becomes an answer."""

from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from ferrybus import __version__
from ferrybus.bus.store import LogError
from ferrybus.console.areas import (
    accounts,
    configuration,
    connections,
    events,
    health,
    overview,
    routines,
    system,
    transfers,
)
from ferrybus.console.context import Console, NotFound
from ferrybus.console.rendering import Json, page
from ferrybus.foundation.errors import FerrybusError, UsageError

AREAS = (overview, connections, transfers, routines, events, system, configuration, accounts, health)


def create_app(console: Console) -> FastAPI:
    app = FastAPI(title="ferrybus", version=__version__, default_response_class=Json, openapi_url=None)
    app.state.console = console
    for area in AREAS:
        app.include_router(area.pages, include_in_schema=False)
        app.include_router(area.api, prefix="/api", tags=[area.__name__.rpartition(".")[2]])
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for kind in (HTTPException, RequestValidationError, FerrybusError):
        app.add_exception_handler(kind, _answer_fault)
    return app


async def _answer_fault(request: Request, fault: Exception) -> Response:
    headers, message = None, str(fault)
    if isinstance(fault, HTTPException):
        status, message, headers = fault.status_code, fault.detail, fault.headers
    elif isinstance(fault, RequestValidationError):  # without the input, which may be a password
        status = 400
        message = "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in fault.errors()[:10])
    else:
        kinds = {NotFound: 404, UsageError: 400, LogError: 503, FerrybusError: 409}
        status = next(code for kind, code in kinds.items() if isinstance(fault, kind))
    if request.url.path.startswith("/api/"):
        return Json({"error": message}, status, headers)
    return page(request, "fault.html", status, message=message, code=status)
