"""Mistakes in `smtp` and `monitors` that their models do not show."""

from collections.abc import Iterator
from contextlib import suppress

from ferrybus.config.checks.excuses import is_excused
from ferrybus.config.model import MonitorConfig, SmtpConfig
from ferrybus.foundation.errors import FerrybusError, Position, Problem, SettingError
from ferrybus.foundation.references import UnresolvedReference
from ferrybus.foundation.yaml_file import shown_path


def check_smtp(smtp: SmtpConfig) -> Iterator[Problem]:
    for error in smtp.settings.local_faults():
        if not is_excused(error, smtp.settings, smtp.section):
            yield Problem(smtp.section.where(error.key), f"{error.key}: {error}")


def check_monitor(monitor: MonitorConfig) -> Iterator[Problem]:
    settings, section = monitor.settings, monitor.section
    if settings.heartbeat:
        from ferrybus.monitor.heartbeat import target_of

        try:
            with suppress(UnresolvedReference):  # reported with the other secrets
                target_of(settings.heartbeat)
        except SettingError as error:
            yield Problem(section.where("heartbeat"), f"heartbeat: {error}")
    for number, url in enumerate(settings.notify, 1):
        from ferrybus.monitor.channels import check_url

        try:
            with suppress(UnresolvedReference):
                check_url(url)
        except FerrybusError as error:
            yield Problem(section.where("notify"), f"notify: {url.reference or f'URL {number}'}: {error}")
    if not settings.has_templates:
        return
    from ferrybus.monitor.templates import Template, TemplateError

    for key in ("subject", "body_file" if settings.body_file else "body"):
        try:
            source = settings.subject if key == "subject" else settings.read_body()
            Template(source or "", is_html=key != "subject")
        except FerrybusError as error:
            if settings.body_file and key == "body_file" and isinstance(error, TemplateError) and error.line:
                place = Position(shown_path(settings.body_file), error.line)
                yield Problem(place, f"column {error.column}: {error.problem}")
            else:
                yield Problem(section.where(key), f"{key}: {error}")
