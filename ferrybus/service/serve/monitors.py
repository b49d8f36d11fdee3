"""The monitors and the outbox of a configuration: once, or for as long as the service runs."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from ferrybus.bus.news import until_news
from ferrybus.bus.store import LeaseHeld
from ferrybus.bus.tail import Tail, last_position
from ferrybus.config.model import Config
from ferrybus.endpoints.mail.settings import SmtpSettings
from ferrybus.foundation.errors import FerrybusError, UsageError, describe
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.monitor import outbox
from ferrybus.monitor.bus_pass import URGENT_INTERVAL
from ferrybus.monitor.courier import Courier, settle
from ferrybus.monitor.memory import key_of
from ferrybus.monitor.passes import Monitor, Outcome
from ferrybus.monitor.problems import Condition
from ferrybus.monitor.report import About
from ferrybus.monitor.watcher import Watcher
from ferrybus.routines import records
from ferrybus.service.serve.approval_mail import tell_approvers
from ferrybus.transfer.actions.status import concerns_in
from ferrybus.transfer.context import Storage
from ferrybus.transfer.record.ledger import Ledger
from ferrybus.transfer.replies.standing import state_of, troubles

PATIENCE = 45.0  # for another process's turn; longer than a lease, so a frozen one is taken over
GATHER_SECONDS = 1.0  # so that events which come together share a mail, and a busy log costs few passes
AFTER_RUN_SECONDS = 10.0  # for the passes, and again for the mail
_BETWEEN_BEATS = 55.0
_AFTER_TROUBLE = 10.0
_UNTIL_MENDED = "ferrybus@localhost"  # with a mistake in `smtp`, mail is queued so that notices can go


@dataclass
class Round:
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    sent: list[outbox.Mail] = field(default_factory=list)
    trouble: str | None = None  # that kept the outbox from being tried


class Monitoring:
    def __init__(self, config: Config, storage: Storage) -> None:
        self._config, self._storage, self._log = config, storage, storage.log
        self.transfers = {
            name: About(each.settings.description, each.settings.owner or ())
            for name, each in config.transfers.items()
            if each.settings.description or each.settings.owner
        }
        self.watchers = {
            name: Watcher(
                Monitor(
                    name,
                    each.settings,
                    each.source,
                    config.smtp.settings.sender if config.smtp else _UNTIL_MENDED,
                    config.files[0],
                    storage.log,
                    storage.content,
                    self._condition_of,
                    config.console.url,
                    self.transfers,
                    config.environment,
                )
            )
            for name, each in config.monitors.items()
        }
        self._settings = {key_of(name): each.settings for name, each in config.monitors.items()}
        servers: dict[str, SmtpSettings | Secret] = {"": config.smtp.settings} if config.smtp else {}
        for each in self._settings.values():
            servers |= each.channels
        self.couriers = [
            Courier(storage.log, storage.content, server, self._settings, channel)
            for channel, server in servers.items()
        ]

    async def settle(
        self, action: Literal["retry", "drop"], id: str, by: str, patience: float
    ) -> list[outbox.Mail]:
        if action == "retry" and not self.couriers:
            raise UsageError(
                "the configuration has no 'smtp' section, and no monitor with 'notify'. Add one."
            )
        return await settle(self._log, self._storage.content, self._settings, action, id, by, patience)

    async def begin(self) -> None:
        """Before a run, which may take longer than a new monitor looks back."""
        for watcher in self.watchers.values():
            with suppress(FerrybusError):  # the pass after the run reports it
                await watcher.begin()

    async def once(self, names: Sequence[str], *, after_run: bool = False) -> Round:
        """Passes, mail and heartbeats. After a run it keeps to the back-off, and is brief. It raises nothing."""
        result, limit = Round(), AFTER_RUN_SECONDS if after_run else math.inf
        if not self.couriers:
            return result
        try:
            await tell_approvers(self._config, self._storage)
            for _ in range(2):  # what waited for a full outbox goes once that is empty
                outcomes = await asyncio.gather(*(self._look(self.watchers[name], limit) for name in names))
                result.outcomes |= zip(names, outcomes, strict=True)
                await asyncio.gather(*(self._deliver(each, result, limit) for each in self.couriers))
                names = [name for name in names if result.outcomes[name].wait]
                if not (names and result.sent):
                    break
            await asyncio.gather(*(self._beat(name, outcome) for name, outcome in result.outcomes.items()))
        except Exception as error:
            result.trouble = describe(error)
        return result

    async def _deliver(self, courier: Courier, result: Round, seconds: float) -> None:
        try:
            sent = await courier.deliver(
                at_once=seconds == math.inf, patience=min(seconds, PATIENCE), seconds=seconds
            )
            result.sent += sent
        except Exception as error:  # the other couriers go on
            result.trouble = describe(error)

    async def _look(self, watcher: Watcher, seconds: float) -> Outcome:
        try:
            return await watcher.look(patience=min(seconds, PATIENCE), seconds=seconds)
        except Exception as error:
            return Outcome(trouble=describe(error))

    async def _beat(self, name: str, outcome: Outcome) -> bool:
        """True if it was tried."""
        settings = self.watchers[name].monitor.settings
        if not (url := settings.heartbeat) or outcome.trouble:
            return False
        mails, outages = await outbox.waiting(self._log), await outbox.outages(self._log)
        down = outages.keys() & {mail.channel for mail in mails}
        if any(mail.owner == key_of(name) for mail in mails) or down.intersection(settings.ways_out):
            return False
        from ferrybus.monitor.heartbeat import beat

        try:
            await beat(url)
        except FerrybusError as error:
            outcome.trouble = str(error)
        return True

    async def keep_watching(
        self, watcher: Watcher, tail: Tail, notify: Callable[[str], None], stop: asyncio.Event
    ) -> None:
        name, settings = watcher.monitor.name, watcher.monitor.settings
        beat_at, told = -math.inf, None
        while not stop.is_set():
            position, outcome = 0, Outcome()
            try:
                position = await last_position(self._log)
                outcome = await watcher.look(patience=0, least_interval=settings.least_interval)
                if time.monotonic() - beat_at >= _BETWEEN_BEATS:
                    if outcome.mails:  # they are on their way, not stuck
                        await wait_for_stop(stop, GATHER_SECONDS)
                    beat_at = time.monotonic() if await self._beat(name, outcome) else beat_at
            except LeaseHeld:
                outcome.wait = GATHER_SECONDS
            except Exception as error:  # one monitor's trouble must not end the service
                outcome = Outcome(trouble=describe(error), wait=_AFTER_TROUBLE)
            if outcome.trouble and outcome.trouble != told:
                notify(f"error: monitor {name}: {(told := outcome.trouble)}")
            if outcome.wait:
                await wait_for_stop(stop, min(outcome.wait, URGENT_INTERVAL))
            elif watcher.monitor.source:
                await wait_for_stop(stop, settings.poll_every)
            else:
                await until_news(tail, position, stop, settings.poll_every)
                await wait_for_stop(stop, GATHER_SECONDS)

    async def keep_sending(
        self, courier: Courier, tail: Tail, notify: Callable[[str], None], stop: asyncio.Event
    ) -> None:
        at_once = True  # the settings may have been mended
        while not stop.is_set():
            try:
                position = await last_position(self._log)
                await courier.deliver(at_once=at_once, patience=0, stop=stop)
                at_once, due = False, time.monotonic() + min(await courier.next_attempt(), 60)
                while not stop.is_set() and (left := due - time.monotonic()) > 0:
                    await until_news(tail, position, stop, left)
                    before, position = position, await last_position(self._log)
                    if await self._log.read(after=before, types=("mail.queued", "mail.requeued"), limit=1):
                        break
                    await wait_for_stop(stop, min(left, GATHER_SECONDS / 4))
            except LeaseHeld:
                await wait_for_stop(stop, GATHER_SECONDS)
            except Exception as error:
                notify(f"error: mail waits: {describe(error)}")
                await wait_for_stop(stop, _AFTER_TROUBLE)

    async def keep_telling_approvers(
        self, in_force: Callable[[], Config], tail: Tail, notify: Callable[[str], None], stop: asyncio.Event
    ) -> None:
        while not stop.is_set():
            try:
                position = await last_position(self._log)
                await tell_approvers(in_force(), self._storage)
                await until_news(tail, position, stop, 60)
                await wait_for_stop(stop, GATHER_SECONDS)
            except Exception as error:
                notify(f"error: approvers are not told yet: {describe(error)}")
                await wait_for_stop(stop, _AFTER_TROUBLE)

    async def _condition_of(self, kind: str, id: str) -> Condition:
        return await (self._of_routine(id) if kind == "routine" else self._of_transfer(id))

    async def _of_routine(self, name: str) -> Condition:
        """Read in the order in which a run that ends gives them up, so that a failure is seen in one of them."""
        lease = records.lease_name(name)
        is_held = lease in await self._log.holders(lease)
        runs = await records.open_runs(self._log, name)
        for (task, _), unit in (each for run in runs for each in run.units.items()):
            if unit.result and unit.result.state == "failed":
                return Condition(error=f"failed at {task}: {unit.result.message[:500]}")
        outcome = await self._log.mark(records.OUTCOMES + name)
        if outcome and outcome["needs_attention"]:
            return Condition(error=outcome["message"].removeprefix(f"{name}: "))
        return Condition(running=is_held and not runs)  # a poll has no record until it ends

    async def _of_transfer(self, transfer_id: str) -> Condition:
        ledger = await Ledger.load(self._log, transfer_id)
        faults = Counter[str](
            each.state for each in concerns_in(transfer_id, ledger) if each.id and each.is_fault
        )
        faults.update([state_of(each) async for each in troubles(self._log, f"{transfer_id}/")])
        error = ledger.trouble.data["error"] if ledger.trouble else None
        return Condition(faults, error, running=bool(ledger.unfinished_runs))
