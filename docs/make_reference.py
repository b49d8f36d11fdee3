"""Writes reference.md from the settings models. Run it with `make reference`."""

import inspect
import json
import re
import types
import typing
from collections.abc import Iterator
from datetime import time
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import WithJsonSchema
from pydantic.fields import FieldInfo

from ferrybus.config.catalogue import REGISTRIES
from ferrybus.config.layers.environments import EnvironmentSettings
from ferrybus.config.model import InputSettings, RootSettings
from ferrybus.config.sections.audit import AuditSettings
from ferrybus.config.sections.connections import ConnectionSettings
from ferrybus.config.sections.console import ConsoleSettings
from ferrybus.config.sections.groups import GroupSettings
from ferrybus.config.sections.housekeeping_settings import HousekeepingSettings
from ferrybus.config.sections.mailboxes import MailboxesSettings
from ferrybus.config.sections.service import ServiceSettings
from ferrybus.config.sections.steps import StepSettings
from ferrybus.config.sections.teams import TeamSettings
from ferrybus.endpoints.mail.settings import SmtpSettings
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Settings
from ferrybus.foundation.validation import fields_of, models_in
from ferrybus.log_addins.settings import SubscriptionSettings
from ferrybus.monitor.settings import MonitorSettings
from ferrybus.processing_steps.conditions import Condition
from ferrybus.routines.deadlines import ExpectSettings
from ferrybus.routines.definition import RoutineSettings, TaskSettings
from ferrybus.routines.schedules import CalendarSettings, ScheduleSettings
from ferrybus.transfer.replies.settings import ReplySettings
from ferrybus.transfer.routes import RouteSettings
from ferrybus.transfer.settings import After, DestinationSettings, SourceSettings, TransferSettings

PAGE = Path(__file__).parent / "reference/settings.md"
_INTRODUCTION = """\
# Reference

Every key of the configuration. [Configuration](configuration.md) explains the kinds of value and the rules.
`make reference` writes this page from the settings models, so edit their docstrings and not this file.
"""
_ENDPOINT = "It has either `connection: NAME`, or `type` and that endpoint's keys. And these:"
_GENERAL = (
    (
        "Top level",
        RootSettings,
        "Also `smtp`, `service`, `console`, `audit`, `mailboxes`, `housekeeping` and, by name, `connections`, "
        "`groups`, `transfers`, `templates`, `calendars`, `routines`, `addins`, `inputs`, `monitors` and "
        "`environments`.",
    ),
    ("Environment", EnvironmentSettings, "Also the keys of the top level, but not `include`."),
    ("Connection", ConnectionSettings, "Also `type`, and that endpoint's keys."),
    ("Group", GroupSettings, "A plain list stands for `members`."),
    (
        "Transfer",
        TransferSettings,
        "Also `like`, `source`, `destination` or `routes`, the list `steps`, `schedule`, `expect`, and `needs` as in a "
        "routine.",
    ),
    ("Source", SourceSettings, _ENDPOINT),
    ("Destination", DestinationSettings, _ENDPOINT),
    ("Route", RouteSettings, "One of a transfer's `routes`. Also `destination` and the list `steps`."),
    ("Step", StepSettings, "Also `type`, and that step's keys."),
    ("Reply", ReplySettings, "What a transfer or a route says under `reply`."),
    ("Condition", Condition, "All that it names must hold."),
    ("Schedule", ScheduleSettings, "One of these, or a list of them."),
    ("Expect", ExpectSettings, "A transfer's deadline."),
    ("Calendar", CalendarSettings, "Days on which a schedule does not run."),
    ("Routine", RoutineSettings, "Also `schedule` and, by name, `tasks`."),
    ("Task", TaskSettings, "Also `type`, and that task's keys."),
    ("Service", ServiceSettings, "The section `service`."),
    ("Console", ConsoleSettings, "The section `console`."),
    ("Team", TeamSettings, "One of `teams`."),
    ("Audit", AuditSettings, "The section `audit`."),
    ("Mailboxes", MailboxesSettings, "The section `mailboxes`."),
    ("Housekeeping", HousekeepingSettings, "Each part also takes a `schedule`."),
    ("Addin", SubscriptionSettings, "Also `type`, and that addin's keys."),
    ("Input", InputSettings, "Also `type`, and that input's keys."),
    ("Mail server", SmtpSettings, "The section `smtp`."),
    (
        "Monitor",
        MonitorSettings,
        "Also `events`, with the `type` and keys of an event source. Default: the bus.",
    ),
)
_KINDS = {
    str: "text",
    int: "whole number",
    float: "duration",  # no setting takes another kind of fraction
    bool: "`true`, `false`",
    Path: "local path",
    time: "time of day",
    Secret: "secret",
    After: "choice",
    Condition: "[condition](#condition)",
    ReplySettings: "[keys](#reply)",
    Any: "any value",
}
_UNITS = {
    "duration": (("d", 86400), ("h", 3600), ("m", 60)),
    "size": (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10), ("GB", 10**9), ("MB", 10**6), ("kB", 1000)),
}
_BOUNDS = {"ge": "from {}", "gt": "over {}", "le": "to {}"}


def render() -> str:
    sections = [text for title, model, about in _GENERAL for text in _sections(title, model, about)]
    for registry in REGISTRIES:
        for name in sorted(registry.built_in):
            plugin = registry.load(name, PAGE.parent)
            about = inspect.cleandoc(plugin.__doc__ or "").partition("\n")[0]
            sections += _sections(f"{registry.kind.capitalize()} `{name}`", plugin.settings_model(), about)
    return "\n".join([_INTRODUCTION, *sections])


def _sections(title: str, model: type[Settings], about: str, level: int = 2) -> Iterator[str]:
    fields = fields_of(model)
    rows = "".join(_row(key, field) for key, field in fields.items())
    table = f"| key | value | default | meaning |\n| --- | --- | --- | --- |\n{rows}"
    yield "\n\n".join(filter(None, [f"{'#' * level} {title}", about, table if rows else "It has no keys.\n"]))
    for key, field in fields.items():
        for nested in models_in(field.annotation):
            if nested not in _KINDS:
                yield from _sections(f"{title}: `{key}`", nested, "", level + 1)


def _row(key: str, field: FieldInfo) -> str:
    if not field.description:
        raise SystemExit(f"the setting '{key}' has no docstring. Add one under it.")
    kind = _kind(field.annotation, field.metadata)
    # Outside code, Markdown would take a star for emphasis.
    meaning = re.sub(r"(`[^`]*`)|\*", lambda found: found[1] or r"\*", " ".join(field.description.split()))
    cells = [f"`{key}`", kind, _default(field, kind), meaning]
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"


def _kind(annotation: Any, notes: list[Any]) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return _kind(arguments[0], [*notes, *arguments[1:]])
    if origin in (typing.Union, types.UnionType):
        return " or ".join(_kind(each, notes) for each in arguments if each is not types.NoneType)
    if origin is Literal:
        return ", ".join(f"`{each}`" for each in arguments)
    if origin in (list, dict):
        return f"{'list' if origin is list else 'mapping'} of {_kind(arguments[-1], [])}"
    for note in notes:
        if isinstance(note, WithJsonSchema) and (unit := (note.json_schema or {}).get("format")):
            return str(unit).removesuffix("-with-unit")
    limits = [each for note in notes for each in getattr(note, "metadata", [note])]
    bounds = [
        text.format(getattr(each, key))
        for key, text in _BOUNDS.items()
        for each in limits
        if hasattr(each, key)
    ]
    has_keys = isinstance(annotation, type) and issubclass(annotation, Settings)
    return " ".join([_KINDS.get(annotation, "keys (below)" if has_keys else "text"), *bounds])


def _default(field: FieldInfo, kind: str) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value in (None, "", [], {}) or isinstance(value, Settings):  # the latter's table has its defaults
        return ""
    if kind in _UNITS and not isinstance(value, str):
        whole = (f"{value // size:.0f}{unit}" for unit, size in _UNITS[kind] if value and value % size == 0)
        return f"`{next(whole, f'{value:g}s' if kind == 'duration' else value)}`"
    if isinstance(value, list):
        return f"`{json.dumps(value)}`"
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
