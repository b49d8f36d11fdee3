"""The lines that a run by hand prints, for transfers and routines alike."""

from ferrybus.bus.event_types import FileEvent, ReplyEvent
from ferrybus.bus.events import Event
from ferrybus.cli import output
from ferrybus.transfer.report import Observer

_ALWAYS_SHOWN = {
    FileEvent.DELIVERED,
    FileEvent.SKIPPED,
    ReplyEvent.ACCEPTED,
    "source.empty",
    "task.finished",
    "task.skipped",
    "task.message",
    "task.waiting",
}
_SAID_OTHERWISE = {"step.failed", "run.finished", "routine.finished"}  # by file.failed, and by the summary


class Lines(Observer):
    """One line for each outcome. Trouble goes to standard error."""

    def __init__(self, *, verbose: bool = False, as_json: bool = False) -> None:
        self._verbose = verbose
        self._as_json = as_json

    def event(self, event: Event) -> None:
        if event.level != "info":
            if self._verbose or event.type not in _SAID_OTHERWISE:
                output.complain(f"{event.level}: {event.message}", event.level)
        elif not self._as_json and (self._verbose or event.type in _ALWAYS_SHOWN):
            output.say(event.message)

    def note(self, text: str) -> None:
        # Standard error is for trouble: cron mails it.
        (output.complain if self._as_json else output.say)(text)
