"""Python's `logging` as a source of events."""

import logging
import os
import sys
import threading
from contextlib import suppress
from functools import partial
from typing import Any

from ferrybus.bus.client.blocking import LogClient, usable_source
from ferrybus.bus.client.cutting import fitting_event
from ferrybus.bus.client.sink import THREAD_PREFIX, logger
from ferrybus.bus.events import Event, Level
from ferrybus.foundation.errors import FerrybusError, describe

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class LogHandler(logging.Handler):
    """Sends each record as an event. Once made it never raises: what fails is told on standard error."""

    def __init__(
        self, connection_string: str | os.PathLike[str], level: int | str = logging.NOTSET, **options: Any
    ) -> None:
        """The options are LogClient's. Without `source`, an event's source is its logger's name."""
        self.client = LogClient(connection_string, **options)
        sink = self.client.batcher.sink  # its address for a folder is absolute, so it outlasts a chdir
        self._reopen = partial(LogClient, sink.address if sink.is_last_stop else connection_string, **options)
        # aiokafka also logs from threads that are not ours, and about each of our messages that a program reads.
        self._library = "aiokafka" if sink.address.startswith("kafka://") else None
        self._is_open = True
        self._source: str | None = options.get("source")
        self._busy = threading.local()
        self._last_complaint = ""
        super().__init__(level)

    def handle(self, record: logging.LogRecord) -> bool:
        """What the libraries log while they carry our events would make events without end."""
        threads = (record.threadName or "", threading.current_thread().name)
        is_ours = record.name == logger.name or any(name.startswith(THREAD_PREFIX) for name in threads)
        is_ours |= str(record.name).partition(".")[0] == self._library
        if is_ours or getattr(self._busy, "is_set", False):
            return False
        self._busy.is_set = True
        try:
            return bool(super().handle(record))
        finally:
            self._busy.is_set = False

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if not self._is_open:  # logging.config closes all handlers, even those that stay in use
                self.client, self._is_open = self._reopen(), True
            self.client.batcher.put(self._event(record))
            self._last_complaint = ""
        except FerrybusError as error:
            self._complain(error)
        except Exception:
            self.handleError(record)

    def flush(self) -> None:
        try:
            self.client.flush()
        except FerrybusError as error:
            self._complain(error)

    def close(self) -> None:
        self.acquire()
        try:
            self._is_open = False
            self.client.close()
        except FerrybusError as error:
            self._complain(error)
        finally:
            self.release()
            super().close()

    def _event(self, record: logging.LogRecord) -> Event:
        extras = {str(name): value for name, value in vars(record).items() if name not in _STANDARD}
        event_id = extras.get("event_id")
        if type(event_id) is int and 0 <= event_id < 2**31:
            del extras["event_id"]
        else:
            event_id = 0
        headers = {"logger": record.name, "log_level": record.levelname}
        if record.exc_info and record.exc_info[0]:
            headers["exception"] = record.exc_info[0].__name__
        headers |= {name: _text(value) for name, value in extras.items()}
        source = self._source or usable_source(record.name)
        return fitting_event(
            self._message(record), level=_level(record), source=source, headers=headers, event_id=event_id
        )

    def _message(self, record: logging.LogRecord) -> str:
        try:
            return self.format(record)
        except Exception as error:
            return f"{_text(record.msg)} [cannot be formatted: {describe(error)}]"

    def _complain(self, error: FerrybusError) -> None:
        """Once for a run of records that fail alike."""
        if str(error) != self._last_complaint and sys.stderr:
            self._last_complaint = str(error)
            with suppress(OSError, ValueError):
                print(f"ferrybus: log records are not being stored: {error}", file=sys.stderr)


def _level(record: logging.LogRecord) -> Level:
    if record.levelno >= logging.ERROR:
        return "error"
    return "warning" if record.levelno >= logging.WARNING else "info"


def _text(value: object) -> str:
    try:
        return str(value)
    except Exception:
        return object.__repr__(value)
