"""Crash-safe file transfers from YAML, on an event log."""

from typing import TYPE_CHECKING

from ferrybus.bus.client import Backlog, LogClient, SpoolFull
from ferrybus.bus.client.handler import LogHandler
from ferrybus.bus.store import LogError
from ferrybus.bus.wire import BadEvent
from ferrybus.foundation.errors import FerrybusError, UsageError

if TYPE_CHECKING:
    from ferrybus.bus.client.asynchronous import AsyncLogClient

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


def __getattr__(name: str) -> object:
    """Only a program that asks for `AsyncLogClient` loads asyncio."""
    if name != "AsyncLogClient":
        raise AttributeError(f"module 'ferrybus' has no attribute '{name}'")
    from ferrybus.bus.client.asynchronous import AsyncLogClient

    return AsyncLogClient
