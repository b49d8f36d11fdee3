"""A report as a table, CSV or JSON. Each comes in pieces, so that its size does not matter."""

import json
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Literal

from ferrybus.audit.report import FILE_COLUMNS, TOTAL_COLUMNS, Heading, Report
from ferrybus.foundation import spreadsheet
from ferrybus.foundation.text import count, printable

Format = Literal["table", "csv", "json"]
_TIME, _NAME, _SIZE, _VALUES, _ID = map(FILE_COLUMNS.index, ("time", "name", "size", "values", "file_id"))
_to_json = json.JSONEncoder(check_circular=False).encode


def render(report: Report, format: Format, *, only_totals: bool = False) -> AsyncIterator[bytes]:
    return {"table": _table, "csv": _csv, "json": _json}[format](report, only_totals)


def title(report: Report) -> str:
    def shown(time: datetime) -> str:
        return f"{time.astimezone(report.zone):%Y-%m-%d %H:%M:%S}".removesuffix(":00")

    zone = report.zone or f"{report.since.astimezone():%Z}"
    return f"Files from {shown(report.since)} to {shown(report.until)} ({zone})"


def totals_table(report: Report) -> str:
    lines = [title(report)]
    if report.begins:
        lines.append(f"The audit trail begins on {report.begins.astimezone(report.zone):%Y-%m-%d}.")
    if not report.sections:
        return "\n".join([*lines, "", "There were no files.", ""])
    sums = [(_side(each.heading), each.heading.outcome, each.files, each.bytes) for each in report.sections]
    sums += [("total", outcome, *total) for outcome, total in report.totals.items()]
    rows = [("PARTNER", "OUTCOME", "FILES", "BYTES")]
    rows += [(side, printable(outcome), f"{files:,}", f"{size:,}") for side, outcome, files, size in sums]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    layout = "{{:{}}}  {{:{}}}  {{:>{}}}  {{:>{}}}".format(*widths)
    return "\n".join([*lines, "", *(layout.format(*row) for row in rows), ""])


def _side(heading: Heading) -> str:
    return printable(f"{heading.direction} {heading.partner}") if heading.partner else "local folders"


async def _table(report: Report, only_totals: bool) -> AsyncIterator[bytes]:
    yield totals_table(report).encode()
    for section in [] if only_totals else report.sections:
        outcome = printable(section.heading.outcome)
        yield f"\n{_side(section.heading)}, {outcome}: {count(section.files, 'file')}\n".encode()
        async for rows in report.files(section):
            lines = (
                f"  {row[_TIME][:19]}  {row[_ID] or '':16}  {'' if row[_SIZE] is None else row[_SIZE]:>12}  "
                f"{row[_NAME] or ''}  {_values(row[_VALUES])}".rstrip()
                for row in rows
            )
            yield "".join(f"{printable(line)}\n" for line in lines).encode()


async def _csv(report: Report, only_totals: bool) -> AsyncIterator[bytes]:
    """Either files or totals, so that a column's sum is right."""
    if only_totals:
        yield spreadsheet.heading(TOTAL_COLUMNS)
        yield spreadsheet.rows((*each.heading, each.files, each.bytes) for each in report.sections)
        return
    yield spreadsheet.heading(FILE_COLUMNS)
    for section in report.sections:
        async for rows in report.files(section):
            yield spreadsheet.rows(
                (*row[:_VALUES], _values(row[_VALUES]), *row[_VALUES + 1 :]) for row in rows
            )


async def _json(report: Report, only_totals: bool) -> AsyncIterator[bytes]:
    for section in report.sections:
        total = zip(TOTAL_COLUMNS, (*section.heading, section.files, section.bytes), strict=True)
        yield json.dumps({"kind": "total", **dict(total)}).encode() + b"\n"
    for section in [] if only_totals else report.sections:
        async for rows in report.files(section):
            lines = (_to_json(dict(zip(FILE_COLUMNS, row, strict=True), kind="file")) for row in rows)
            yield "".join(f"{line}\n" for line in lines).encode()


def _values(values: object) -> str:
    return " | ".join(f"{name}={text}" for name, text in values.items()) if isinstance(values, dict) else ""
