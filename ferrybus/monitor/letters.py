"""From a report to a mail: in the user's templates if there are any and they work, else in ours."""

import re
from datetime import datetime, timedelta
from typing import Any

from ferrybus.bus.events import Event
from ferrybus.bus.filters import event_fields
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.text import count, printable
from ferrybus.monitor import layout, links, markup
from ferrybus.monitor.causes import part_of
from ferrybus.monitor.message import Draft
from ferrybus.monitor.notices import Notice
from ferrybus.monitor.report import Report, about_part, readable
from ferrybus.monitor.settings import MonitorSettings
from ferrybus.monitor.wording import word


class _Moment(datetime):
    """A time that reads well without the filter `date`."""

    @classmethod
    def of(cls, moment: datetime) -> "_Moment":
        return cls.combine(moment.date(), moment.timetz())

    def __str__(self) -> str:
        return self.isoformat(" ")[:19]


def write(report: Report, settings: MonitorSettings, *, newest_first: bool) -> tuple[Draft, str | None]:
    """Also returns why a template could not be used. A notice without events is always in our words."""
    digest, wording = report.digest, word(report)
    subject, own_body, failures = wording.subject, None, []
    if digest.total and settings.has_templates:
        from ferrybus.monitor.templates import Template

        variables = _variables(report, settings, newest_first)
        try:
            if settings.subject is not None:
                subject = Template(settings.subject, is_html=False).render(variables).strip() or subject
        except FerrybusError as error:
            failures.append(f"The template for the subject failed, so this is the default one: {error}")
        try:
            if (source := settings.read_body()) is not None:
                html = Template(source, is_html=True).render(variables)
                if not html.strip():
                    raise FerrybusError("it gave no text.")
                own_body = _with_line_breaks(html), markup.as_text(html, source)
        except FerrybusError as error:
            failures.append(f"The template for the body failed, so this is the default one: {error}")
    notes = [*failures, *report.notes]
    left_out = digest.total - len(digest.events()) if own_body else wording.left_out
    attachments = []
    if left_out or (digest.is_shortened if own_body else wording.needs_attachment):
        attachments.append(digest.table.finish())
        room = f"There is no room here for {left_out:,} of them. " if left_out else ""
        notes.append(
            f"This mail reports {count(digest.total, 'event')}. {room}All are in {attachments[0].name}."
        )
    if report.part:
        subject = f"(part {report.part}) {subject}"
        notes.append(f"These events are too many for one mail. This is part {report.part}.")
    notes = [printable(note) for note in notes]
    if own_body:
        html, text = _with_notes(own_body[0], notes), "\n".join([own_body[1], *notes])
    else:
        html, text = layout.as_html(wording, notes), layout.as_text(wording, notes)
    return Draft(subject, text, html, attachments), printable(" ".join(failures)) or None


def write_notice(report: Report, subject: str) -> Notice:
    """It has the subject of the mail. The rest is always in our words, as a template's body is HTML."""
    return Notice.of(subject, word(report), report.notes)


def _with_line_breaks(html: str) -> str:
    """A template without a single tag was written as plain text."""
    return html if re.search(r"<[a-zA-Z!]", html) else f'<div style="white-space:pre-wrap">{html}</div>'


def _with_notes(html: str, notes: list[str]) -> str:
    end = found.start() if (found := re.search(r"</body\s*>", html, re.IGNORECASE)) else len(html)
    return html[:end] + layout.notes_as_html(notes) + html[end:]


def _variables(report: Report, settings: MonitorSettings, newest_first: bool) -> dict[str, Any]:
    events = [_for_template(report, event) for event in report.digest.events()]
    now, window = report.time.astimezone(), timedelta(seconds=round(settings.look_back))
    start = min(
        [now - window, *(each["time_generated"] for each in events if each["time_generated"].year > 1)]
    )
    days, seconds = f"{window.days}." if window.days else "", window.seconds
    return {
        "events": events[::-1] if newest_first else events,
        "count": report.digest.total,
        "config": {
            "filter_string": settings.filter,
            "time_limit": f"{days}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}",
            "max_messages": settings.max_events,
            "use_max_messages": settings.max_events > 0,
            "remote_machine": "",
            "event_log_name": printable(report.log_name),
        },
        "start_time": _Moment.of(start),
        "current_time": _Moment.of(now),
        "machine_name": report.machine,
        "event_log_name": printable(report.log_name),
        "monitor": report.monitor,
    }


def _for_template(report: Report, event: Event) -> dict[str, Any]:
    given = event_fields(event)
    fields = {key: readable(each) if isinstance(each, str) else each for key, each in given.items()}
    headers = {printable(name): readable(value) for name, value in event.headers.items()}
    link = report.link(links.event_page(event, many_files=False))
    about = about_part(report.transfers, part_of(event))
    fields |= {"description": readable(about.description), "owner": ", ".join(about.owners)}
    return fields | {"time_generated": _Moment.of(given["time_generated"]), "headers": headers, "link": link}
