"""What a server's answer means, and the part of it that may go in the log."""

import asyncio
import re
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http.client import responses

from ferrybus.endpoints.errors import Denied, EndpointError, Passing, Rejected, TryLater, Unfinished
from ferrybus.endpoints.http.settings import HttpSettings, Meaning
from ferrybus.endpoints.http.wire import Reply
from ferrybus.endpoints.sending import Answer
from ferrybus.foundation import clock
from ferrybus.foundation.text import printable

_KEPT, _SHOWN = 1000, 200  # characters: in the event's data, and in its message
_READ = 8192  # well beyond what is kept, so that no secret is cut in two before it is starred out
_SECONDS_FOR_BODY = 5
_LONGEST_RETRY_AFTER = 86400
_PAUSE_AFTER_429 = 1.0  # if it names none. Or the next files meet the same limit, and each halves the window.
_SECRET_SOUNDING = re.compile(
    r"""(?i)((?:passw|secret|token|authorization|cookie|signature|api[_-]?key)[\w-]{0,30}+["']?\s{0,9}[:=>]\s{0,9}"""
    r"""|[?&]sig=)(?:"[^"]*"?|'[^']*'?|[^\s&<,;"']+)"""
)


@dataclass(frozen=True)
class Said:
    """An answer without its secrets."""

    status: int
    location: str
    body: str
    is_page: bool
    is_early: bool  # it came before the whole request had gone
    retry_after: float | None

    def __str__(self) -> str:
        line = f"{self.status} {responses.get(self.status, '')}".strip()
        line += self.location and f", Location {self.location}"
        text = (
            re.sub(r"(?s)<(head|style|script)\b.*?(</\1>|$)|<[^>]*>?", " ", self.body)
            if self.is_page
            else self.body
        )
        text = " ".join(text.split())
        return printable(line + (text and f": {text[:_SHOWN]}{'...' * (len(text) > _SHOWN)}"))

    def for_the_log(self) -> Answer:
        details = {"status": self.status, "location": self.location, "body": self.body}
        return Answer(str(self), {key: value for key, value in details.items() if value})


async def hear(reply: Reply, without_secrets: Callable[[str], str]) -> Said:
    """The status is the answer, so a body that breaks off changes nothing."""
    body = b""
    with suppress(Passing, TimeoutError):
        async with asyncio.timeout(_SECONDS_FOR_BODY), aclosing(reply.chunks(1)) as chunks:
            async for chunk in chunks:
                if len(body := body + chunk) >= _READ:
                    break
    headers = reply.headers
    text = "" if b"\0" in body or "content-encoding" in headers else body[:_READ].decode(errors="replace")
    location = re.sub(r"//[^/]*@", "//", re.split("[?#;]", headers.get("location", ""))[0])
    return Said(
        reply.status,
        printable(without_secrets(location)[:_SHOWN]),
        _SECRET_SOUNDING.sub(r"\1********", without_secrets(text))[:_KEPT].strip(),
        "html" in headers.get("content-type", "").lower(),
        reply.is_early,
        _retry_after(reply),
    )


def time_in(reply: Reply, header: str) -> datetime | None:
    try:
        time = parsedate_to_datetime(reply.headers.get(header, ""))
    except (ValueError, OverflowError):
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _retry_after(reply: Reply) -> float | None:
    """A date is compared with the server's own clock."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text := reply.headers.get("retry-after", "")):
        seconds = float(text)
    elif time := time_in(reply, "retry-after"):
        seconds = (time - (time_in(reply, "date") or clock.now())).total_seconds()
    else:
        return None
    return min(max(seconds, 0), _LONGEST_RETRY_AFTER)


def fault_in(said: Said, settings: HttpSettings) -> EndpointError | None:
    """For the answer to a file. None if it is delivered."""
    answered = f"the server answered {said}".rstrip(".")
    match settings.statuses.get(said.status) or _usual_meaning(said, is_repeatable=bool(settings.idempotent)):
        case "delivered" if said.is_early and said.status < 400:
            return Passing(f"before it had the whole file, {answered}")
        case "delivered":
            return None
        case "rejected":
            return Rejected(answered)
        case "later":
            return asking_to_wait(TryLater(answered), said)
        case "unknown" if said.is_early:
            return Unfinished(f"before it had the whole file, {answered}")
        case "unknown":
            hint = f". That may be a receipt or a login page: see '{said.status}' under 'statuses'"
            return asking_to_wait(Passing(answered + hint * (said.status in (302, 303))), said)
    if said.status < 400:
        return EndpointError(f"{answered}. A file is never sent on to another address. Correct 'url'.")
    return refusal_in(said)


def refusal_in(said: Said) -> EndpointError:
    answered = f"the server answered {said}".rstrip(".")
    if said.status == 403:
        return Denied(f"{answered}. Check what this login may do.")
    return EndpointError(f"{answered}. Check 'url' and the other settings of the request.")


def asking_to_wait(error: EndpointError, said: Said) -> EndpointError:
    error.retry_after = (
        _PAUSE_AFTER_429 * (said.status == 429) if said.retry_after is None else said.retry_after
    )
    return error


def _usual_meaning(said: Said, *, is_repeatable: bool) -> Meaning | None:
    """None is a refusal for which the settings are to blame."""
    status = said.status
    if status < 300:
        return "delivered"
    # Without Retry-After, 503 is also how Envoy, Varnish and others report an answer that they have lost.
    if status in (408, 425, 429) or (status == 503 and said.retry_after is not None):
        return "later"
    # 409 can say that the first try with this key is still under way.
    if (
        status in (302, 303)
        or (status >= 500 and status not in (501, 505, 511))
        or (status == 409 and is_repeatable)
    ):
        return "unknown"
    # A page comes from the web server in front of the API, as for a missing client certificate.
    if status in (409, 413, 415, 422) or (status == 400 and not said.is_page):
        return "rejected"
    return None
