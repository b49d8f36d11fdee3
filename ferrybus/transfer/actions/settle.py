"""A person's word on a file that is refused or overdue, or on a reply that is unclear or unmatched."""

from collections.abc import Sequence

from ferrybus.bus.event_types import ReplyEvent
from ferrybus.bus.events import Event
from ferrybus.bus.store import LogStore
from ferrybus.foundation.errors import UsageError
from ferrybus.transfer.actions.description import Settlement, describe_reply
from ferrybus.transfer.definition import split_id
from ferrybus.transfer.record.fact import Ruling
from ferrybus.transfer.replies.standing import STREAMS, Subject, state_of, troubles

_SHORTEST_ID = 4
_SAYS = {
    "accepted": "says that the receiver has accepted it",
    "refused": "says that the receiver has refused it, or does not have it",
    "dismiss": "says that this has been dealt with",
}


async def troubles_named(log: LogStore, id: str, decision: Settlement) -> list[Event]:
    """By FILE/TAG, or by a file's id for all of its troubles that take the decision."""
    file, _, tag = id.partition("/")
    found, after = list[Event](), ""
    while len(file) >= _SHORTEST_ID and (page := await log.open_streams(STREAMS, after=after, limit=1)):
        transfer_id = next(iter(page)).split("/")[1]
        found += [each async for each in troubles(log, f"{transfer_id}/{file}")]
        after = f"{STREAMS}{transfer_id}/~"  # past all of its streams
    found = [each for each in found if tag in ("", Subject.of_trouble(each).tag)]
    if len({each.headers["pickup"] for each in found}) != 1:
        problem = "give more of" if found else "nothing about a reply is open for"
        raise UsageError(f"{problem} the id '{id}'. `ferrybus status` shows the ids.")
    if not (fitting := _taking(found, decision)):
        options = " or ".join(f"--{each.decision}" for each in describe_reply(found[0]).choices)
        raise UsageError(f"{found[0].message}. So it takes only {options}.")
    # An answer from one receiver must not settle what concerns another.
    if len({str(each.data.get("of")).partition(":")[2] for each in fitting}) > 1:
        ids = ", ".join(Subject.of_trouble(each).id for each in fitting[:5])
        raise UsageError(f"{found[0].headers['file']} is open for several receivers. Decide for each: {ids}")
    return fitting


async def troubles_of_transfer(log: LogStore, transfer_id: str, decision: Settlement) -> list[Event]:
    """Those that take the decision. With a group as the source, of every member."""
    found = [
        each
        async for each in troubles(log, transfer_id)
        if transfer_id in (own := Subject.of_trouble(each).transfer_id, split_id(own)[0])
    ]
    if not (fitting := _taking(found, decision)):
        raise UsageError(
            f"nothing of '{transfer_id}' takes --{decision}. Name the transfer as `ferrybus status` does."
        )
    return fitting


def settlement(trouble: Event, ruling: Ruling) -> Event:
    """A reply that comes later still counts."""
    data = ruling._asdict() | {"was": state_of(trouble)}
    return Subject.of_trouble(trouble).event(
        ReplyEvent.SETTLED, f"{ruling.by} {_SAYS[ruling.decision]}", data
    )


def _taking(found: Sequence[Event], decision: Settlement) -> list[Event]:
    return [each for each in found if decision in dict(describe_reply(each).choices)]
