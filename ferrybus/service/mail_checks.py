"""Mistakes in `smtp` and `monitors` that their models do not show."""

from collections.abc import Iterator
from contextlib import suppress

from ferrybus.foundation.errors import FerrybusError, Position, Problem, SettingError
from ferrybus.foundation.references import UnresolvedReference
from ferrybus.foundation.yaml_file import shown_path
from ferrybus.service.config import MonitorConfig, SmtpConfig


def check_smtp(smtp: SmtpConfig) -> Iterator[Problem]:
    if smtp.settings.ca_file:
        from ferrybus.foundation.tls import client_context

        try:
            client_context(smtp.settings.ca_file)
        except SettingError as error:
            yield Problem(smtp.section.where("ca_file"), f"ca_file: {error}")


def check_monitor(monitor: MonitorConfig) -> Iterator[Problem]:
    settings, section = monitor.settings, monitor.section
    if settings.heartbeat:
        from ferrybus.monitor.heartbeat import target_of

        try:
            with suppress(UnresolvedReference):  # reported with the other secrets
                target_of(settings.heartbeat)
        except SettingError as error:
            yield Problem(section.where("heartbeat"), f"heartbeat: {error}")
    if not settings.has_templates:
        return
    from ferrybus.monitor.letters import read_body
    from ferrybus.monitor.templates import Template, TemplateError

    for key in ("subject", "body_file" if settings.body_file else "body"):
        try:
            source = settings.subject if key == "subject" else read_body(settings)
            Template(source or "", is_html=key != "subject")
        except FerrybusError as error:
            if settings.body_file and key == "body_file" and isinstance(error, TemplateError) and error.line:
                place = Position(shown_path(settings.body_file), error.line)
                yield Problem(place, f"column {error.column}: {error.problem}")
            else:
                yield Problem(section.where(key), f"{key}: {error}")
