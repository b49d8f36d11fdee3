"""From data to a response. Templates escape everything, and names that are not UTF-8 survive both forms."""

import json
from functools import cache
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse, JSONResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from ferrybus.console import times
from ferrybus.foundation import clock
from ferrybus.foundation.text import byte_size, count, printable
from ferrybus.foundation.version import __version__

_TONES = {
    "good": "accepted succeeded delivered working current serving healthy ok",
    "bad": "overdue unclear unmatched failed failing error in_doubt missing dead silent dead_lettered refused unplaced",
    "warn": "warning held blocked paused behind partial interrupted unfinished cancelled draining retrying ailing "
    "closed awaiting_approval declined",
    "busy": "awaiting_reply running pending waiting queued watching",
}
_TONE_OF = {state: tone for tone, states in _TONES.items() for state in states.split()}


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return json.dumps(content, separators=(",", ":"), allow_nan=False).encode()


def page(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    shared = {
        "request": request,
        "caller": getattr(request.state, "caller", None),
        "console": getattr(request.state, "console", None) or request.app.state.console,
    }
    text = _templates().get_template(template).render(shared | values)
    return HTMLResponse(text.encode(errors="backslashreplace"), status)


def compile_templates() -> None:
    """So that no page's first reader waits for that."""
    for name in _templates().list_templates():
        _templates().get_template(name)


def _duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 1.5 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("ferrybus.console"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "time": times.time_element,
        "time_text": times.time_text,
        "time_field": times.time_field,
        "duration": _duration,
        "size": byte_size,
        "counted": count,
        "number": "{:,}".format,
        "printable": printable,
        "tone": lambda state: _TONE_OF.get(state, "plain"),
    }
    environment.globals |= {"version": __version__, "zone_name": times.zone_name, "now": clock.now}
    return environment
