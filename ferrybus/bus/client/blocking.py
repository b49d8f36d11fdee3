"""The client for ordinary, blocking code."""

import os
import sys
from collections.abc import Mapping
from typing import Self

from ferrybus.bus import wire
from ferrybus.bus.client.batcher import Batcher
from ferrybus.bus.client.connecting import open_sink
from ferrybus.bus.client.sink import Backlog, wait_for
from ferrybus.bus.events import Level
from ferrybus.foundation.text import printable

Headers = Mapping[str, str | int | float]


class LogClient:
    """Writes events to a ferrybus log. One client serves all threads of a process, and survives a fork.

    `send` only queues an event. It is *durable* some milliseconds later, and for certain once `flush`, `close`,
    the `with` block or `send(..., wait=True)` has returned. For a state folder or PostgreSQL, durable means
    synced into the log. For a broker, it means synced into the spool on this machine, or stored by the broker.
    """

    def __init__(
        self,
        connection_string: str | os.PathLike[str],
        *,
        source: str | None = None,
        create: bool = False,
        spool: str | os.PathLike[str] | None = None,
        spool_limit: int = 256 * 2**20,
        linger: float = 10,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        """Takes a state folder, `postgresql://...`, `https://HOST:PORT`, `Endpoint=sb://...` or `kafka://...`.

        source: of events that name none. By default the program's name.
        create: start a log in a folder that nothing shows to be a state folder, or in an empty database.
        spool: where events wait for a broker. By default `$XDG_STATE_HOME/ferrybus/spool`. With it,
            PostgreSQL counts as a broker.
        spool_limit: the bytes in the spool from which `send` raises SpoolFull.
        linger: the most seconds that `close` waits for the broker.
        token: for https://. By default the address's `?token=`, else `$FERRYBUS_TOKEN`.
        ca_file: the authorities to trust in place of the system's. Likewise `?ca_file=`, `$FERRYBUS_CA_FILE`.
        """
        program = os.path.splitext(os.path.basename(sys.argv[0] if sys.argv else ""))[0]
        self.source = usable_source(program) if source is None else source
        wire.client_event("", source=self.source)
        self.batcher = Batcher(
            lambda: open_sink(
                connection_string,
                create=create,
                spool=spool,
                spool_limit=spool_limit,
                linger=linger,
                token=token,
                ca_file=ca_file,
            )
        )

    def send(
        self,
        message: str,
        *,
        level: Level = "info",
        source: str | None = None,
        headers: Headers | None = None,
        event_id: int = 0,
        wait: bool = False,
    ) -> str:
        """Queue an event in memory and return its id. With `wait`, return only once it is durable.

        It blocks while the queue is full. It raises BadEvent, SpoolFull, or LogError while commits are failing.
        `event_id` is your own number for this kind of event, which filters call EventID.
        """
        source = self.source if source is None else source
        event = wire.client_event(message, level=level, source=source, headers=headers, event_id=event_id)
        self.batcher.put(event)
        if wait:
            self.batcher.flush()
        return event.id

    def flush(self) -> None:
        """Return once all events sent so far are durable. After a LogError they stay queued, and are tried again."""
        self.batcher.flush()

    def wait_until_delivered(self, timeout: float | None = None) -> bool:
        """Flush, then wait until the broker has all events sent so far. False after `timeout` seconds."""
        self.batcher.require_open()
        self.flush()
        return wait_for(self.batcher.sink.watch_delivery(), timeout)

    def backlog(self) -> Backlog:
        """Flush, then tell what waits for the broker, and why. For a state folder, nothing does."""
        self.flush()
        return self.batcher.sink.backlog()

    def close(self) -> None:
        """Flush, give the broker up to `linger` seconds, and let go. A LogError says how many may be lost."""
        self.batcher.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<LogClient for {self.batcher.sink.address}>"


def usable_source(name: str) -> str:
    """A program's or a logger's name as a source."""
    if name in ("", "-c", "-", "__main__") or wire.is_reserved(name):
        return "python"
    return printable(name)[: wire.MAX_NAME]
