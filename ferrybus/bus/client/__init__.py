"""The library with which other programs write to the log. It loads neither pydantic nor asyncio."""

from ferrybus.bus.client.blocking import LogClient
from ferrybus.bus.client.sink import Backlog, SpoolFull

__all__ = ["Backlog", "LogClient", "SpoolFull"]
