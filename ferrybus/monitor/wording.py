"""The words of the default mail, which `layout` sets as HTML and as plain text."""

import shlex
from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime

from ferrybus.bus.event_types import EXTERNAL_TYPE, FileEvent
from ferrybus.bus.events import Event
from ferrybus.bus.filters import event_fields
from ferrybus.foundation.text import count, printable
from ferrybus.monitor import links
from ferrybus.monitor.causes import MISSING, file_of, is_engines, part_of, without_file_name
from ferrybus.monitor.digest import Rank, Row
from ferrybus.monitor.report import Report, State, about_part, readable

_LONGEST_CAUSE = 700
_LONGEST_GIST = 90
_OF_REPLIES = {
    "refused": "refused",
    "unclear": "with an unclear reply",
    "overdue": "with an overdue reply",
    "unmatched": "unmatched",
}
_FAULTS = {"in_doubt": "in doubt", **_OF_REPLIES, "held": "held", "failed": "failed"}
_ORDER = ("unreadable", "failing", "still failing", "recovered", "clean")
_NOUNS = {"error": "error", "warning": "warning", "info": "event"}
_LABELS = {
    **{f"reply.{each}": each.capitalize() for each in _OF_REPLIES},
    FileEvent.IN_DOUBT: "In doubt",
    FileEvent.HELD: "Held",
    MISSING: "Missing",
}
_ENTRY_LABELS = {"Information": "Info", "SuccessAudit": "Success audit", "FailureAudit": "Failure audit"}


@dataclass(frozen=True)
class Banner:
    tone: str  # a level, or `good`
    title: str
    detail: str
    command: str = ""
    link: str = ""


@dataclass(frozen=True)
class Entry:
    tone: str
    label: str
    when: str
    times: str
    origin: str
    files: str
    cause: str
    command: str
    link: str


@dataclass(frozen=True)
class Wording:
    subject: str
    banners: list[Banner]
    entries: list[Entry]
    left_out: int  # events that have no row
    needs_attachment: bool
    footer: str


def word(report: Report) -> Wording:
    digest, rows = report.digest, report.digest.rows()
    rows.sort(key=lambda row: (row.rank, list(_NOUNS).index(row.event.level)))
    states = sorted(report.states, key=lambda state: _ORDER.index(state.verdict))
    names = {state.name for state in states}
    others = [
        row
        for row in rows
        if row.event.type == MISSING or not ((part := part_of(row.event)) and part.name in names)
    ]
    banners = [_described(report, state, _banner(report, state)) for state in states]
    left_out = digest.total - sum(row.types.total() for row in rows)
    if others:
        # Good news must not head a mail that has bad news too, nor an old failure hide a new one.
        is_new = any(state.verdict == "failing" for state in states)
        place = sum(banner.tone == "error" for banner in banners) if is_new else 0
        banners.insert(place, _summary(report, rows, others))
    first = banners[0]
    more = f" (+{len(banners) - 1} more)" if len(banners) > 1 else ""
    subject = f"{first.title}{more}: {_gist(states, rows, others, is_summary=first.detail == '')}".rstrip(
        ": "
    )
    is_abridged = any(len(row.files) > 1 or len(row.event.message) > _LONGEST_CAUSE for row in rows)
    return Wording(
        f"{subject} [{report.machine}]",
        banners,
        [_entry(report, row) for row in rows],
        left_out,
        bool(left_out or is_abridged or any(row.times > 1 for row in rows)),
        f"ferrybus monitor '{report.monitor}' on {report.machine}, {report.time.astimezone():%Y-%m-%d %H:%M %Z}",
    )


def _gist(states: list[State], rows: list[Row], others: list[Row], *, is_summary: bool) -> str:
    if is_summary:
        text = others[0].event.message
    elif states[0].verdict == "recovered":
        return ""
    else:
        own = (row for row in rows if (part := part_of(row.event)) and part.name == states[0].name)
        text = _faults(states[0]) or states[0].condition.error or next((row.event.message for row in own), "")
    return _shorten(" ".join(text[: 10 * _LONGEST_GIST].split()), _LONGEST_GIST)


def _faults(state: State) -> str:
    faults = state.condition.faults
    return ", ".join(f"{count(faults[key], 'file')} {text}" for key, text in _FAULTS.items() if key in faults)


def _described(report: Report, state: State, banner: Banner) -> Banner:
    about = _shorten(str(about_part(report.transfers, state)), _LONGEST_CAUSE)
    return replace(banner, detail=f"{banner.detail} {about}.") if about else banner


def _banner(report: Report, state: State) -> Banner:
    since, status = _when(state.since, report.time), _command(report, "status")
    if state.verdict == "recovered":
        return Banner(
            "good", f"{state.name} has recovered", f"The trouble began at {since}. Nothing is failing now."
        )
    if state.verdict == "clean":
        return Banner("warning", f"{state.name} had trouble", "Nothing is failing now.")
    error = _shorten(printable(state.condition.error or ""), _LONGEST_CAUSE).rstrip(".")
    if state.verdict == "unreadable":
        detail = f"{error}. Its events are not reported until that is mended."
        return Banner(
            "error",
            f"Monitor {report.monitor} cannot read {printable(state.name)}",
            detail,
            status,
            report.link(links.SYSTEM_PAGE),
        )
    waits = state.condition.faults.keys() & {*_OF_REPLIES, "in_doubt", "held"}
    verb = "needs a decision" if waits else f"is {state.verdict}"
    fault = next((each for each in _FAULTS if each in state.condition.faults), None)
    page = (
        links.files_page(state.name.partition("@")[0], fault)
        if fault
        else links.part_page(state.kind, state.name)
    )
    facts = [_faults(state), error[:1].upper() + error[1:], f"Since {since}"]
    return Banner(
        "error", f"{state.name} {verb}", ". ".join(filter(None, facts)) + ".", status, report.link(page)
    )


def _summary(report: Report, rows: list[Row], others: list[Row]) -> Banner:
    """Of the events that belong to no transfer in trouble, and of those that have no row."""
    levels = report.digest.levels - _by_level(rows) + _by_level(others)
    numbers = ", ".join(count(levels[level], noun) for level, noun in _NOUNS.items() if levels[level])
    sources = (part.name if (part := part_of(row.event)) else _source(row.event) for row in others)
    names = list(dict.fromkeys(sources))
    origins = ", ".join(_shorten(printable(name), 40) for name in names[:2]) + " and others" * (
        len(names) > 2
    )
    is_all = levels == _by_level(others)
    if is_all and all(row.event.type == MISSING for row in others):
        return Banner("error", f"{origins} missed {'a deadline' if len(others) == 1 else 'deadlines'}", "")
    return Banner(next(level for level in _NOUNS if levels[level]), numbers + f" from {origins}" * is_all, "")


def _source(event: Event) -> str:
    return event.source or "an unnamed source"


def _by_level(rows: list[Row]) -> Counter[str]:
    return sum((Counter({row.event.level: row.types.total()}) for row in rows), Counter())


def _entry(report: Report, row: Row) -> Entry:
    event, part = row.event, part_of(row.event)
    if part:
        origin = f"{part.kind.capitalize()} {part.name}"
        has_banner = any(state.name == part.name for state in report.states)
        if not has_banner and (about := str(about_part(report.transfers, part))):
            origin += f" ({_shorten(about, _LONGEST_CAUSE)})"
    elif is_engines(event):
        origin = "ferrybus"
    else:  # whatever it calls itself, it does not read as one of the engine's
        number = event_fields(event)["event_id"]
        origin = f"Reported by {_shorten(printable(_source(event)), 100)}" + (
            f", event {number}" if number else ""
        )
    files = ", ".join(map(printable, row.names))
    if (more := len(row.files) - len(row.names)) or row.has_more_files:
        files += f" and {'at least ' * row.has_more_files}{max(more, 1):,} more"
    first, last = _when(event.time, report.time), _when(row.last_time, report.time)
    entry_type = event_fields(event)["entry_type"]
    label = _LABELS.get(event.type) or _ENTRY_LABELS.get(entry_type) or entry_type
    return Entry(
        "quiet" if row.rank == Rank.REPEAT else event.level,
        "Repeat" if row.rank == Rank.REPEAT else label,
        first if first == last else f"{first} to {last}",
        count(row.times, "file" if len(row.files) == row.times else "time") if row.times > 1 else "",
        origin,
        files,
        _shorten(readable(without_file_name(event).strip()[: _LONGEST_CAUSE + 1]), _LONGEST_CAUSE),
        _shows_more(report, event, many_files=len(row.files) > 1),
        report.link(links.event_page(event, many_files=len(row.files) > 1)),
    )


def _shows_more(report: Report, event: Event, *, many_files: bool) -> str:
    part = part_of(event)
    if event.type == EXTERNAL_TYPE:
        return ""
    if file_of(event) and "pickup" in event.headers and not many_files:
        return _command(report, "trace", event.headers["pickup"])
    if part and (part.kind != "transfer" or event.type == MISSING):
        return _command(report, "status")
    key, value = ("Transfer", part.name) if part else ("Source", event.source)
    quoted = value.replace('"', '""')
    wanted = f'{key} = "{quoted}"' if value.isprintable() else f"Index = {event.position}"
    return _command(report, "events", "--filter", wanted)


def _command(report: Report, *words: str) -> str:
    environment = ["--env", report.environment] if report.environment else []
    return printable(shlex.join(["ferrybus", *words, "-c", str(report.config_file), *environment]))


def _when(moment: datetime, now: datetime) -> str:
    if not 1 < moment.year < 9999:  # how .NET says that there is no time
        return ""
    moment = moment.astimezone()
    return f"{moment:%H:%M}" if moment.date() == now.astimezone().date() else f"{moment:%Y-%m-%d %H:%M}"


def _shorten(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
