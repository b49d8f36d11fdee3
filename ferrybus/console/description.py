"""The API's OpenAPI description: FastAPI's, with what the gate and the answers to faults add to each route."""

import asyncio
import threading
from copy import deepcopy
from typing import Any

from fastapi import APIRouter, FastAPI, Request
from fastapi.routing import iter_route_contexts

from ferrybus.console.access.callers import MayRead
from ferrybus.console.access.gate import is_open_to_members, needs_of
from ferrybus.console.context import TeamConsole
from ferrybus.console.rendering import Json
from ferrybus.service.accounts.roles import LEAST_ROLE

api = APIRouter()

_GENERATING = threading.Lock()  # FastAPI fails if two threads fill its cache of fields at once
_FAULT = {
    "description": (
        "400 wrong request, 401 no valid token, 403 not allowed, 404 unknown, 409 not possible now, 413 too large, "
        "429 too many attempts, 503 the log cannot be used."
    ),
    "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Fault"}}},
}
_FAULT_SCHEMA = {
    "type": "object",
    "required": ["error"],
    "properties": {"error": {"type": "string", "description": "What failed, and what to do next."}},
}
_BEARER = {"type": "http", "scheme": "bearer", "description": "From `ferrybus token create NAME`."}


@api.get("/openapi.json", summary="This description")
async def description(request: Request, console: TeamConsole, caller: MayRead) -> Json:
    return Json(await asyncio.to_thread(_describe, request.app))


def _describe(app: FastAPI) -> dict[str, Any]:
    with _GENERATING:
        document = deepcopy(app.openapi())
    for route in iter_route_contexts(app.routes):
        operations = document["paths"].get(route.path_format, {})
        for method in operations.keys() & {each.lower() for each in route.methods or ()}:
            operation, needs = operations[method], needs_of(route.dependant)
            scopes = sorted({each.scope for each in needs if each.scope})
            operation["security"] = [{"token": scopes}] if needs else []
            notes = [f"Needs the scope `{each}` ({LEAST_ROLE[each]})." for each in scopes]
            notes += [] if is_open_to_members(route.dependant) else ["It is closed to members of a team."]
            operation["description"] = "\n\n".join([operation.get("description", ""), *notes]).strip()
            if "HTTPValidationError" in str(operation["responses"].get("422")):  # those are answered with 400
                del operation["responses"]["422"]
            operation["responses"]["default"] = {"$ref": "#/components/responses/Fault"}
    components = document["components"]
    components |= {"securitySchemes": {"token": _BEARER}, "responses": {"Fault": _FAULT}}
    components["schemas"]["Fault"] = _FAULT_SCHEMA
    for unused in ("HTTPValidationError", "ValidationError"):
        components["schemas"].pop(unused, None)
    return document
