"""A pickup's whole state in one event, so that a run reads a few events of a file however often it has failed.

The names of the fields of Pickup, and of all that it holds, are thereby part of the log's format.
"""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import datetime
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

_hints = cache(get_type_hints)


def as_plain(value: Any) -> Any:
    if is_dataclass(value):
        return {each.name: as_plain(getattr(value, each.name)) for each in fields(value)}
    if hasattr(value, "_asdict"):
        return as_plain(value._asdict())
    if isinstance(value, Mapping):
        return {key: as_plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [as_plain(each) for each in value]
    return value.isoformat() if isinstance(value, datetime) else value


def from_plain(kind: Any, plain: Any) -> Any:
    """Pydantic would refuse a name that is not UTF-8."""
    origin, arguments = get_origin(kind), get_args(kind)
    if plain is None:
        return None
    if origin in (Union, UnionType):
        return from_plain(next(each for each in arguments if each is not NoneType), plain)
    if is_dataclass(kind) or hasattr(kind, "_fields"):
        hints = _hints(kind)
        return kind(**{key: from_plain(hints[key], each) for key, each in plain.items()})
    if origin in (dict, Mapping):
        return {key: from_plain(arguments[1], each) for key, each in plain.items()}
    if origin in (list, set, frozenset):
        return origin(from_plain(arguments[0], each) for each in plain)
    if origin is tuple:
        return tuple(plain)
    return datetime.fromisoformat(plain) if kind is datetime else plain
