"""The calls of a log store as JSON, and their answering by a real store."""

from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from datetime import datetime
from functools import cache
from typing import Any

from pydantic import ValidationError, validate_call

from ferrybus.bus.events import Event
from ferrybus.bus.store import LeaseHeld, LogStore, Superseded
from ferrybus.foundation.errors import UsageError

CALLS = LogStore.__abstractmethods__ - {"log_id", "close", "_read"} | {"read"}


def plain(value: Any) -> Any:
    if isinstance(value, Event):
        return value.as_json() | {"effect": value.effect, "time": value.time.isoformat()}
    if is_dataclass(value) and not isinstance(value, type):
        return plain(asdict(value))
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return value.isoformat() if isinstance(value, datetime) else value


@cache
def _typed(kind: type[LogStore], call: str) -> Any:
    """The method's own annotations say what its arguments must be."""
    return validate_call(getattr(kind, call))


async def answer_call(store: LogStore, call: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    if call not in CALLS:
        raise UsageError("a log has no such call.")
    try:
        return {"value": plain(await _typed(type(store), call)(store, **arguments))}
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{call}: {'.'.join(map(str, first['loc']))[:100]}: {first['msg']}") from None
    except Superseded as error:
        return {"superseded": str(error)}
    except LeaseHeld as error:
        return {"held_by": error.holder}
