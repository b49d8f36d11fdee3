"""The configuration's JSON Schema, made from the same models that validate it."""

from collections.abc import Sequence
from typing import Any

from pydantic.json_schema import models_json_schema

from ferrybus.config.catalogue import PluginType
from ferrybus.config.layers.schema import Schema, with_layers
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
from ferrybus.foundation.settings import Settings
from ferrybus.log_addins.settings import SubscriptionSettings
from ferrybus.monitor.settings import MonitorSettings
from ferrybus.routines.deadlines import ExpectSettings
from ferrybus.routines.definition import RoutineSettings, TaskSettings
from ferrybus.routines.schedules import CalendarSettings, ScheduleSettings
from ferrybus.transfer.routes import RouteSettings
from ferrybus.transfer.settings import DestinationSettings, SourceSettings, TransferSettings

_REFERENCE = {"type": "string", "pattern": r"\$\{|\{CP:"}


def json_schema(types: Sequence[PluginType]) -> Schema:
    own: list[type[Settings]] = [
        RootSettings,
        ConnectionSettings,
        GroupSettings,
        TransferSettings,
        RouteSettings,
        StepSettings,
        SourceSettings,
        DestinationSettings,
        SubscriptionSettings,
        InputSettings,
        SmtpSettings,
        MonitorSettings,
        RoutineSettings,
        TaskSettings,
        ScheduleSettings,
        ExpectSettings,
        CalendarSettings,
        ServiceSettings,
        ConsoleSettings,
        TeamSettings,
        AuditSettings,
        MailboxesSettings,
        HousekeepingSettings,
        *(type(field.default) for field in HousekeepingSettings.model_fields.values()),
    ]
    models = dict.fromkeys([*own, *(each.settings for each in types if each.settings)])
    references, document = models_json_schema([(model, "validation") for model in models])
    definitions: dict[str, Schema] = {name: _as_written(each) for name, each in document["$defs"].items()}

    def of(model: type[Settings]) -> Schema:
        return definitions[references[model, "validation"]["$ref"].rpartition("/")[2]]

    def by_type(kind: str, shared: Schema) -> Schema:
        """The keys that are allowed depend on `type`. With a `connection` or an unknown type, any are."""
        known = [each for each in types if each.kind == kind]
        choices = {"anyOf": [{"enum": [each.name for each in known]}, {"type": "string", "pattern": ":"}]}
        properties = {"type": choices, **shared.get("properties", {})}
        branches = [
            {
                "if": {
                    "properties": {"type": {"const": each.name}, "connection": kind != "endpoint"},
                    "required": ["type"],
                },
                "then": _extended(of(each.settings), dict.fromkeys(properties, True)),
            }
            for each in known
            if each.settings
        ]
        return {
            "type": "object",
            "properties": properties,
            "required": shared.get("required", []),
            "allOf": branches or [{}],
        }

    def side(model: type[Settings]) -> Schema:
        connection = {
            "connection": {"type": "string", "description": "The name of one of 'connections' or 'groups'."}
        }
        one_of_them = {"anyOf": [{"required": ["type"]}, {"required": ["connection"]}]}
        shared = _extended(of(model), connection)
        # A queue needs no `after`, and behind a `connection` the schema cannot see what kind it is.
        folders = [each.name for each in types if each.kind == "endpoint" and not each.has_no_folders]
        in_place = {"properties": {"type": {"enum": folders}}, "required": ["type"]}
        required = {"if": in_place, "then": {"required": shared.pop("required", [])}}
        return by_type("endpoint", shared) | one_of_them | required

    typed = {"required": ["type"]}
    schedule = {"anyOf": [of(ScheduleSettings), {"type": "array", "items": of(ScheduleSettings)}]}
    tasks = {"type": "object", "additionalProperties": by_type("task", of(TaskSettings) | typed)}
    routine = _extended(of(RoutineSettings), {"schedule": schedule, "tasks": tasks}) | {"required": ["tasks"]}
    chores = {
        name: _extended(of(type(field.default)), {"schedule": schedule})
        for name, field in HousekeepingSettings.model_fields.items()
    }
    onward = {
        "steps": {
            "type": ["array", "null"],
            "items": by_type("step", typed | _extended(of(StepSettings), {"connection": {"type": "string"}})),
        },
        "destination": side(DestinationSettings),
    }
    parts = {
        "schedule": schedule,
        "expect": of(ExpectSettings),
        "source": side(SourceSettings),
        **onward,
        "routes": {
            "type": "object",
            "minProperties": 1,
            "additionalProperties": _extended(of(RouteSettings), onward) | {"required": ["destination"]},
        },
    }
    one_way = {"required": ["source"], "oneOf": [{"required": ["destination"]}, {"required": ["routes"]}]}
    transfer = _extended(of(TransferSettings), parts) | one_way
    named = {
        "connections": {
            "type": ["object", "null"],
            "additionalProperties": by_type("endpoint", of(ConnectionSettings) | typed),
        },
        "groups": {
            "type": ["object", "null"],
            "additionalProperties": {
                "anyOf": [of(GroupSettings)["properties"]["members"], of(GroupSettings)]
            },
        },
        "transfers": {"type": ["object", "null"], "additionalProperties": transfer},
        "calendars": {"type": ["object", "null"], "additionalProperties": of(CalendarSettings)},
        "routines": {"type": ["object", "null"], "additionalProperties": routine},
        "addins": {
            "type": ["object", "null"],
            "additionalProperties": by_type("addin", of(SubscriptionSettings) | typed),
        },
        "inputs": {
            "type": ["object", "null"],
            "additionalProperties": by_type("input", of(InputSettings) | typed),
        },
        "teams": {"type": ["object", "null"], "additionalProperties": of(TeamSettings)},
        "service": of(ServiceSettings) | {"type": ["object", "null"]},
        "console": of(ConsoleSettings) | {"type": ["object", "null"]},
        "audit": of(AuditSettings) | {"type": ["object", "null"]},
        "mailboxes": of(MailboxesSettings) | {"type": ["object", "null"]},
        "housekeeping": of(HousekeepingSettings) | {"type": ["object", "null"], "properties": chores},
        "smtp": of(SmtpSettings),
        "monitors": {
            "type": ["object", "null"],
            "additionalProperties": _extended(
                of(MonitorSettings), {"events": by_type("event source", typed)}
            ),
        },
    }
    whole = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **_extended(of(RootSettings), named),
        "title": "ferrybus configuration",
        "patternProperties": {"^x-": True},
        "$defs": definitions,
    }
    return with_layers(whole)


def _extended(schema: Schema, properties: Schema) -> Schema:
    return schema | {"properties": properties | schema.get("properties", {})}


def _as_written(schema: Any) -> Any:
    """An editor types scalars by YAML's guesses, while ferrybus reads text and fills in `${...}` first."""
    if isinstance(schema, list):
        return [_as_written(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    schema = {key: value if key == "default" else _as_written(value) for key, value in schema.items()}
    if "enum" in schema or schema.get("type") in ("integer", "number", "boolean"):
        notes = {key: schema.pop(key) for key in ("title", "description", "default") if key in schema}
        return notes | {"anyOf": [schema, _REFERENCE]}
    return schema | {"type": ["string", "number", "boolean"]} if schema.get("type") == "string" else schema
