"""Emptying the outbox. Each mail's outcome is committed before the next is begun, so a kill repeats at most one."""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from ferrybus.bus.content import ContentError, ContentStore
from ferrybus.bus.events import Event
from ferrybus.bus.store import Lease, LogStore
from ferrybus.endpoints.mail.headers import address
from ferrybus.endpoints.mail.settings import SmtpSettings
from ferrybus.foundation import clock
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.text import printable
from ferrybus.monitor import backlog, outbox
from ferrybus.monitor.addressing import readdressed
from ferrybus.monitor.outbox import Mail, Outage
from ferrybus.monitor.settings import MonitorSettings

if TYPE_CHECKING:
    from ferrybus.endpoints.mail.smtp import Result, SmtpSession
    from ferrybus.monitor.channels import ChannelSession

FIRST_PAUSE = 2.0
_LONGEST_PAUSE = 900.0
_AFTER_REFUSED_LOGIN = 300.0  # quick retries would lock the account
_TRIES_IN_FRONT = 3  # then a mail lets the others go first, in case it is what the server chokes on


@dataclass(frozen=True)
class Courier:
    """For the mail server, or for one channel."""

    log: LogStore
    content: ContentStore
    server: SmtpSettings | Secret  # or the channel's URL
    monitors: Mapping[str, MonitorSettings]  # by their keys, as they are configured now
    channel: str = ""
    # By mail, who has it until the log says so. Else a log that cannot be written would mean endless repeats.
    _unrecorded: dict[str, list[str]] = field(default_factory=dict)

    async def next_attempt(self) -> float:
        """In how many seconds something is due. Infinite if nothing waits."""
        mails = await self._own_mails()
        soonest = min((_wait(each.retry_at) for each in mails if _has_work(each)), default=math.inf)
        outage = (await outbox.outages(self.log)).get(self.channel) if soonest < math.inf else None
        return max(soonest, _wait(outage.retry_at)) if outage else soonest

    async def deliver(
        self, *, at_once: bool, patience: float, seconds: float = math.inf, stop: asyncio.Event | None = None
    ) -> list[Mail]:
        """Returns the mails that are done. It begins none after `seconds`, or once `stop` is set.

        Raises LeaseHeld if another process is at it for longer than `patience`.
        """
        wait, deadline, done = await self.next_attempt(), time.monotonic() + seconds, list[Mail]()
        if wait == math.inf or (wait and not at_once):
            return done
        from ferrybus.endpoints.mail.smtp import Unusable

        async with outbox.turn(self.log, outbox.lease_of(self.channel), patience) as lease:
            session, outage = self._session(), (await outbox.outages(self.log)).get(self.channel)
            if outage and _wait(outage.retry_at) and not at_once:
                return done
            if self.channel:
                await self._take_over(lease)
                if outage:
                    await self._summarise(lease)
            mails = await self._own_mails()
            due = [each for each in mails if _has_work(each) and (at_once or not _wait(each.retry_at))]
            try:
                for mail in sorted(due, key=lambda each: each.attempts // _TRIES_IN_FRONT):
                    accepted = len(mail.accepted)
                    try:
                        events = [await self._attempt(mail, session)]
                    except Unusable as error:
                        least = _AFTER_REFUSED_LOGIN if error.refused_login else 0
                        events = [_outage_event(self.channel, outage, str(error), least)]
                        if error.in_mail:
                            mail.unanswered += 1
                            events.append(_deferral(mail, str(error)))
                        await self.log.append(events, lease=lease)
                        break
                    if outage:
                        outage = None
                        events.append(_recovery_event(self.channel))
                    has_gone = len(mail.accepted) > accepted
                    await _commit(self.log, self.content, lease, mail, events, has_gone=has_gone)
                    self._unrecorded.pop(mail.id, None)
                    done += [mail] if events[0].effect == "close" else []
                    if time.monotonic() > deadline or (stop and stop.is_set()):
                        break
                await session.close()
            finally:
                session.abort()
        return done

    async def _own_mails(self) -> list[Mail]:
        return await _waiting_for(self.log, self.monitors, self.channel)

    async def _take_over(self, lease: Lease) -> None:
        """From a channel that this one replaces. Once that is on record, `status` shows this one's trouble."""
        stored = {mail.id: mail.channel for mail in await outbox.waiting(self.log)}
        if moved := [
            each for each in await self._own_mails() if stored.get(each.id, self.channel) != self.channel
        ]:
            events = [each.event("mail.requeued", f"is now for {self.channel}") for each in moved]
            await self.log.append(events, lease=lease)

    async def _summarise(self, lease: Lease) -> None:
        for summary, replaced in backlog.summarised(await self._own_mails()):
            await self.log.append(backlog.events_for(summary, replaced), lease=lease)
            for each in replaced:
                await self.content.release(each.holder)

    def _session(self) -> "SmtpSession | ChannelSession":
        if isinstance(self.server, Secret):
            from ferrybus.monitor.channels import ChannelSession

            return ChannelSession(self.channel, self.server)
        from ferrybus.endpoints.mail.smtp import SmtpSession

        return SmtpSession(self.server)

    async def _attempt(self, mail: Mail, session: "SmtpSession | ChannelSession") -> Event:
        deferred: dict[str, str] = {}
        mail.accepted += [each for each in self._unrecorded.get(mail.id, ()) if each not in mail.accepted]
        if mail.pending:
            try:
                composed = (
                    backlog.text_of(mail)
                    if mail.lines
                    else await outbox.fetch(self.content, mail.holder, mail.sha256)
                )
            except ContentError as error:
                return _deferral(mail, str(error))
            if isinstance(self.server, SmtpSettings):
                composed = address(composed, self.server.sender, mail.to)
            result: Result = await session.send(composed, mail.pending, mail.unanswered)
            mail.accepted += result.accepted
            self._unrecorded[mail.id] = mail.accepted
            mail.refused |= result.refused
            deferred = result.deferred
        if deferred:
            return _deferral(mail, describe_answers(deferred))
        mail.error = None
        if mail.refused:
            return mail.event("mail.refused", f"is refused: {describe_answers(mail.refused)}", "error")
        return mail.event("mail.sent", f"is sent to {', '.join(mail.accepted)}", closes=True)


async def settle(
    log: LogStore,
    content: ContentStore,
    monitors: Mapping[str, MonitorSettings],
    action: Literal["retry", "drop"],
    id: str,
    by: str,
    patience: float,
) -> list[Mail]:
    """Of the mail with that id, or of `all`. A retry ends the back-off, so whoever delivers does so now."""
    named = [readdressed(mail, monitors) for mail in await outbox.waiting(log) if id in ("all", mail.id)]
    settled: list[Mail] = []
    for channel in dict.fromkeys(mail.channel for mail in named):
        async with outbox.turn(log, outbox.lease_of(channel), patience) as lease:
            mails = [mail for mail in await _waiting_for(log, monitors, channel) if id in ("all", mail.id)]
            for mail in mails:
                if action == "drop":
                    event = mail.event("mail.dropped", f"is dropped by {by}", "warning", closes=True)
                    event = replace(event, data={**event.data, "by": by})
                else:
                    mail = replace(mail, refused={}, attempts=0, retry_at=0)
                    event = mail.event("mail.requeued", f"is to be tried again, as {by} asks")
                await _commit(log, content, lease, mail, [event])
            if action == "retry" and mails and (outage := (await outbox.outages(log)).get(channel)):
                event = Event(
                    type="mail.requeued",
                    message=printable(f"{channel or 'the mail server'} is to be tried again, as {by} asks"),
                    data=asdict(replace(outage, retry_at=0)),
                    stream=outbox.outage_stream(channel),
                    effect="snapshot",
                )
                await log.append([event], lease=lease)
        settled += mails
    if not settled and id != "all":
        raise UsageError(f"no mail with the id '{id}' is waiting. `ferrybus mail list` shows them.")
    return settled


async def _waiting_for(log: LogStore, monitors: Mapping[str, MonitorSettings], channel: str) -> list[Mail]:
    mails = (readdressed(mail, monitors) for mail in await outbox.waiting(log))
    return [mail for mail in mails if mail.channel == channel]


async def _commit(
    log: LogStore,
    content: ContentStore,
    lease: Lease,
    mail: Mail,
    events: Sequence[Event],
    *,
    has_gone: bool = False,
) -> None:
    sent = {outbox.SENT + mail.owner: {"time": clock.timestamp(events[0].time)}} if has_gone else {}
    await log.append(events, lease=lease, marks=sent)
    if events[0].effect == "close":
        await content.release(mail.holder)


def describe_answers(answers: Mapping[str, str]) -> str:
    by_answer: dict[str, list[str]] = {}
    for recipient, answer in answers.items():
        by_answer.setdefault(answer, []).append(recipient)
    return "; ".join(f"{', '.join(recipients)}: {answer}" for answer, recipients in by_answer.items())[:2000]


def _has_work(mail: Mail) -> bool:
    """Without recipients to try it is done, unless it stays open for a refusal."""
    return bool(mail.pending) or not mail.refused


def _deferral(mail: Mail, error: str) -> Event:
    mail.error, mail.retry_at, mail.attempts = error, _retry_time(mail.attempts), mail.attempts + 1
    return mail.event("mail.deferred", f"waits: {error}", "warning")


def _recovery_event(channel: str) -> Event:
    message = printable(f"{channel} takes notices again") if channel else "mail goes again"
    return Event(type="mail.recovered", message=message, stream=outbox.outage_stream(channel), effect="close")


def _outage_event(channel: str, before: Outage | None, error: str, least_pause: float) -> Event:
    attempts = before.attempts if before else 0
    return Event(
        type="mail.failing",
        message=f"{'a notice' if channel else 'mail'} waits: {error}",
        level="error",
        data=asdict(Outage(error, attempts + 1, _retry_time(attempts, least_pause), channel)),
        stream=outbox.outage_stream(channel),
        effect="snapshot",
    )


def _retry_time(failures: int, least_pause: float = 0) -> float:
    pause = min(FIRST_PAUSE * 2.0 ** min(failures, 20), _LONGEST_PAUSE)
    return clock.now().timestamp() + max(pause, least_pause)


def _wait(retry_at: float) -> float:
    seconds = retry_at - clock.now().timestamp()
    return seconds if 0 < seconds <= _LONGEST_PAUSE else 0  # a longer one means that the clock was set back
