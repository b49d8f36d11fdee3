"""What a run tells its caller."""

from dataclasses import dataclass, field
from typing import Any, Literal

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event
from ferrybus.endpoints.closures import Closure, in_words

_NOT_GONE = ("failed", "in_doubt", "held", "awaiting_approval")


class Observer:
    """Called on the event loop, so each method must return at once."""

    def event(self, event: Event) -> None:
        """The event has been committed."""

    def note(self, text: str) -> None:
        """Worth showing to someone who is watching, but not worth a place in the log."""

    def queued(self, files: int, size: int) -> None: ...

    def started(self, pickup_id: str, name: str, size: int | None, *, sending: bool) -> None:
        """A file's bytes begin to move, perhaps not for the first time: to a destination, or only here."""

    def moved(self, pickup_id: str, size: int) -> None: ...

    def ended(self, pickup_id: str) -> None:
        """This run is through with one of the queued files, whatever came of it."""


@dataclass
class RunResult:
    """Counted from the events that the run has committed."""

    transfer: str
    run_id: str
    delivered: list[dict[str, Any]] = field(default_factory=list)
    skipped: list[dict[str, Any]] = field(default_factory=list)
    failed: list[dict[str, Any]] = field(default_factory=list)
    in_doubt: list[dict[str, Any]] = field(default_factory=list)
    held: list[dict[str, Any]] = field(default_factory=list)
    awaiting_approval: list[dict[str, Any]] = field(default_factory=list)  # which is no failure
    errors: list[str] = field(default_factory=list)  # those that belong to no one file
    failing_members: list[str] = field(default_factory=list)  # of a source group
    finished: int = 0  # source files that were disposed of or kept
    waiting: int = 0  # source files left for a later run
    waits_for: list[dict[str, Any]] = field(default_factory=list)  # closed or paused connections
    seconds: float = 0
    system_failed: bool = False  # the source or a destination, as opposed to one file
    retry_at: str | None = None  # from when another run could get further by itself

    @property
    def state(self) -> Literal["succeeded", "empty", "failed"]:
        if self.failed or self.in_doubt or self.held or self.errors:
            return "failed"
        return "succeeded" if self.delivered or self.skipped or self.finished else "empty"

    def count(self, event: Event) -> None:
        data = event.data
        self.system_failed |= event.type in ("run.failed", "folder.failed")
        match event.type:
            case FileEvent.DELIVERED:
                self.delivered.append(_facts(event, "path", "size", "sha256"))
            case FileEvent.SKIPPED | FileEvent.BLOCKED:
                self.skipped.append(_facts(event))
            case FileEvent.FAILED:
                self.failed.append(_facts(event, "error"))
            case FileEvent.DISPOSED | FileEvent.KEPT:
                self.finished += data.get("action") != "unbundled"
            case _ if event.level == "error" and "pickup" not in event.headers:
                self.errors.append(data.get("error", event.message))

    def add(self, member: str, part: "RunResult", *, only_successes: bool) -> None:
        """Take in the result for one member of a source group."""
        for key in ("delivered", "skipped", *(() if only_successes else _NOT_GONE)):
            getattr(self, key).extend(each | {"member": member} for each in getattr(part, key))
        self.finished += part.finished
        if not only_successes:
            self.waiting += part.waiting
            self.waits_for += [each for each in part.waits_for if each not in self.waits_for]
            self.system_failed |= part.system_failed
            self.retry_at = min(filter(None, (self.retry_at, part.retry_at)), default=None)
            self.errors += [f"{member}: {each.removeprefix(f'{member}: ')}" for each in part.errors]
            self.failing_members += [member] if part.state == "failed" else []

    def counts(self) -> dict[str, Any]:
        return {
            "state": self.state,
            "delivered": len(self.delivered),
            "bytes": sum(file["size"] for file in self.delivered),
            "skipped": len(self.skipped),
            "failed": len(self.failed),
            "in_doubt": len(self.in_doubt),
            "held": len(self.held),
            "awaiting_approval": len(self.awaiting_approval),
            "waiting": self.waiting,
            "seconds": round(self.seconds, 3),
        }

    def summary(self) -> str:
        counts = self.counts()
        parts = [
            f"{counts[key]:,} {key.replace('_', ' ')}"
            for key in ("delivered", "skipped", *_NOT_GONE, "waiting")
            if counts[key]
        ]
        if not parts and self.waits_for and self.state == "empty":
            parts = ["nothing was done"]
        elif not parts:
            parts = [{"failed": "failed", "succeeded": "done", "empty": "nothing to do"}[self.state]]
        trouble = f"; trouble with {', '.join(sorted(self.failing_members))}" if self.failing_members else ""
        closed = in_words(map(Closure.from_data, self.waits_for))
        return f"{self.transfer}: {', '.join(parts)}{trouble}" + (f"; {closed}" if closed else "")


def _facts(event: Event, *keys: str) -> dict[str, Any]:
    return {"id": event.headers["pickup"]} | {key: event.data[key] for key in ("source_name", "name", *keys)}
