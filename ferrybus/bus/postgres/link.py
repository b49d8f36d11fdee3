"""One connection that comes back by itself. Blocking, so the store and the client share it.

Every call is one message of the simple query protocol. The server starts on it only when it has all of it, and
commits without hearing from us again, so a client that freezes or is cut off never holds a lock that others need.
"""

import os
import re
import select
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self
from weakref import WeakSet

import psycopg

from ferrybus.bus.postgres.address import Address
from ferrybus.bus.store import LogError, Superseded

PATIENCE = 30.0  # seconds for which a call is repeated: enough for a restart
ANSWER_SECONDS = 10.0  # after that a link counts as silent, and a new one is made

_DEFAULTS: dict[str, Any] = {
    "application_name": "ferrybus",
    "connect_timeout": 3,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
}
# The server's own keep-alives free the connections of machines that have vanished.
_SESSION = """SET synchronous_commit = on; SET default_transaction_isolation = 'read committed'; SET jit = off;
SET statement_timeout = '10min'; SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10;
SET tcp_keepalives_count = 3; SET tcp_user_timeout = '60s'; SET client_min_messages = error"""
# A refused login has no error code. What is not recognised here only takes longer to be reported.
_REFUSED = re.compile("authentication failed|no password|does not exist|pg_hba|certificate|invalid .* value")
_LONGEST_PAUSE = 0.25

Values = Sequence[object] | Mapping[str, object]


@dataclass
class Deadline:
    at: float  # on the monotonic clock. Another thread may bring it forward.

    @classmethod
    def after(cls, seconds: float) -> Self:
        return cls(time.monotonic() + seconds)

    @property
    def has_passed(self) -> bool:
        return time.monotonic() >= self.at


class _Connection(psycopg.Connection[Any]):
    """psycopg would wait for an answer for ever."""

    deadlines: Sequence[Deadline] = ()

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        def watched() -> Generator[Any, Any, Any]:
            try:
                wanted = next(gen)
                while not any(each.has_passed for each in self.deadlines):
                    wanted = gen.send((yield wanted))
            except StopIteration as end:
                return end.value
            raise psycopg.OperationalError("the server does not answer")

        return super().wait(watched(), *args, **options)


class DatabaseLink:
    """For one thread at a time. `greeting` runs on each new connection."""

    def __init__(self, locate: Callable[[], Address], greeting: str = "") -> None:
        self._locate = locate  # asked each time, so that a changed password needs no restart
        self.address = locate()
        self.greeting = greeting
        self._connection: _Connection | None = None
        _links.add(self)

    def run(
        self,
        verb: str,
        statement: str,
        values: Values | None = None,
        *,
        deadline: Deadline | None = None,
        answer_within: float | None = None,
    ) -> list[Any]:
        """The rows of the last statement. It is sent again after a lost connection, so that must be harmless."""
        deadline, pause = deadline or Deadline.after(PATIENCE), 0.0
        reason = "the server does not answer"
        while not deadline.has_passed:
            try:
                return self._try(statement, values, deadline, answer_within or ANSWER_SECONDS)
            except psycopg.Error as error:
                if error.sqlstate == "FB001":
                    raise Superseded(error.diag.message_primary) from None
                self.close()
                reason = _reason(error)
                if not _may_pass(error):
                    break
            except BaseException:
                self.close()
                raise
            time.sleep(pause)
            pause = min(2 * pause + 0.02, _LONGEST_PAUSE)
        raise LogError(f"cannot {verb} the log {self.address}: {reason}")

    def _try(self, statement: str, values: Values | None, deadline: Deadline, seconds: float) -> list[Any]:
        if self._connection is None:
            parameters: dict[str, Any] = _DEFAULTS | self._locate().parameters | {"client_encoding": "UTF8"}
            self._connection = _Connection.connect(
                **parameters,
                autocommit=True,
                cursor_factory=psycopg.ClientCursor,
            )
            self._connection.deadlines = (deadline, Deadline.after(min(seconds, ANSWER_SECONDS)))
            self._connection.execute(f"{_SESSION}; {self.greeting}")
        self._connection.deadlines = (deadline, Deadline.after(seconds))
        cursor = self._connection.execute(statement, values)
        while cursor.nextset():
            pass
        return cursor.fetchall() if cursor.description else []

    def idle(self, seconds: float, wake: int) -> None:
        """Until the server speaks or hangs up, `wake` can be read, or that long."""
        watch = select.poll()
        watch.register(wake, select.POLLIN)
        if self._connection:
            watch.register(self._connection.fileno(), select.POLLIN)
        watch.poll(seconds * 1000)

    def notifications(self) -> list[str]:
        """What has arrived for a LISTEN in the greeting. A lost connection is left for `run` to mend."""
        if self._connection:
            self._connection.deadlines = ()
            try:
                return [each.payload for each in self._connection.notifies(timeout=0)]
            except psycopg.Error:
                self.close()
        return []

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def disown(self) -> None:
        """In a forked child, whose copy of the socket would make a dead parent seem alive."""
        with suppress(psycopg.Error), open(os.devnull, "r+b") as nothing:
            if self._connection:
                os.dup2(nothing.fileno(), self._connection.fileno(), inheritable=False)
                _parents_connections.append(self._connection)
        self._connection = None


def _reason(error: psycopg.Error) -> str:
    """After trying several servers, psycopg has a line for each below that of the last."""
    lines = (
        re.findall(r"^- host: .*?: (connection .*)", str(error), re.MULTILINE) or str(error).split("\n")[:1]
    )
    return error.diag.message_primary or " ".join("; ".join(lines).split())


def _may_pass(error: psycopg.Error) -> bool:
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError) and not _REFUSED.search(str(error))
    # A lost connection, a shutdown, a deadlock, a lock not had in time, or a primary that has become a standby.
    return error.sqlstate.startswith(("08", "57P", "40", "55P03", "25006"))


def _disown_all() -> None:
    for link in _links:
        link.disown()


_links: WeakSet[DatabaseLink] = WeakSet()
_parents_connections: list[_Connection] = []  # never finalized in a child
os.register_at_fork(after_in_child=_disown_all)
