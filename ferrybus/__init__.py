"""Crash-safe file transfers from YAML, on an event log."""

from importlib import import_module
from typing import TYPE_CHECKING

from ferrybus.bus.client import Backlog, LogClient, SpoolFull
from ferrybus.bus.client.handler import LogHandler
from ferrybus.bus.store import LogError
from ferrybus.bus.wire import BadEvent
from ferrybus.foundation.errors import Busy, ConfigError, FerrybusError, UsageError
from ferrybus.foundation.version import __version__ as __version__

if TYPE_CHECKING:
    from ferrybus.bus.client.asynchronous import AsyncLogClient
    from ferrybus.service.operations.bus import AsyncBus, Bus
    from ferrybus.service.operations.checking import CheckResult
    from ferrybus.service.operations.results import RoutineResult
    from ferrybus.service.operations.status import Status
    from ferrybus.transfer.report import RunResult

__all__ = [
    "AsyncBus",
    "AsyncLogClient",
    "Backlog",
    "BadEvent",
    "Bus",
    "Busy",
    "CheckResult",
    "ConfigError",
    "FerrybusError",
    "LogClient",
    "LogError",
    "LogHandler",
    "RoutineResult",
    "RunResult",
    "SpoolFull",
    "Status",
    "UsageError",
]
_LAZY = {
    "AsyncLogClient": "ferrybus.bus.client.asynchronous",
    "AsyncBus": "ferrybus.service.operations.bus",
    "Bus": "ferrybus.service.operations.bus",
    "CheckResult": "ferrybus.service.operations.checking",
    "RoutineResult": "ferrybus.service.operations.results",
    "RunResult": "ferrybus.transfer.report",
    "Status": "ferrybus.service.operations.status",
}


def __getattr__(name: str) -> object:
    """Only a program that asks for these loads asyncio, or the engine."""
    if name not in _LAZY:
        raise AttributeError(f"module 'ferrybus' has no attribute '{name}'")
    return getattr(import_module(_LAZY[name]), name)
