"""Showing how the monitors and the outbox stand."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Self

from ferrybus.bus.store import LogStore
from ferrybus.cli import output
from ferrybus.foundation.text import count
from ferrybus.monitor import outbox
from ferrybus.monitor.memory import MonitorStatus
from ferrybus.monitor.trouble import trouble_of

_MOST_SHOWN = 10


@dataclass(frozen=True)
class Backlog:
    mails: Sequence[outbox.Mail]
    outages: Mapping[str, outbox.Outage]

    @classmethod
    async def load(cls, log: LogStore) -> Self:
        return cls(await outbox.waiting(log), await outbox.outages(log))

    def trouble_of(self, mail: outbox.Mail) -> str | None:
        return trouble_of(mail, self.outages)

    @property
    def is_fault(self) -> bool:
        return any(map(self.trouble_of, self.mails))

    def show(
        self, *, as_json: bool, say: Callable[[str, str], object] = output.say, all: bool = False
    ) -> None:
        shown = self.mails if as_json or all else self.mails[:_MOST_SHOWN]
        for mail in shown:
            state, trouble = "refused" if mail.refused else "waiting", self.trouble_of(mail)
            since = datetime.fromtimestamp(mail.queued_at, UTC)
            if as_json:
                facts = {
                    key: getattr(mail, key) for key in ("subject", "to", "message_id", "pending", "refused")
                }
                output.say_json({"mail": mail.id, "state": state, **facts, "since": since, "error": trouble})
                continue
            say(
                f"{mail.noun} {state}: {mail.subject}  (id {mail.id}, since {output.local_time(since)})",
                "error" if trouble else "info",
            )
            if trouble:
                say(f"  {trouble}", "info")
            if mail.channel and trouble:
                say(f"  Correct 'notify', or: ferrybus mail retry|drop {mail.id}", "info")
            elif mail.is_for_transfer_owner and mail.refused:
                say(
                    f"  Correct the transfer's 'owner' for later mail, and: ferrybus mail drop {mail.id}",
                    "info",
                )
            elif mail.refused:
                say(f"  Correct 'to', or: ferrybus mail retry|drop {mail.id}", "info")
        if more := len(self.mails) - len(shown):
            say(f"and {count(more, 'more mail')}: ferrybus mail list", "info")


def show_monitor(monitor: MonitorStatus, *, as_json: bool) -> None:
    if as_json:
        output.say_json(asdict(monitor))
        return
    since = (
        f" since {output.local_time(monitor.unread_since)}"
        if monitor.unread_since and not monitor.error
        else ""
    )
    last = f", last mail {output.local_time(monitor.last_mail)}" if monitor.last_mail else ""
    output.say(
        f"monitor {monitor.monitor}: {monitor.state}{since}{last}", "error" if monitor.error else "info"
    )
    if monitor.error:
        output.say(f"  {monitor.error}")
    if monitor.counting:
        output.say(f"  repeats of {', '.join(monitor.counting)} wait for a reminder")
