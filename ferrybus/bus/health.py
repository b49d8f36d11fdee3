"""Whether a long-running part is well, kept in the log so that only changes are written."""

from ferrybus.bus.events import Event
from ferrybus.bus.store import Lease, LogStore
from ferrybus.foundation.text import printable


class Health:
    """For the `addin` or `input` called `name`. Its stream is open while it fails."""

    def __init__(self, log: LogStore, kind: str, name: str, lease: Lease | None = None) -> None:
        self._log, self._kind, self._name, self._lease = log, kind, name, lease
        self._stream = f"{kind}/{name}/health"
        self._failing: bool | None = None

    async def report(self, trouble: str | None) -> None:
        """One event when it begins to fail, whatever the later errors say, and one when it is well again."""
        if self._failing is None:
            self._failing = bool(await self._log.open_streams(self._stream))
        if self._failing == (trouble is not None):
            return
        event = Event(
            type=f"{self._kind}.{'failing' if trouble else 'recovered'}",
            message=printable(
                f"{self._kind} {self._name} {f'is failing: {trouble}' if trouble else 'works again'}"
            ),
            level="error" if trouble else "info",
            headers={self._kind: self._name},
            data={"error": trouble} if trouble else {},
            stream=self._stream,
            effect="snapshot" if trouble else "close",
        )
        await self._log.append([event], lease=self._lease)
        self._failing = trouble is not None
