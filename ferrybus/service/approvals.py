"""Approving or declining a file. The command and the console both come here, with a user who has logged in."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogStore
from ferrybus.config.model import Config, TransferConfig
from ferrybus.foundation.errors import FerrybusError, UsageError
from ferrybus.foundation.text import count
from ferrybus.foundation.users import folded
from ferrybus.processing_steps.approve import Approve
from ferrybus.service.accounts.roles import scopes_of
from ferrybus.service.accounts.users import User, all_users
from ferrybus.transfer.actions.resolve import deciding_on
from ferrybus.transfer.definition import split_id
from ferrybus.transfer.record.approval import Approval, Request
from ferrybus.transfer.record.approval_events import file_approved, file_declined
from ferrybus.transfer.record.state import Pickup, Remembered

Answer = Literal["approve", "decline"]


class NotAnApprover(FerrybusError):
    pass


async def answer(
    log: LogStore, config: Config, user_id: str, file_id: str, sha256: str, given: Answer, reason: str = ""
) -> Event:
    """`sha256` is that of the request which the user was shown."""
    async with deciding_on(log, file_id) as (journal, file):
        request = request_of(file)
        assert isinstance(file, Pickup)
        # Read now, with the transfer's lease, as rights may have changed while we waited for it.
        entitled = {
            each.id: each for each in with_the_right(config, journal.transfer_id, await all_users(log))
        }
        if (user := entitled.get(user_id)) is None:
            raise NotAnApprover("only an operator or admin who can see its transfer may answer for a file.")
        if sha256 != request.sha256:
            raise FerrybusError(f"nothing is decided: {file.name} waits for the approval of other bytes.")
        lapsed = [each for each in file.approvals if each.user_id not in entitled]
        if given == "decline":
            if not any(rule.admits(user.name) for rule in request.rules):
                raise NotAnApprover(f"{user.name} is not among the approvers of {file.name}.")
            fact = file_declined(file, user.name, reason)
        elif refusal := why_not(
            user.id, user.name, request, [each for each in file.approvals if each not in lapsed]
        ):
            raise NotAnApprover(refusal)
        else:
            fact = file_approved(file, Approval(user.id, user.name, sha256), reason, lapsed)
        return (await journal.commit(fact))[0]


def request_of(file: Pickup | Remembered) -> Request:
    if not (isinstance(file, Pickup) and file.request and file.missing_approvals):
        raise UsageError(f"{file.name} does not wait for approval. `ferrybus status` shows what does.")
    if file.vanished:
        raise UsageError(f"{file.name} is no longer in its source, so there is nothing to decide.")
    return file.request


def with_the_right(config: Config, part_id: str, users: Iterable[User]) -> list[User]:
    """Those who may approve a file of that transfer, unless its step names only some."""
    transfer = next((each for each in config.transfers.values() if each.id == split_id(part_id)[0]), None)
    teams = {
        name for name, team in config.teams.items() if transfer and transfer.settings.group in team.groups
    }
    return [
        each
        for each in users
        if each.is_confirmed
        and "operate" in scopes_of(each.role)
        and (each.teams is None or teams.intersection(each.teams))
    ]


def approve_steps(transfer: TransferConfig) -> list[Approve]:
    return [each.step for each in transfer.steps if isinstance(each.step, Approve)]


def lack_of_approvers(config: Config, users: Sequence[User]) -> Iterator[tuple[str, str]]:
    """For `check`: a transfer's name, and what could keep its files waiting with the users that there are now."""
    for name, transfer in config.transfers.items():
        for settings in (each.settings for each in approve_steps(transfer)):
            able = {folded(each.name) for each in with_the_right(config, transfer.id, users)}
            if unable := [each for each in settings.by or () if folded(each) not in able]:
                yield (
                    name,
                    f"'by' names {', '.join(unable)}, but no such operator or admin can see this transfer.",
                )
            if len(able) < settings.approvers and not settings.by:
                needed = count(settings.approvers, "approval")
                yield (
                    name,
                    f"its files need {needed}, but {count(len(able), 'user')} can give one. Add an operator.",
                )


def why_not(user_id: str, name: str, request: Request, approvals: Iterable[Approval]) -> str | None:
    """None if the request waits for this user, who has the right."""
    approvals = request.given(approvals)
    if any(each.user_id == user_id for each in approvals):
        return f"{name} has already approved it. Another person must approve it too."
    rules = [rule for rule, _ in request.shortfalls(approvals)]
    if not any(rule.admits(name) for rule in rules):
        names = dict.fromkeys(each for rule in rules for each in rule.by)
        return f"{name} is not among those whose approval it needs: {', '.join(names)}."
    return None
