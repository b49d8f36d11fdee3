"""The editor's forms, made from the settings models and their JSON Schemas."""

import typing
from collections.abc import Iterator, Sequence
from typing import Any

from ferrybus.config.catalogue import PluginType
from ferrybus.config.model import InputSettings, RootSettings
from ferrybus.config.sections.connections import ConnectionSettings
from ferrybus.config.sections.groups import GroupSettings
from ferrybus.config.sections.steps import StepSettings
from ferrybus.endpoints.mail.settings import SmtpSettings
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Settings
from ferrybus.foundation.validation import fields_of, models_in
from ferrybus.log_addins.settings import SubscriptionSettings
from ferrybus.monitor.settings import MonitorSettings
from ferrybus.routines.deadlines import ExpectSettings
from ferrybus.routines.definition import Condition, RoutineSettings, TaskSettings
from ferrybus.routines.schedules import CalendarSettings, ScheduleSettings
from ferrybus.service.editing.usage import NAMED_BY
from ferrybus.transfer.replies.settings import ReplySettings
from ferrybus.transfer.routes import RouteSettings
from ferrybus.transfer.settings import (
    QUEUE_KEYS,
    RECEIVER_KEYS,
    After,
    DestinationSettings,
    SourceSettings,
    TransferSettings,
)

Field = dict[str, Any]  # `widget` says how static/configuration.js draws it

# Shown at once, besides what is required. The rest is folded away until it has a value.
_COMMON = {
    *(
        "path",
        "match",
        "name",
        "if_exists",
        "continuous",
        "at",
        "every",
        "weekdays",
        "cron",
        "by",
        "at_least",
    ),
    *(
        "host",
        "port",
        "user",
        "password",
        "key_file",
        "host_key",
        "tls",
        "share",
        "bucket",
        "region",
        "container",
    ),
    *("access_key_id", "secret_access_key", "connection_string", "queue", "from", "to", "xsd", "xml"),
    *("command", "script", "sql", "subject", "body", "country", "dates", "monitors", "filter", "url"),
    *("xpath", "json", "column", "regex", "value", "format", "records", "element"),
    *("folder", "token", "idempotent"),
}
_LONG = {"script", "sql", "body"}
_EXAMPLES = {"at": "06:30", "every": "15m", "cron": "0 2 * * *", "weekdays": "mon-fri", "match": "*.xml"}
_NOUNS = {"values": "value"}


def describe_forms(types: Sequence[PluginType]) -> dict[str, Any]:
    rule = sorted(_fields(ScheduleSettings), key=lambda each: each["key"] not in ("at", "every"))
    rule = [each | {"common": each["common"] and each["key"] != "from"} for each in rule]
    schedule = _part("schedule", "schedule", "When it starts by itself.", fields=rule, noun="rule")
    point = _part(
        "connection", "choice", "A connection point, or a group of them.", names=NAMED_BY["connection"]
    )
    task = {"widget": "object", "types": "task", "fields": _fields(TaskSettings)}
    step = {
        "types": "step",
        "fields": [
            point | {"common": False, "about": "Whose data `{CP:xpath}` reads."},
            *_fields(StepSettings),
        ],
    }

    def side(key: str, about: str, model: type[Settings]) -> Field:
        return _part(key, "object", about, types="endpoint", fields=[point, *_fields(model)], required=True)

    routine = [
        schedule,
        _part(
            "tasks",
            "named",
            "What it does. Tasks run at once, unless one comes after another.",
            noun="task",
            of=task,
        ),
        *_fields(RoutineSettings),
    ]
    destination = side("destination", "Where files go.", DestinationSettings)
    when, *more = _fields(RouteSettings)
    route = [
        when | {"widget": "when", "common": True, "about": ""},
        _part("steps", "objects", "For this route alone, after the transfer's steps.", noun="step", **step),
        destination,
        *more,
    ]
    like = "The template whose settings this starts from. What you fill in here is laid over them."
    transfer = [
        _part("like", "choice", like, names=NAMED_BY["like"]),
        side("source", "Where files are taken from.", SourceSettings),
        _part("steps", "objects", "What happens to each file on its way, in order.", noun="step", **step),
        destination | {"unless": "routes"},
        _part(
            "routes",
            "routes",
            "Several destinations, each with its own condition and steps. A file takes every route that fits.",
            noun="route",
            of={"widget": "object", "fields": route},
        ),
        schedule,
        _part(
            "expect", "object", "Raise an error if too few files have come.", fields=_fields(ExpectSettings)
        )
        | {"common": False},
        *_fields(TransferSettings),
    ]
    outside = "Another system's log to watch, in place of the bus's own."
    events = _part("events", "object", outside, types="event source", fields=[], common=False)
    by_kind: dict[str, dict[str, Any]] = {}
    for each in types:
        if each.settings:
            fields = _fields(each.settings)
            described = {"about": each.about, "fields": fields, "sides": _side_keys(each, fields)}
            by_kind.setdefault(each.kind, {})[each.name] = described
    return {
        "kinds": {
            "routines": {"fields": routine},
            "transfers": {"fields": transfer},
            "templates": {"fields": transfer},
            "connections": {"types": "endpoint", "fields": _fields(ConnectionSettings)},
            "groups": {"fields": _fields(GroupSettings)},
            "calendars": {"fields": _fields(CalendarSettings)},
            "monitors": {"fields": [*_fields(MonitorSettings), events]},
            "smtp": {"fields": _fields(SmtpSettings)},
            "addins": {"types": "addin", "fields": _fields(SubscriptionSettings)},
            "inputs": {"types": "input", "fields": _fields(InputSettings)},
        },
        "types": by_kind,
    }


def _side_keys(plugin: PluginType, fields: list[Field]) -> dict[str, list[str]]:
    """What a source and a destination can set without folders. `after` is a choice only if the type has its own."""
    if not plugin.has_no_folders:
        return {}
    own = {each["key"] for each in fields} if plugin.is_queue else set()
    general = QUEUE_KEYS if plugin.is_queue else RECEIVER_KEYS
    return {side: sorted((keys - {"after"}) | own) for side, keys in general.items()}


def describe_keys(types: Sequence[PluginType]) -> dict[str, Any]:
    """Which keys hold secrets, and which are known not to."""
    models: list[type[Settings]] = [
        RootSettings,
        SmtpSettings,
        MonitorSettings,
        *(each.settings for each in types if each.settings),
    ]
    found = [pair for model in models for pair in _keys(model, set())]
    by_type: dict[str, dict[str, bool]] = {}
    for each in types:  # one name may be a step's and an addin's
        for key, field in fields_of(each.settings).items() if each.settings else ():
            own = by_type.setdefault(each.name, {})
            own[key] = own.get(key, False) or _is_secret(field.annotation)
    return {
        "secret": sorted({key for key, is_secret in found if is_secret}),
        "open": sorted({key for key, is_secret in found if not is_secret}),
        "open_by_type": {name: [key for key in own if not own[key]] for name, own in by_type.items()},
    }


def _keys(model: type[Settings], seen: set[type[Settings]]) -> Iterator[tuple[str, bool]]:
    seen.add(model)
    for key, field in fields_of(model).items():
        yield key, _is_secret(field.annotation)
        for inner in set(models_in(field.annotation)) - seen:
            yield from _keys(inner, seen)


def _is_secret(annotation: object) -> bool:
    """Not what may be either a secret or plain text, as a value in `env`."""
    parts = typing.get_args(annotation)
    if typing.get_origin(annotation) is dict:
        parts = parts[1:]
    return annotation is Secret or (str not in parts and any(map(_is_secret, parts)))


def _part(key: str, widget: str, about: str, **more: Any) -> Field:
    return {"key": key, "widget": widget, "about": about, "common": True, **more}


def _fields(model: type[Settings], within: tuple[type[Settings], ...] = ()) -> list[Field]:
    document = model.model_json_schema()
    definitions = document.get("$defs", {})
    properties = _forms_of(document, definitions)[0].get("properties", {})
    found = []
    for key, field in fields_of(model).items():
        schema = properties.get(key, {})
        forms, inner = _forms_of(schema, definitions), next(models_in(field.annotation), None)
        shape = _shape(forms, definitions, is_secret=_is_secret(field.annotation))
        if inner is After:
            shape = {"widget": "afterwards"}
        elif (model, key) == (TaskSettings, "after"):
            shape = {"widget": "after", "choices": typing.get_args(Condition), "common": True}
        elif inner and typing.get_args(field.annotation)[1:] == (inner,) and shape["widget"] == "map":
            each = {"widget": "object", "fields": _fields(inner, (*within, model))}
            shape = {"widget": "named", "noun": _NOUNS.get(key, "entry"), "of": each}
        elif inner and shape["widget"] != "map" and inner not in (*within, model):
            widget = "objects" if any(each.get("type") == "array" for each in forms) else "object"
            shape = {"widget": widget, "fields": _fields(inner, (*within, model)), "noun": "entry"}
        elif names := NAMED_BY.get("transfer" if (model, key) == (ReplySettings, "from") else key):
            shape["names"] = names
            shape["widget"] = {"text": "choice"}.get(shape["widget"], shape["widget"])
        elif key in _LONG and shape["widget"] == "text":
            shape["widget"] = "long"
        found.append(
            {
                "key": key,
                "about": " ".join((field.description or "").split()),
                "required": field.is_required(),
                "common": field.is_required() or key in _COMMON,
                "default": _default(schema.get("default"), forms),
                "example": _EXAMPLES.get(key, ""),
                **shape,
            }
        )
    return found


def _forms_of(schema: dict[str, Any], definitions: dict[str, Any]) -> list[dict[str, Any]]:
    if "$ref" in schema:
        return _forms_of(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        return [form for each in schema["anyOf"] for form in _forms_of(each, definitions)]
    return [] if schema.get("type") == "null" else [schema]


def _shape(forms: list[dict[str, Any]], definitions: dict[str, Any], *, is_secret: bool) -> Field:
    if maps := [each for each in forms if each.get("type") == "object" and "properties" not in each]:
        entries = maps[0].get("additionalProperties")
        if isinstance(entries, dict) and not is_secret:
            entry = _shape(_forms_of(entries, definitions), definitions, is_secret=False)
            if entry["widget"] == "list":
                return {"widget": "map", "of": entry | {"key": "its texts"}}
        return {"widget": "map", "of": {"widget": "secret" if is_secret else "text"}}
    if is_secret:
        return {"widget": "secret"}
    if lists := [each for each in forms if each.get("type") == "array"]:
        items = _shape(_forms_of(lists[0].get("items", {}), definitions), definitions, is_secret=False)
        return {"widget": "list", "choices": items.get("choices", []), "may_be_one": len(forms) > 1}
    options = [["true", "false"] if each.get("type") == "boolean" else each.get("enum", []) for each in forms]
    choices = [str(choice) for each in options for choice in each]
    return {"widget": "choice" if choices and all(options) else "text", "choices": choices}


def _default(value: object, forms: list[dict[str, Any]]) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        is_duration = any(each.get("format") == "duration-with-unit" for each in forms)
        return f"{value:.15g}{'s' if is_duration else ''}"
    return value if isinstance(value, str) else ""
