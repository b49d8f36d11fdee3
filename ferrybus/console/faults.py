"""How a fault becomes an answer."""

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from ferrybus.bus.store import LogError
from ferrybus.console.context import NotFound
from ferrybus.console.rendering import Json, page
from ferrybus.console.teams.log import NotForTeams
from ferrybus.foundation.errors import FerrybusError, UsageError
from ferrybus.service.accounts.records import Unknown
from ferrybus.service.accounts.throttle import TooManyAttempts

FAULTS = (HTTPException, RequestValidationError, FerrybusError, TooManyAttempts)
_STATUSES = {
    NotForTeams: 403,
    NotFound: 404,
    Unknown: 404,
    UsageError: 400,
    LogError: 503,
    FerrybusError: 409,
}


def is_for_programs(request: Request) -> bool:
    """Not if a person has followed a link there, as to an export."""
    is_followed = request.headers.get("sec-fetch-mode") == "navigate"
    return not is_followed and request.scope["path"].startswith(("/api/", "/metrics", "/health"))


async def answer_fault(request: Request, fault: Exception) -> Response:
    headers, message = None, str(fault)
    if isinstance(fault, HTTPException):
        status, message, headers = fault.status_code, fault.detail, fault.headers
    elif isinstance(fault, TooManyAttempts):
        status, headers = 429, fault.headers
    elif isinstance(fault, RequestValidationError):  # without the input, which may be a password
        status = 400
        message = "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in fault.errors()[:10])
    elif isinstance(fault, FerrybusError):
        status = next(code for kind, code in _STATUSES.items() if isinstance(fault, kind))
    else:
        status, message = 500, "The console has a fault of its own. The service's output has the details."
    if isinstance(fault, LogError) and not getattr(request.state, "caller", None):
        message = "The log cannot be used just now. The service's output says why."
    if is_for_programs(request):
        return Json({"error": message}, status, headers)
    response = page(request, "fault.html", status, message=message, code=status)
    response.headers.update(headers or {})
    return response
