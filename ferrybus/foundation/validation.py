"""Validating YAML against a settings model, with each mistake at its line and in plain words."""

import re
import typing
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from ferrybus.foundation.errors import Position, Problem, SettingError, describe, suggest
from ferrybus.foundation.references import Resolved, Unresolved, is_without_secrets
from ferrybus.foundation.settings import Settings
from ferrybus.foundation.stand_in_values import parse_with_stand_ins
from ferrybus.foundation.yaml_file import NULL, Items, Section

S = TypeVar("S", bound=Settings)
T = TypeVar("T")
Location = tuple[int | str, ...]

_WANTED = {
    "string": "must be one text. If it holds brackets, braces or ': ', put it in single quotes.",
    "bool": "must be true or false.",
    "int": "must be a whole number.",
    "float": "must be a number.",
    "list": "must be a list, such as [a, b].",
    "dict": "must be a mapping of 'key: value'.",
    "model": "must be a mapping of 'key: value'.",
}
_MISPLACED = {
    "CP": "{CP:xpath} works only in a connection, a step, or a source, destination or task that names one. "
    "Write the value.",
    "ECP": "{ECP:key} works only in a secret, such as 'password'. Write the value, or use ${NAME}.",
}


def fields_of(model: type[Settings]) -> dict[str, FieldInfo]:
    """By their keys in YAML. Their descriptions are read from the source, which `keys_of` spares."""
    return model.described_fields()


def keys_of(model: type[Settings]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def validate(
    model: type[S], section: Section, folder: Path, problems: list[Problem], *, other_keys: Iterable[str] = ()
) -> S | None:
    """`other_keys` may also stand in this place, and are offered as spellings of an unknown key."""
    try:
        parsed = (
            parse_with_stand_ins(model, section, folder)
            if is_without_secrets()
            else model.parse(section, folder)
        )
        return _unless_misplaced(parsed, section, problems)
    except ValidationError as failure:
        errors = failure.errors(include_url=False)
    except Exception as error:  # a plug-in's own model or validator is at fault
        problems.append(Problem(section.position, f"cannot check these settings: {describe(error)}"))
        return None
    found = [(error, _problem(model, section, error, tuple(other_keys))) for error in errors]
    # A misspelt key is one mistake, though it is both unknown and missing.
    suggestions = " ".join(problem.message for error, problem in found if error["type"] == "extra_forbidden")

    def is_reported(location: Sequence[int | str]) -> bool:
        holder = _descend(section, location[:-1])[0]
        was_empty = isinstance(holder, Section) and holder.mentions(location[-1])
        return was_empty or f"Did you mean '{location[-1]}'?" in suggestions

    problems += [
        problem for error, problem in found if not (error["type"] == "missing" and is_reported(error["loc"]))
    ]
    return None


def _unless_misplaced(settings: S, section: Section, problems: list[Problem]) -> S | None:
    """Taken as plain text, a `{CP:...}` or `{ECP:...}` would reach a partner as a folder or a user."""
    known = len(problems)
    for location, text in find_values((str, Path), settings):
        if found := re.search(r"\{(E?CP):", str(text)):
            position, key = locate(section, location)
            problems.append(Problem(position, f"{key}: {_MISPLACED[found[1]]}"))
    return settings if len(problems) == known else None


def unknown_key(key: str, known: Iterable[str]) -> str:
    known = list(known)
    word = re.split(r"[:=\s]", key)[0]
    if word != key and (word in known or ":" in key):  # the rest may be a password
        return f"a colon and a space must follow '{word}'."
    return f"'{key}' is not a setting here. {suggest(key, known)}"


def _problem(
    model: type[Settings], section: Section, error: ErrorDetails, other_keys: Sequence[str]
) -> Problem:
    kind, location, given = error["type"], error["loc"], error["input"]
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, SettingError):
        location += (cause.key,)
    position, key = locate(section, location)
    if kind == "extra_forbidden":
        known = [*_fields_at(model, location[:-1]), *(other_keys if len(location) == 1 else ())]
        return Problem(position, unknown_key(key, known))
    if kind == "missing":
        field = _fields_at(model, location[:-1]).get(str(location[-1]))
        about = " ".join((field.description or "").split()) if field else ""
        return Problem(position, f"'{location[-1]}' is missing. {about or 'Add it.'}")
    key = cause.key if isinstance(cause, SettingError) else key
    return Problem(position, f"{key}: {_complaint(error, given, cause)}".removeprefix(": "))


def _complaint(error: ErrorDetails, given: object, cause: object) -> str:
    if isinstance(given, Unresolved):
        return given.reason
    if isinstance(cause, Exception):
        return str(cause)
    if error["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", error["ctx"]["expected"])
        shown = (
            f"'{given}' is not allowed"
            if isinstance(given, str) and not isinstance(given, Resolved)
            else "not allowed"
        )
        return f"{shown}. {suggest(str(given), choices)}"
    if error["type"] in ("too_short", "string_too_short") and not given:
        return "this is empty. Give it a value."
    return _WANTED.get(error["type"].split("_")[0]) or f"{error['msg'].replace('Input should', 'must')}."


def locate(section: Section, location: Sequence[int | str]) -> tuple[Position, str]:
    """The line and key of the deepest part of `location` that is in the file."""
    return _descend(section, location)[1:]


def _descend(section: Section, location: Sequence[int | str]) -> tuple[Any, Position, str]:
    node: Any = section
    position, key = section.position, ""
    for part in location:
        if isinstance(node, Section) and isinstance(part, str) and part in node:
            position, key, node = node.where(part), part, node[part]
        elif isinstance(node, Items) and isinstance(part, int) and part < len(node):
            position, node = node.positions[part], node[part]
    return node, position, key


def _fields_at(model: type[Settings], location: Sequence[int | str]) -> dict[str, FieldInfo]:
    for part in location:
        if field := fields_of(model).get(str(part)):
            model = next(models_in(field.annotation), model)
    return fields_of(model)


def find_values(
    kind: type[T] | tuple[type[T], ...], value: object, location: Location = ()
) -> Iterator[tuple[Location, T]]:
    """Every value of that class in some settings, with the keys that lead to it."""
    if isinstance(value, Settings):
        value = {
            field.alias or name: getattr(value, name) for name, field in type(value).model_fields.items()
        }
    if isinstance(value, kind):
        yield location, value
    elif isinstance(value, dict | list | tuple):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from find_values(kind, each, (*location, key))


def models_in(annotation: object) -> Iterator[type[Settings]]:
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from models_in(argument)


def drop_empty_values(
    node: object, problems: list[Problem], may_be_empty: frozenset[str], *, keep_null: bool = False
) -> None:
    """A key without a value is a mistake, not a default: `match: #*.xml` must not take every file.

    `keep_null` is for what is yet to be laid over other values. A list replaces as a whole, so it has no use for it.
    """
    if isinstance(node, Section):
        for key, value in list(node.items()):
            if value is None or (value is NULL and not keep_null):
                del node[key]
                if key not in may_be_empty:
                    advice = "Remove the line, or give one, in quotes if it is ~ or null or starts with #."
                    problems.append(Problem(node.positions[key], f"'{key}' has no value. {advice}"))
            drop_empty_values(value, problems, may_be_empty, keep_null=keep_null)
    elif isinstance(node, Items):
        for item in node:
            drop_empty_values(item, problems, may_be_empty)
