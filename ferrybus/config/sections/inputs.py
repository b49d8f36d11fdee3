"""Inputs: how events that clients sent to a broker come into the log."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence

from ferrybus.foundation.plugins import Plugin, Registry

Accept = Callable[[Sequence[bytes]], Awaitable[list[str | None]]]
"""Commits messages' events to the log, dropping repeats. For each message it returns None, or why it is refused;
the log then has an event with that reason and the message's beginning. If it raises, nothing may be acknowledged."""


class Input(Plugin, ABC):
    @abstractmethod
    async def run(self, accept: Accept) -> None:
        """Receive until cancelled, and acknowledge a message only after `accept` has returned for it.

        While the broker is quiet but answering, call `accept([])` now and then: that shows the input is well.
        Raise on any fault, after letting go of connections. The service reports it, waits, and starts a new
        instance.
        """


INPUTS: Registry[Input] = Registry(
    kind="input",
    group="ferrybus.inputs",
    base=Input,  # type: ignore[type-abstract]
    built_in={
        "kafka": "ferrybus.service.inputs.kafka:KafkaInput",
        "servicebus": "ferrybus.service.inputs.servicebus:ServiceBusInput",
    },
)
