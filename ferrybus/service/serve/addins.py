"""Running addins: to the end of the log, or for as long as the service runs."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count

from ferrybus.bus.store import LeaseHeld, LogStore
from ferrybus.bus.tail import Tail
from ferrybus.config.model import Config
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.redaction import explain
from ferrybus.foundation.waiting import back_off, wait_for_stop
from ferrybus.log_addins.runner import open_runner
from ferrybus.log_addins.settings import Subscription
from ferrybus.transfer.pauses import paused_connections

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0


async def catch_up(
    config: Config, log: LogStore, names: Sequence[str], seconds: float | None
) -> dict[str, str]:
    """Run those addins that no other process is running, to the end of the log. Returns the trouble of each."""

    async def one(name: str) -> str | None:
        try:
            async with (
                asyncio.timeout(seconds),
                open_runner(
                    log, config.subscription(name, log.log_id), partial(paused_connections, log)
                ) as runner,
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


async def keep_addin_running(
    subscription: Subscription, log: LogStore, tail: Tail, notify: Callable[[str], None], stop: asyncio.Event
) -> None:
    failures = count()
    while not stop.is_set():
        pause = _FIRST_PAUSE
        try:
            async with open_runner(log, subscription, partial(paused_connections, log)) as runner:
                failures = count()
                await runner.follow(tail, stop)
        except LeaseHeld:
            pass  # a `run` is catching it up, or another service has it
        except FerrybusError as error:
            notify(f"addin {subscription.name}: {error}")
            pause = back_off(next(failures), _FIRST_PAUSE, _LONGEST_PAUSE)
        await wait_for_stop(stop, pause)
