"""The notices that pile up while a channel is down. The older ones become one summary, to spare it a flood.

A summary's text is in its events. Content that is stored without the monitor's lease could be swept away.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from ferrybus.bus.events import Event
from ferrybus.monitor.notices import Notice
from ferrybus.monitor.outbox import Mail

_KEPT_WHOLE = 5
_MOST_LINES = 30  # about what fits in a notice


def summarised(notices: Sequence[Mail]) -> Iterator[tuple[Mail, list[Mail]]]:
    """For each monitor with too many: its oldest as the summary, and the others that this replaces."""
    for owner in dict.fromkeys(each.owner for each in notices):
        older = [each for each in notices if each.owner == owner][:-_KEPT_WHOLE]
        if len(older) > 1:
            number = sum(each.stands_for for each in older)
            lines = [line for each in reversed(older) for line in each.lines or [_line(each)]][:_MOST_LINES]
            subject = f"{number:,} earlier notices could not be posted"
            yield replace(older[0], subject=subject, stands_for=number, lines=lines), older[1:]


def events_for(summary: Mail, replaced: Sequence[Mail]) -> list[Event]:
    into = f"is now a line of notice {summary.id}"
    closing = [each.event("mail.summarised", into, closes=True) for each in replaced]
    return [*closing, summary.event("mail.summarised", f"is now a summary: {summary.subject}")]


def text_of(summary: Mail) -> bytes:
    return Notice(
        summary.subject, "warning", [(line, "") for line in summary.lines], has_more=True
    ).as_bytes()


def _line(notice: Mail) -> str:
    return f"{datetime.fromtimestamp(notice.queued_at).astimezone():%Y-%m-%d %H:%M} {notice.subject}"
