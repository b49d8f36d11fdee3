"""Crash-safe file transfers from YAML, on an event log."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ferrybus.bus.client import Backlog, LogClient, SpoolFull
    from ferrybus.bus.client.asynchronous import AsyncLogClient
    from ferrybus.bus.client.handler import LogHandler
    from ferrybus.bus.store import LogError
    from ferrybus.bus.wire import BadEvent
    from ferrybus.foundation.errors import FerrybusError, UsageError

__version__ = "0.4.0"
__all__ = [
    "AsyncLogClient",
    "Backlog",
    "BadEvent",
    "FerrybusError",
    "LogClient",
    "LogError",
    "LogHandler",
    "SpoolFull",
    "UsageError",
]

# Loaded on first use, so that neither a command nor a client pays for the other's imports.
_HOMES = {
    "AsyncLogClient": "bus.client.asynchronous",
    "Backlog": "bus.client",
    "BadEvent": "bus.wire",
    "FerrybusError": "foundation.errors",
    "LogClient": "bus.client",
    "LogError": "bus.store",
    "LogHandler": "bus.client.handler",
    "SpoolFull": "bus.client",
    "UsageError": "foundation.errors",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'ferrybus' has no attribute '{name}'")
    from importlib import import_module

    return getattr(import_module(f"ferrybus.{_HOMES[name]}"), name)
