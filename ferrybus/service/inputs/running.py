"""Running an input, and recording what it brings."""

import asyncio
import hashlib
from collections.abc import Callable, Sequence

from ferrybus.bus import wire
from ferrybus.bus.events import Event
from ferrybus.bus.health import Health
from ferrybus.bus.store import LogError, LogStore
from ferrybus.config.model import InputConfig
from ferrybus.foundation.redaction import explain
from ferrybus.foundation.waiting import back_off

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0
_KEPT_OF_A_BAD_MESSAGE = 2000


async def keep_input_running(config: InputConfig, log: LogStore, notify: Callable[[str], None]) -> None:
    """Until it is cancelled."""
    health, failures, calls = Health(log, "input", config.name), 0, 0

    async def accept(bodies: Sequence[bytes]) -> list[str | None]:
        nonlocal failures, calls
        calls += 1
        events: list[Event] = []
        refusals: list[str | None] = []
        for body in bodies:
            try:
                events += wire.decode(body, forwarded=config.general.forwarded)
                refusals.append(None)
            except wire.BadEvent as error:
                events.append(_rejection(config.name, body, str(error)))
                refusals.append(str(error))
        if events:
            await log.append(events)
        if calls > 1 or not bodies:  # only now is it known that acknowledging works too
            failures = 0
            await health.report(None)
        return refusals

    while True:
        calls = 0
        try:
            await config.plugin(config.settings).run(accept)
            trouble = "it ended by itself"
        except Exception as error:
            trouble = explain(error, config.settings)
        try:
            await health.report(trouble)
        except LogError as error:
            notify(f"input {config.name}: {error}")
        await asyncio.sleep(back_off(failures, _FIRST_PAUSE, _LONGEST_PAUSE))
        failures += 1


def _rejection(name: str, body: bytes, reason: str) -> Event:
    digest = hashlib.sha256(body).hexdigest()
    return Event(
        id=f"rejected:{name}:{digest}",  # one event, however often the broker offers it
        type="input.rejected",
        level="warning",
        message=f"input {name} refused a message: {reason}",
        headers={"input": name},
        data={
            "reason": reason,
            "size": len(body),
            "sha256": digest,
            "beginning": body[:_KEPT_OF_A_BAD_MESSAGE].decode(errors="backslashreplace"),
        },
    )
