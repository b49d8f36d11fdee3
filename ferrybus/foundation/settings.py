"""The base of every settings model, and the types that settings share."""

import os
import re
from collections.abc import Mapping
from copy import copy
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetJsonSchemaHandler,
    PrivateAttr,
    ValidationInfo,
    WithJsonSchema,
)
from pydantic.fields import FieldInfo

from ferrybus.foundation import pasted_secrets
from ferrybus.foundation.docstrings import attribute_docstring
from ferrybus.foundation.errors import suggest
from ferrybus.foundation.local_names import why_unspellable
from ferrybus.foundation.macros import check_macros, parts_of

T = TypeVar("T")


class Settings(BaseModel):
    """One model yields validation, the JSON Schema and the reference page.

    Describe each field in a docstring under it.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, hide_input_in_errors=True)
    _config_folder: Path = PrivateAttr(default_factory=Path.cwd)

    @classmethod
    def parse(cls, values: Mapping[str, Any], folder: Path) -> Self:
        """Validate `values` as if they stood in a configuration file in `folder`."""
        return cls.model_validate(values, context={"folder": folder})

    @classmethod
    def described_fields(cls) -> dict[str, FieldInfo]:
        """By their keys in YAML, with their docstrings as descriptions.

        Pydantic's `use_attribute_docstrings` would parse the source of every model at every start.
        """
        fields = {}
        for name, field in cls.model_fields.items():
            fields[field.alias or name] = described = copy(field)
            described.description = field.description or attribute_docstring(cls, name)
        return fields

    @classmethod
    def __get_pydantic_json_schema__(
        cls, core_schema: Any, handler: GetJsonSchemaHandler, /
    ) -> dict[str, Any]:
        schema = handler(core_schema)
        properties = handler.resolve_ref_schema(schema).get("properties", {})
        for key, field in cls.described_fields().items():
            if field.description and key in properties:
                properties[key] = properties[key] | {"description": field.description}
        return schema

    def model_post_init(self, context: Any, /) -> None:
        if context:
            self._config_folder = context["folder"]

    @property
    def config_folder(self) -> Path:
        """Where relative local paths start."""
        return self._config_folder


def local_path(path: str, folder: Path) -> str:
    return os.path.normpath(os.path.join(folder, os.path.expanduser(path)))


def _quantity(units: dict[str, float], example: str, most: float) -> BeforeValidator:
    term = r"(\d+(?:\.\d+)?)\s*([a-z]+)\s*"

    def parse(value: object) -> object:
        if isinstance(value, int | float):
            return value
        text = value.strip().lower() if isinstance(value, str) else ""
        if text == "0":
            return 0
        if text.isdecimal() and "b" in units:
            text += "b"
        terms = re.findall(term, text) if re.fullmatch(f"(?:{term})+", text) else []
        if not terms or any(unit not in units for _, unit in terms):
            raise ValueError(f"write a number and a unit, such as {example}.")
        total = sum(float(number) * units[unit] for number, unit in terms)
        if total > most:
            raise ValueError(f"this is too large. Write one such as {example}.")
        return round(total) if "b" in units else total

    return BeforeValidator(parse)


_SECONDS = {"ms": 0.001} | {
    name: seconds
    for names, seconds in (
        ("s sec second seconds", 1),
        ("m min minute minutes", 60),
        ("h hour hours", 3600),
        ("d day days", 86400),
        ("y year years", 366 * 86400),  # the longer kind, as years say how long to keep something
    )
    for name in names.split()
}
_BYTES: dict[str, float] = {"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30}

Duration = Annotated[
    float,
    _quantity(_SECONDS, "500ms, 30s, 5m, 1h30m or 7d", most=36_500 * 86400),
    WithJsonSchema({"type": ["string", "integer"], "format": "duration-with-unit"}),
]
"""Seconds."""

Size = Annotated[
    int,
    _quantity(_BYTES, "512KiB, 100MB or 2GiB", most=2**60),
    WithJsonSchema({"type": ["string", "integer"], "format": "size-with-unit"}),
]
"""Bytes."""


def _plain_path(text: str) -> str:
    if not text.strip():
        raise ValueError("this is empty. Give it a value.")
    if pasted_secrets.has_a_secrets_form(text):
        raise ValueError(pasted_secrets.ADVICE)
    if any(char < " " for char in text):
        raise ValueError(
            "this holds a control character, as \\n or \\t gives in double quotes. Write / for \\."
        )
    if "\\" in text:
        raise ValueError("folders are separated by / on every system. Write / for \\.")
    return text


def _no_shell_variable(text: str) -> str:
    if found := re.match(r"\$([A-Za-z_]\w*)", text):
        raise ValueError(
            f"write ${{{found[1]}}} for the variable, or ./{found[0]} for a folder of that name."
        )
    return text


def _name_pattern(text: str) -> str:
    if text.rpartition("/")[2] in ("", ".", ".."):
        raise ValueError("this is a folder, not a name. End it in a name, or in * for the source's name.")
    if "\0" in parts_of(text)[-1]:
        raise ValueError("a name cannot hold a folder. Write the folder's date as a macro of its own.")
    if "?" in text:
        raise ValueError("a name cannot hold '?'. Use * for the source's name, or a macro.")
    if text.count("*") > 1:
        raise ValueError("only one * has a meaning. Use %SourceFileName% and %SourceFileExtension%.")
    return check_macros(text)


def _no_folder(text: str) -> str:
    if "/" in text:
        raise ValueError("a name cannot hold a folder. Put the folder in 'path'.")
    return text


def _no_wildcard(text: str) -> str:
    if "*" in text or "?" in text:
        raise ValueError("a path cannot hold * or ?. Use 'match' to choose files.")
    return text


def _from_config_folder(value: object, info: ValidationInfo) -> object:
    if not isinstance(value, str):
        return value
    path = local_path(_no_shell_variable(_plain_path(value)), (info.context or {}).get("folder", Path.cwd()))
    if why := why_unspellable(value):
        raise ValueError(why)
    if pasted_secrets.is_bare_base64(value, path):
        raise ValueError(pasted_secrets.ADVICE)
    return path


def as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


PathText = Annotated[str, AfterValidator(_plain_path), AfterValidator(_no_shell_variable)]
LocalPath = Annotated[Path, BeforeValidator(_from_config_folder)]
"""A path on this machine, made absolute from the configuration's folder."""
FolderPattern = Annotated[PathText, AfterValidator(_no_wildcard), AfterValidator(check_macros)]
PathPattern = Annotated[str, AfterValidator(_plain_path), AfterValidator(_name_pattern)]
NamePattern = Annotated[PathPattern, AfterValidator(_no_folder)]
OneOrMany = Annotated[list[T], BeforeValidator(as_list, json_schema_input_type=str | list[str])]
"""A list of texts that may be written without brackets when it has one item."""


def _time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        hint = suggest(name, available_timezones())
        raise ValueError(
            f"'{name}' is not a time zone. {hint if len(hint) < 80 else 'Write one like Europe/Helsinki.'}"
        ) from None
    return name


TimeZone = Annotated[str, AfterValidator(_time_zone)]
