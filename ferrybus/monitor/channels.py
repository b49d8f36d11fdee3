"""Sending notices through Apprise. Importing this loads the library, so do it only when there is one to send.

A channel's URL is a secret, and Apprise quotes parts of it in its errors and its log. So none of its words are kept.
"""

import asyncio
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, NotifyType, OverflowMode
from apprise.conversion import convert_between

from ferrybus.endpoints.mail.smtp import Result, Unusable
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.text import printable
from ferrybus.foundation.threads import in_daemon_thread
from ferrybus.monitor.notices import Notice, inert

_SECONDS = 60.0  # for all of one notice; Apprise limits only each connect and read
_FOR_AN_ANSWER = 30.0  # with Apprise's 4 s, a slow service would get the same notice at every retry
_LONGEST = 3000  # for people to read; also the most that a block of Slack's takes
_FOR_PROGRAMS = ("JSON", "XML", "Form")  # these get the text exactly
_ABOUT_THE_NOTICE = ("400", "413", "422")
_TYPES = {"error": NotifyType.FAILURE, "warning": NotifyType.WARNING, "good": NotifyType.SUCCESS}
_STATUS = re.compile(r"\berror[=: ]+([1-5]\d\d)\b")
_logged: ContextVar[list[str] | None] = ContextVar("logged", default=None)


def check_url(url: Secret) -> None:
    """Raises FerrybusError. It contacts nobody."""
    with _unlogged():
        _service(url)


class ChannelSession:
    """To the courier it is what an SmtpSession is. It keeps no connection."""

    def __init__(self, name: str, url: Secret) -> None:
        self._name, self._url = name, url

    async def send(self, stored: bytes, recipients: Sequence[str], unanswered: int) -> Result:
        """Raises Unusable. No answer is taken as final: a webhook that was deleted can be replaced."""
        try:
            async with asyncio.timeout(_SECONDS):
                await in_daemon_thread(lambda: _send(self._url, Notice.from_bytes(stored)))
        except (FerrybusError, TimeoutError) as error:
            why = str(error) or f"it did not answer in {_SECONDS:g} s."
            in_mail = isinstance(error, Unusable) and error.in_mail
            raise Unusable(printable(f"{self._name}: {why}"), in_mail=in_mail) from None
        return Result(accepted=list(recipients))

    async def close(self) -> None:
        pass

    def abort(self) -> None:
        pass


def _send(url: Secret, notice: Notice) -> None:
    with _unlogged() as logged:
        service = _service(url)
        title, body = _texts(service, notice)
        kind = _TYPES.get(notice.tone, NotifyType.INFO)
        with suppress(Exception):
            # In one piece, whatever the URL says, or a retry would repeat the pieces that had gone.
            if service.notify(
                body=body,
                title=title,
                notify_type=kind,
                overflow=OverflowMode.TRUNCATE,
                body_format=NotifyFormat.TEXT,
            ):
                return
    name = service.service_name
    if not (status := _STATUS.search(" ".join(logged))):
        raise Unusable(f"{name} cannot be reached, or did not confirm. Check the URL and the network.")
    advice = "That may pass." if status[1] == "429" or status[1] >= "500" else "Check the URL."
    raise Unusable(f"{name} answered {status[1]}. {advice}", in_mail=status[1] in _ABOUT_THE_NOTICE)


def _service(url: Secret) -> NotifyBase:
    text, service = url.reveal().strip(), None
    # A redirect to a login page would pass for success, and the notice would be lost.
    asset = AppriseAsset(
        app_id="ferrybus", app_desc="ferrybus", image_url_mask="", image_url_logo="", http_redirects=False
    )
    if len(text.split()) > 1 or re.search(r"[,;]\w+://", text):
        raise FerrybusError("write one URL for each item of the list, without spaces.")
    with suppress(Exception):
        service = Apprise.instantiate(text, asset)
    if service is None:
        raise FerrybusError(
            "Apprise cannot use this URL. Give a webhook's address as Teams, Slack or Discord shows it, or one "
            "such as mmosts://HOST/TOKEN or jsons://HOST/PATH. Some services need a further Python package."
        )
    if len(service) > 1:
        raise FerrybusError(
            "this URL has several targets, so a retry for one would repeat the notice for the others. "
            "Write one URL for each."
        )
    if "rto=" not in text:
        service.socket_read_timeout = _FOR_AN_ANSWER
    return service


def _texts(service: NotifyBase, notice: Notice) -> tuple[str, str]:
    is_exact = str(service.service_name) in _FOR_PROGRAMS
    quote = str if is_exact else inert
    title, most = quote(notice.subject), service.body_maxlen or _LONGEST
    room = most if is_exact else min(most, _LONGEST)
    shares_room = service.title_maxlen <= 0 or service.overflow_amalgamate_title
    target = service.resolve_format(NotifyFormat.TEXT)

    def fits(body: str) -> bool:
        text = f"# {title}\r\n{body}" if shares_room else body
        sent: str = convert_between(NotifyFormat.TEXT, target, text)  # type: ignore[no-untyped-call]
        return len(sent.encode() if service.maxlen_in_bytes else sent) <= room

    return title, notice.body(quote, fits)


@contextmanager
def _unlogged() -> Iterator[list[str]]:
    """Takes what the libraries log in this block. A program's own use of them is logged as ever."""
    names = list(logging.Logger.manager.loggerDict)
    for name in names:
        if name.partition(".")[0] in ("apprise", "urllib3", "requests", "requests_oauthlib", "oauthlib"):
            logging.getLogger(name).addFilter(_take)
    token = _logged.set(logged := list[str]())
    try:
        yield logged
    finally:
        _logged.reset(token)


def _take(record: logging.LogRecord) -> bool:
    if (logged := _logged.get()) is not None and record.levelno >= logging.WARNING:
        logged.append(record.getMessage())
    return logged is None
