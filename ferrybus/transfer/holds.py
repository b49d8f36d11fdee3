"""Files that must not go without a person's word, such as late ones (`not_after`) and repeats (`duplicates`)."""

from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from ferrybus.foundation import clock
from ferrybus.foundation.text import rough_duration
from ferrybus.transfer.context import Run
from ferrybus.transfer.faults import Held
from ferrybus.transfer.record.fact import SourceRead
from ferrybus.transfer.record.ledger import Sent, stream_name
from ferrybus.transfer.record.state import Hold, Pickup


def hold_if_due(run: Run, pickup: Pickup, sha256: str, size: int, read: SourceRead) -> None:
    """With every reason, since a release waives only those that a person was shown."""
    reasons: dict[Hold, str | None] = {
        "late": why_late(run, pickup),
        "repeat": _why_repeat(run, pickup, sha256, size),
    }
    if holds := {kind: reason for kind, reason in reasons.items() if reason}:
        raise Held(holds, read)
    if run.transfer.settings.duplicates:  # of two files in flight together, only one goes
        run.on_their_way[sha256] = pickup


def cut_off(run: Run, pickup: Pickup) -> datetime | None:
    """The time after which it is late."""
    limit, zone = run.transfer.settings.not_after, run.transfer.settings.timezone
    if limit is None or "late" in pickup.waived or pickup.naming is None:
        return None
    found = min(datetime.fromisoformat(pickup.naming.time), pickup.found_at)
    if isinstance(limit, time):
        day = run.transfer.local(found).date()
        return datetime.combine(day, limit, ZoneInfo(zone) if zone else None).astimezone(UTC)
    modified = pickup.first_modified_ns or pickup.version.modified_ns
    born = min(found.timestamp(), float("inf") if modified is None else modified / 1e9)
    return datetime.fromtimestamp(max(born, 0) + limit, UTC)


def why_late(run: Run, pickup: Pickup) -> str | None:
    if (deadline := cut_off(run, pickup)) is None:
        return None
    limit, now = run.transfer.settings.not_after, run.transfer.now()
    if isinstance(limit, time):
        # Wall-clock times, so that a change of the clocks on that day does not move the cut-off.
        wall = datetime.combine(run.transfer.local(deadline).date(), limit)
        return f"it is late: not_after was {wall:%Y-%m-%d %H:%M}" if now.replace(tzinfo=None) > wall else None
    overdue = now.timestamp() - deadline.timestamp()
    age = rough_duration(overdue + (limit or 0))
    return f"it is late: {age} old, which is past not_after" if overdue > 0 else None


def _why_repeat(run: Run, pickup: Pickup, sha256: str, size: int) -> str | None:
    period, ledger = run.transfer.settings.duplicates, run.journal.ledger
    # All empty files are alike, and none can be paid twice.
    if period is None or size == 0 or "repeat" in pickup.waived:
        return None
    sent, rival = ledger.sent.get(sha256), run.on_their_way.get(sha256)
    if sent and sent.pickup != pickup.id and (clock.now() - sent.time).total_seconds() < period:
        return f"it has the same content as {sent.name}, sent {sent.time.astimezone():%Y-%m-%d %H:%M %Z}"
    is_open = rival and rival is not pickup and rival.id in ledger.pickups
    if rival and is_open and not (rival.set_aside or rival.held or (rival.vanished and rival.untouched)):
        return f"it has the same content as {rival.name}, which is on its way"
    return None


async def remember_content(run: Run, pickup: Pickup) -> None:
    """Before the pickup's stream closes, since until then the open stream is the memory."""
    reading, journal = pickup.reading, run.journal
    delivered = pickup.carried or any(each.state == "delivered" for each in pickup.deliveries.values())
    if reading is None or not delivered:
        return
    known = journal.ledger.sent.get(reading.sha256)
    if known is None or known.pickup != pickup.id:
        data = {"pickup": pickup.id, "name": pickup.name}
        stream = stream_name(run.transfer.id, "content", reading.sha256)
        event = journal.event(
            "content.remembered",
            f"a repeat of {pickup.name} will be held",
            data,
            stream=stream,
            effect="snapshot",
        )
        await journal.commit(event)
        journal.ledger.sent[reading.sha256] = Sent(pickup.id, pickup.name, event.time)


async def forget_old_content(run: Run) -> None:
    journal = run.journal
    if not journal.used:  # it can wait, and an idle run writes nothing
        return
    oldest = clock.now() - timedelta(seconds=run.transfer.settings.duplicates or 0)
    await journal.commit(
        *(
            journal.event(
                "content.forgotten",
                f"the content of {sent.name} may go again",
                stream=stream_name(run.transfer.id, "content", sha256),
                effect="close",
            )
            for sha256, sent in journal.ledger.sent.items()
            if sent.time <= oldest
        )
    )
