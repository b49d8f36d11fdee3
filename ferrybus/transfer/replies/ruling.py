"""What one reply means for one delivery. It is pure."""

from typing import NamedTuple

from ferrybus.transfer.record.reply_events import SEVERITY, Answer, Verdict
from ferrybus.transfer.replies.records import Heard, Ruled, Wait


class Outcome(NamedTuple):
    verdict: Verdict | None  # None if the file stands as it did
    remark: str = ""
    counts: bool = True  # whether further replies are compared with this one


def rank_of(heard: Heard, answer: Answer) -> int | None:
    return answer.rank if answer.is_ranked else heard.modified_ns


def fingerprint(heard: Heard, answer: Answer) -> str:
    """With the verdict, so that the same bytes count again once the conditions have been corrected."""
    return f"{heard.sha256[:24]} {answer.verdict}"


def is_stale(wait: Wait, heard: Heard, answer: Answer) -> bool:
    """Whether it is older than the reply that counts for that delivery, or is that very reply."""
    before, rank = wait.ruled, rank_of(heard, answer)
    if before is None or rank is None or before.rank is None or answer.is_ranked != before.is_ranked:
        return False
    return rank < before.rank or (rank == before.rank and fingerprint(heard, answer) in wait.seen)


def rule(wait: Wait, heard: Heard, answer: Answer) -> Outcome:
    """Where it cannot be told which of two replies is the later, the worse one counts.

    No acceptance clears a refusal, since a bank may refuse one payment and then accept the rest of the file.
    """
    before, verdict = wait.ruled, answer.verdict
    if verdict == "pending":
        return Outcome(None, "it settles nothing", counts=False)
    if before is None:
        return Outcome(verdict, "it came late" if wait.phase == "overdue" else "")
    order = _order(before, rank_of(heard, answer), is_ranked=answer.is_ranked)
    is_copy = fingerprint(heard, answer) in wait.seen  # one that is offered again has a new time
    if verdict == before.verdict:
        # It may refuse another payment in the file, after a person has settled the first.
        if verdict != "accepted" and not is_copy and heard.file.headers["pickup"] != before.by_file:
            return Outcome(
                verdict, "it follows an earlier refusal" if verdict == "refused" else "", order >= 0
            )
        return Outcome(None, "it changes nothing", counts=order > 0)
    if order < 0:
        if verdict == "refused" and before.verdict == "accepted" and not is_copy:
            return Outcome("unclear", "a later reply accepts the file, or the rest of it", counts=False)
        return Outcome(None, "it is older than the reply that counts", counts=False)
    if is_copy and before.verdict == "accepted":
        return Outcome("unclear", "it is a copy of an earlier reply, which a later one had changed")
    if SEVERITY[verdict] < SEVERITY[before.verdict]:
        if is_copy:
            return Outcome(None, "it is a copy of an earlier reply", counts=False)
        if order == 0:
            return Outcome(None, "nothing shows that it is later than the reply that counts", counts=False)
        if before.files > 1 and verdict == "accepted":  # each reply may be to another of them
            return Outcome("unclear", "the replies differ, and do not show which file each is for")
    if verdict == "accepted" and wait.was_refused:
        return Outcome("unclear", "an earlier reply has refused the file, or a part of it")
    return Outcome(verdict, f"it changes an earlier reply, by which the file was {before.verdict}")


def _order(before: Ruled, rank: int | None, *, is_ranked: bool) -> int:
    if rank is None or before.rank is None or is_ranked != before.is_ranked:
        return 0
    return (rank > before.rank) - (rank < before.rank)
