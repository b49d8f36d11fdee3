"""The service: inputs, addins and monitors, each kept running whatever becomes of the others."""

import asyncio
import hashlib
import os
import socket
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count

from ferrybus.bus import wire
from ferrybus.bus.events import Event
from ferrybus.bus.health import Health
from ferrybus.bus.store import LeaseHeld, LogError, LogStore
from ferrybus.bus.tail import Tail
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.redaction import explain
from ferrybus.foundation.waiting import back_off, wait_for_stop
from ferrybus.log_addins.runner import open_runner
from ferrybus.log_addins.settings import Subscription
from ferrybus.service.config import Config, InputConfig
from ferrybus.transfer.context import Storage

Notify = Callable[[str], None]  # for trouble that the log may not be able to take

FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30.0
_DRAIN_SECONDS = 5.0
_KEPT_OF_A_BAD_MESSAGE = 2000


async def serve(config: Config, storage: Storage, stop: asyncio.Event, notify: Notify) -> None:
    from ferrybus.routines.execution import Executor
    from ferrybus.routines.scheduler import Scheduler
    from ferrybus.service.deadline_watch import keep_deadlines
    from ferrybus.service.monitoring import Monitoring  # `run` imports this module for its addins
    from ferrybus.service.performing import Performer
    from ferrybus.transfer.watching import watch

    log = storage.log
    about = f"process {os.getpid()} on {socket.gethostname()}"
    data = {"addins": list(config.addins), "inputs": list(config.inputs), "monitors": list(config.monitors)}
    await log.append([Event(type="service.started", message=f"the service has started ({about})", data=data)])
    tail = Tail(log)
    watching = asyncio.create_task(tail.follow())
    inputs = [asyncio.create_task(_keep_input_running(each, log, notify)) for each in config.inputs.values()]
    subscribers = [
        asyncio.create_task(
            _keep_addin_running(config.subscription(name, log.log_id), log, tail, stop, notify)
        )
        for name in config.addins
    ]
    subscribers += map(asyncio.create_task, Monitoring(config, storage).tasks(tail, stop, notify))
    executor = Executor(log, Performer(config, storage).perform, config.origin, stop=stop)
    scheduler = Scheduler(
        log, config.routines, lambda request: executor.run(config.routines[request.routine], request), notify
    )
    work = [scheduler.run(stop), keep_deadlines(config, storage, stop, notify)]
    work += [
        watch(partial(config.parts, name), storage, stop)
        for name, each in config.transfers.items()
        if each.settings.continuous
    ]
    subscribers += map(asyncio.create_task, work)
    stopping = asyncio.create_task(stop.wait())
    try:
        done, _ = await asyncio.wait(
            [stopping, watching, *inputs, *subscribers], return_when=asyncio.FIRST_COMPLETED
        )
        for task in done:
            task.result()  # a fault of our own must not leave a service that only looks alive
    finally:
        for task in inputs:
            task.cancel()
        stop.set()
        if running := [*inputs, *subscribers]:
            await asyncio.wait(running, timeout=_DRAIN_SECONDS)
        for task in (*subscribers, watching, stopping):
            task.cancel()
        await asyncio.wait([*subscribers, watching, stopping], timeout=_DRAIN_SECONDS)
    await log.append([Event(type="service.stopped", message=f"the service has stopped ({about})")])


async def catch_up(
    config: Config, log: LogStore, names: Sequence[str], seconds: float | None
) -> dict[str, str]:
    """Run those addins that no other process is running, to the end of the log. Returns the trouble of each."""

    async def one(name: str) -> str | None:
        try:
            async with (
                asyncio.timeout(seconds),
                open_runner(log, config.subscription(name, log.log_id)) as runner,
            ):
                return await runner.catch_up()
        except LeaseHeld:
            return None
        except TimeoutError:
            return f"it has not caught up within {seconds:g} s, and goes on next time"
        except Exception as error:
            return explain(error, config.addins[name].settings)

    troubles = await asyncio.gather(*map(one, names))
    return {name: trouble for name, trouble in zip(names, troubles, strict=True) if trouble}


async def _keep_addin_running(
    subscription: Subscription, log: LogStore, tail: Tail, stop: asyncio.Event, notify: Notify
) -> None:
    failures = count()
    while not stop.is_set():
        pause = FIRST_PAUSE
        try:
            async with open_runner(log, subscription) as runner:
                failures = count()
                await runner.follow(tail, stop)
        except LeaseHeld:
            pass  # a `run` is catching it up, or another service has it
        except FerrybusError as error:
            notify(f"addin {subscription.name}: {error}")
            pause = _pause(next(failures))
        await wait_for_stop(stop, pause)


async def _keep_input_running(config: InputConfig, log: LogStore, notify: Notify) -> None:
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
        await asyncio.sleep(_pause(failures))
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


def _pause(failures: int) -> float:
    return back_off(failures, FIRST_PAUSE, _LONGEST_PAUSE)
