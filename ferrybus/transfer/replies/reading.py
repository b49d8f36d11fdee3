"""What a fetched file says to each transfer that awaits replies. It is read after the fetching transfer's steps."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from ferrybus.foundation.globs import composed
from ferrybus.processing_steps import BadContent, File, StepError
from ferrybus.processing_steps.conditions import which_hold
from ferrybus.transfer.context import Run
from ferrybus.transfer.faults import FileFault, Unfit
from ferrybus.transfer.record.reply_events import SEVERITY, Answer, Reply, Verdict, reply_received
from ferrybus.transfer.record.state import Pickup
from ferrybus.transfer.replies.settings import Asker
from ferrybus.transfer.step_room import in_step_thread

_VERDICTS: dict[str, Verdict] = {"refused_if": "refused", "pending_if": "pending", "accepted_if": "accepted"}
_REASON = "reason"  # a value that is shown although no condition names it
_IN_ONE_EVENT = 100


async def record_replies(run: Run, pickup: Pickup, files: Sequence[File]) -> None:
    """Before the file goes on, so that a refusal is known even while its destination is down."""
    askers = run.transfer.askers
    read = partial(_replies_in, files, askers, run.check_stop)
    looks_inside = any(
        each.xpath or each.regex for asker in askers for each in asker.settings.conditions.values()
    )
    try:
        replies = await in_step_thread(read) if looks_inside or files[1:] else read()
    except StepError as error:
        kind = Unfit if isinstance(error, BadContent) else FileFault
        raise kind(f"it cannot be read as a reply: {error}") from error
    # The worst first, or a file would count as accepted until the next part of the same reply refused it.
    replies.sort(key=lambda reply: -max(SEVERITY[each.verdict] for each in reply.answers))
    starts = range(0, len(replies), _IN_ONE_EVENT)
    await run.journal.commit(*(reply_received(pickup, replies[at : at + _IN_ONE_EVENT]) for at in starts))


def _replies_in(
    files: Sequence[File], askers: Sequence[Asker], check_stop: Callable[[], None]
) -> list[Reply]:
    replies = (
        Reply(file.sha256, [answer for each in askers if (answer := _answer(file, each, check_stop))])
        for file in files
    )
    return [each for each in replies if each.answers]


def _answer(file: File, asker: Asker, check_stop: Callable[[], None]) -> Answer | None:
    settings, conditions = asker.settings, asker.settings.conditions
    holds = dict(zip(conditions, which_hold(conditions.values(), file, check_stop), strict=True))
    if not holds.get("when", True):
        return None
    verdict: Verdict = next((verdict for key, verdict in _VERDICTS.items() if holds.get(key)), "unclear")
    named = [name for key, each in conditions.items() if key != "when" for name in each.value or ()]
    shown = [name for name in dict.fromkeys([*named, _REASON]) if name in file.values]
    return Answer(
        asker.transfer,
        asker.route,
        asker.routes,
        settings.key,
        composed(file.values.get(settings.key, "")),
        verdict,
        ", ".join(f"{name}={file.values[name]}" for name in shown),
        bool(settings.order_by),
        _rank(file.values.get(settings.order_by or "", "")),
    )


def _rank(text: str) -> int | None:
    if re.fullmatch("[0-9]{1,30}", text):
        return int(text)
    with suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(text)
        return round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 10**6)
    return None
