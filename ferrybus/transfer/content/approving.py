"""Where a file stops for approval: at an `approve` step, and before a replay.

An approval belongs to one pickup and to the bytes that reached the step. An approved file starts over from its source,
so every other check is made again, and the step lets it by only if the same bytes reach it.
"""

from collections.abc import Collection, Iterable, Sequence
from contextlib import aclosing

from ferrybus.processing_steps import File
from ferrybus.processing_steps.approve import Approve
from ferrybus.transfer.content.payload import read_held
from ferrybus.transfer.context import Run
from ferrybus.transfer.faults import FileFault, Unapproved
from ferrybus.transfer.record.approval import Request, Rule, Subject
from ferrybus.transfer.record.state import Pickup, Planned

_MOST_FILES = 1000  # in a request, which is one event and one page


def rule_of(step: Approve) -> Rule:
    settings = step.settings
    return Rule(settings.approvers, list(settings.by or ()))


async def require_approval(
    run: Run, pickup: Pickup, step: Approve, files: Sequence[tuple[File, str]]
) -> None:
    """`files` are those that need it, each with the reason. Until they have it, no part of the pickup goes."""
    if len(files) > _MOST_FILES:
        raise FileFault(
            f"{len(files):,} of its parts need approval, and the limit is {_MOST_FILES:,}. "
            "Put 'approve' before the step that makes them."
        )
    subjects = [Subject(each.name, each.size, each.sha256, each.values) for each, _ in files]
    request = Request(files[0][1], subjects, [rule_of(step)])
    if not request.missing(pickup.approvals):
        return
    if pickup.approvals and not request.given(pickup.approvals):
        request = request._replace(
            why=f"{request.why}, and these are not the bytes that were approved before"
        )
    for file, _ in files:
        async with aclosing(read_held(run, file)) as chunks:
            await run.storage.content.put(run.spool_of(pickup.id), chunks)
    raise Unapproved(request)


def request_for_replay(run: Run, plan: Iterable[Planned], earlier: Collection[Request]) -> Request | None:
    """It passes no step, so no condition can be tested. `earlier` are the requests of the first delivery."""
    rules = [rule_of(step) for _, step in run.transfer.steps if isinstance(step, Approve)]
    rules = rules or [rule for each in earlier for rule in each.rules]
    files = {each.sha256: Subject(each.name, each.size, each.sha256, each.values) for each in plan}
    why = "it is a replay, and the receiver would get it a second time"
    return Request(why, list(files.values()), rules) if rules else None
