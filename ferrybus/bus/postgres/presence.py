"""Showing the database that this process lives, and knowing whether another has died."""

import os
import threading
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

from ferrybus.bus.postgres.link import DatabaseLink, Deadline
from ferrybus.foundation.errors import FerrybusError

_BEATS = 5  # within the time after which silence costs the leases


class Background(ABC):
    """A thread with a connection of its own, so that neither a long query nor a busy event loop delays it."""

    def __init__(self, link: DatabaseLink, name: str) -> None:
        self._link = link
        self._deadline = Deadline(float("inf"))
        self._wake, self._waker = os.pipe()
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    @abstractmethod
    def step(self) -> None: ...

    def stop(self) -> None:
        self._deadline.at = 0
        with suppress(OSError):
            os.write(self._waker, b".")
        os.close(self._waker)
        self._thread.join(0.2)  # longer only if it is trying to connect, and then it has nothing to give back

    def _work(self) -> None:
        try:
            while not self._deadline.has_passed:
                try:
                    self.step()
                except FerrybusError:  # those who use the log meet the same fault, and report it
                    self._link.idle(1, self._wake)
        finally:
            self._link.close()
            os.close(self._wake)


class Heartbeat(Background):
    def __init__(self, link: DatabaseLink, client: int, failover_after: float) -> None:
        self._client, self._failover_after = client, failover_after
        super().__init__(link, "log-heartbeat")

    def step(self) -> None:
        beat = f"SELECT ferrybus.beat({self._client})"
        self._link.run("write to", beat, deadline=self._deadline, answer_within=self._failover_after / 2)
        self._link.idle(self._failover_after / _BEATS, self._wake)  # a lost connection ends this at once


def this_life() -> list[str] | None:
    """What tells this process from every other that ever ran, where the system shows that."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        view = f"{boot} {os.readlink('/proc/self/ns/pid')} {os.stat('/proc').st_dev} {os.geteuid()}"
        return [view, pid := os.readlink("/proc/self"), _status(pid)[1]]
    except OSError:
        return None


def has_died(life: list[str] | None) -> bool | None:
    """None if we cannot see, as on another machine."""
    own = this_life()
    if not (life and own and life[0] == own[0]):
        return None
    try:
        state, started = _status(life[1])
    except (FileNotFoundError, ProcessLookupError):
        return True
    except OSError:
        return None
    return state in "ZX" or started != life[2]


def _status(pid: str) -> tuple[str, str]:
    fields = Path(f"/proc/{int(pid)}/stat").read_bytes().rpartition(b")")[2].decode().split()
    return fields[0], fields[19]
