"""What to do with a delivery that the log has as staged: a pure function of what was found at the destination."""

from typing import Literal, NamedTuple

from ferrybus.endpoints import Answer
from ferrybus.foundation.errors import FerrybusError
from ferrybus.transfer.record.state import Method

Found = Literal[
    "staged",  # by this very try, which has done nothing with it yet
    "unseen",  # the account may not look, so only another rename can tell
    "temporary",  # the temporary file, of the right size
    "beginning",  # the first of our bytes, under the final name
    "repeatable",  # the receiver would still drop a second message with this id
    "published",  # by this very try
    "ours",  # the final file has our bytes
    "linked",  # it has, and so has the temporary name: a rename by link and unlink got half way
    "witness",  # neither file, but the witness: the receiver has taken the file
    "name_taken",  # and `if_exists` is `number`
    "unpublishable",  # the server has refused it, or lost a part of it
    "unpublished",  # nothing of ours has had the final name, and nothing of ours is left
    "unclear",
]
Action = Literal["publish", "renumber", "deliver", "withdraw", "start_afresh", "doubt"]


class Finding(NamedTuple):
    what: Found
    why: str = ""  # the reason for a withdrawal or a doubt
    size: int = 0  # of the beginning
    never_published: bool = False  # it is certain that no rename has happened
    refusal: FerrybusError | None = None  # to be raised once the delivery is settled
    answer: Answer | None = None


def decide(method: Method, found: Found, *, late: bool) -> Action:
    """`late` says that the file is past `not_after`."""
    match found:
        case "published" | "ours" | "linked" | "witness":
            return "deliver"
        case "staged" | "unseen":
            return "publish"
        case "temporary" | "beginning":  # an append that has begun cannot be taken back
            return "withdraw" if late and method != "append" else "publish"
        case "repeatable":  # the repeat may be the first to arrive
            return "doubt" if late else "publish"
        case "name_taken":
            return "renumber"
        case "unpublishable":
            return "withdraw"
        case "unpublished":
            return "start_afresh"
        case "unclear":
            return "doubt"
