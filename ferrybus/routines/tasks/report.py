"""A report from the audit trail, by mail."""

import io
import zipfile
from collections.abc import Iterable
from datetime import datetime, time, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

from ferrybus.audit.report import Report, make_report
from ferrybus.audit.report_formats import render, title, totals_table
from ferrybus.foundation.settings import Settings
from ferrybus.monitor.attachment import Attachment
from ferrybus.monitor.message import Draft
from ferrybus.routines.tasks.base import Reference, Task, TaskContext, TaskResult
from ferrybus.routines.tasks.mail import TaskRecipients, queue_once

Period = Literal["day", "week", "month", "quarter", "year"]
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_LARGEST_PLAIN, _LARGEST_ZIPPED = 2**20, 7 * 2**20  # many servers take 10 MB, and base64 adds a third
_TOO_LARGE = "\nThe list of files is too large for a mail. `ferrybus report --csv` gives it.\n"


class ReportSettings(Settings):
    to: TaskRecipients
    """The recipients: a list, or one text with `;` between them."""
    period: Period = "month"
    """The report is of the last whole one before the run was due. A week starts on Monday."""
    partner: str | None = None
    """Only the files that went to this connection or came from it. Default: all."""
    files: bool = True
    """Attach the list of files as CSV. The mail's text has the totals."""


class ReportTask(Task):
    """Mails a period's files by partner."""

    settings: ReportSettings
    repeatable = True

    def references(self) -> Iterable[Reference]:
        partner = self.settings.partner
        return [Reference("to", "smtp"), *([Reference("partner", "connections", partner)] if partner else [])]

    async def execute(self, context: TaskContext) -> TaskResult:
        settings, zone = self.settings, ZoneInfo(name) if (name := context.macros.timezone) else None
        since, until = last_period(settings.period, context.due or context.macros.time, zone)
        trail = context.facilities.storage.log.trail
        report = await make_report(trail, since, until, zone, settings.partner, (settings.partner or "",))
        draft = Draft(
            title(report) + (f": {settings.partner}" if settings.partner else ""), totals_table(report)
        )
        if settings.files and report.sections:
            if attachment := await _attachment(report, context):
                draft.attachments = [attachment]
            else:
                draft.text += _TOO_LARGE
        await queue_once(context, draft, settings.to)
        delivered, size = report.totals.get("delivered", (0, 0))
        data = {"to": settings.to, "subject": draft.subject, "delivered": delivered, "bytes": size}
        return TaskResult("succeeded", f"queued for {', '.join(settings.to)}", data)


def last_period(period: Period, moment: datetime, zone: ZoneInfo | None) -> tuple[datetime, datetime]:
    end = moment.astimezone(zone).date()
    if months := _MONTHS.get(period):
        end = end.replace(month=end.month - (end.month - 1) % months, day=1)
        year, month = divmod(end.year * 12 + end.month - 1 - months, 12)
        start = end.replace(year, month + 1)
    else:
        end -= timedelta(days=end.weekday() if period == "week" else 0)
        start = end - timedelta(days=7 if period == "week" else 1)
    since, until = (datetime.combine(day, time(), zone).astimezone(zone) for day in (start, end))
    return since, until


async def _attachment(report: Report, context: TaskContext) -> Attachment | None:
    name, zipped = f"files-{report.since:%Y-%m-%d}", io.BytesIO()
    with zipfile.ZipFile(zipped, "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open(f"{name}.csv", "w") as table:
            async for piece in render(report, "csv"):
                context.cancellation.raise_if_requested()
                table.write(piece)
                if zipped.tell() > _LARGEST_ZIPPED:
                    return None
        if (member := archive.infolist()[0]).file_size <= _LARGEST_PLAIN:
            return Attachment(member.filename, "text/csv", archive.read(member))
    return Attachment(f"{name}.zip", "application/zip", zipped.getvalue())
