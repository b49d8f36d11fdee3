"""The commands that read or settle the log, such as `trace`, `resolve`, `settle` and `verify`."""

from argparse import Namespace
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict
from functools import wraps

from ferrybus.audit import signing
from ferrybus.audit.checking import Findings, check_trail
from ferrybus.audit.checkpoints import files_at, read_checkpoint
from ferrybus.bus.store import LogError, LogStore
from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE, FAILED
from ferrybus.config.loading import read_config, read_home
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.text import count
from ferrybus.service import decisions
from ferrybus.service.housekeeping.cleanings import last_cleaning
from ferrybus.service.mailboxes.stories import with_mailbox_events
from ferrybus.service.replies import match_replies
from ferrybus.service.storage.opening import open_storage
from ferrybus.transfer import mounts
from ferrybus.transfer.actions import resolve as resolution
from ferrybus.transfer.actions import trace as story
from ferrybus.transfer.actions import verify as invariants
from ferrybus.transfer.actions.description import Decision
from ferrybus.transfer.context import Storage


def _with_storage(
    command: Callable[[Namespace, Storage], Awaitable[int]],
) -> Callable[[Namespace], Awaitable[int]]:
    @wraps(command)
    async def start(options: Namespace) -> int:
        async with open_storage(read_home(options.config), create=False) as storage:
            return await command(options, storage)

    return start


@_with_storage
async def trace(options: Namespace, storage: Storage) -> int:
    stories = await story.trace(storage.log, options.name, or_any_value=True)
    stories = await story.with_uses(storage.log, stories, options.name)
    stories = await with_mailbox_events(storage.log, stories, options.name)
    if not stories:
        output.complain(f"the log has no file called '{options.name}'. A glob works too, in quotes: '*part*'")
        return FAILED
    for number, events in enumerate(stories):
        if options.json:
            for event in events:
                output.show_event(event, as_json=True)
        else:
            if number:
                output.say()
            output.show_story(shown := story.without_other_parts(events, options.name))
            if others := len(events) - len(shown):
                whole = f"ferrybus trace {output.subject_of(events).headers['pickup']}"
                output.say(f"  Left out: {count(others, 'event')} of its other parts. See `{whole}`.")
    return DONE


@_with_storage
async def resolve(options: Namespace, storage: Storage) -> int:
    await _decide(options, storage, [options.id], options.decision, options.member)
    return DONE


@_with_storage
async def decide_on_held(options: Namespace, storage: Storage) -> int:
    if bool(options.ids) == bool(options.all):
        raise UsageError("give either the ids that `ferrybus status` shows, or --all TRANSFER.")
    ids = options.ids or await resolution.held_files(storage.log, options.all)
    if not ids:
        raise UsageError(f"'{options.all}' has no held files. Name the transfer as `ferrybus status` does.")
    await _decide(options, storage, ids, options.command)
    return DONE


@_with_storage
async def settle(options: Namespace, storage: Storage) -> int:
    if bool(options.ids) == bool(options.all):
        raise UsageError("give either the ids that `ferrybus status` shows, or --all TRANSFER.")
    await match_replies(storage.log)  # a reply that has been fetched goes before a person's word
    for event in await decisions.settle_replies(
        storage.log, options.ids, options.decision, options.reason, all_of=options.all or ""
    ):
        output.answer(event.as_json(), f"{event.message}.", as_json=options.json)
    return DONE


async def _decide(
    options: Namespace, storage: Storage, ids: Sequence[str], decision: Decision, member: str | None = None
) -> None:
    """Runs are queued last, or the first would keep the other decisions waiting."""
    by_transfer = {}
    try:
        for id in ids:
            transfer_id, event = await resolution.resolve(storage.log, id, decision, options.reason, member)
            by_transfer[transfer_id] = event
            output.answer(event.as_json(), f"{event.message}.", as_json=options.json)
    finally:
        for event in by_transfer.values():
            sequel = await decisions.follow_up(storage.log, lambda: read_config(options.config, []), event)
            if not options.json:
                output.say(sequel.message)


@_with_storage
async def forget_mounts(options: Namespace, storage: Storage) -> int:
    if not (points := await mounts.forget_mounts(storage.log, options.name)):
        raise UsageError(
            f"no mounts are remembered for '{options.name}'. Name the transfer as the error does."
        )
    output.say(f"Forgot {', '.join(points)}. The next run uses the folders as they are then.")
    return DONE


@_with_storage
async def verify(options: Namespace, storage: Storage) -> int:
    trail = Findings()
    try:
        verdict = await invariants.verify(storage)
    except LogError as error:
        verdict = invariants.Verdict(violations=[str(error)])
    try:
        trail = await _verify_trail(options, storage.log)
    except LogError as error:
        trail.complain(str(error))
    facts = asdict(trail)
    verdict.violations += facts.pop("violations")
    if options.json:
        output.say_json({"ok": not verdict.violations, **asdict(verdict), "audit": facts})
    else:
        for violation in verdict.violations:
            output.say(violation, "error")
        output.say(_trail_summary(trail))
        outcome = count(len(verdict.violations), "violation") if verdict.violations else "all invariants hold"
        output.say(f"{count(verdict.events, 'event')}, {count(verdict.files, 'file')}: {outcome}")
    return FAILED if verdict.violations else DONE


async def _verify_trail(options: Namespace, log: LogStore) -> Findings:
    if options.key and not options.checkpoint:
        raise UsageError("--key is for checking the signatures of checkpoints. Name some with --checkpoint.")
    keys = signing.read_public_keys(options.key) if options.key else await signing.public_keys(log)
    checkpoints, refused = [], []
    for path in files_at(options.checkpoint):
        try:
            checkpoints.append(read_checkpoint(path, keys))
        except signing.BadSignature as error:
            refused.append(str(error))

    async def cleaned_up_to() -> int:
        return (await last_cleaning(log)).up_to

    findings = await check_trail(log, checkpoints, cleaned_up_to=cleaned_up_to)
    for each in refused:
        findings.complain(each)
    return findings


def _trail_summary(trail: Findings) -> str:
    since = f" since {str(trail.since)[:10]}" if trail.since else ""
    if trail.vouched_for:
        proof = f"a checkpoint vouches for those up to {trail.vouched_for}"
    else:
        proof = "no checkpoint vouches for them" + ("" if trail.checkpoints else " (see --checkpoint)")
    return f"audit trail: {count(trail.records, 'record')}{since}; {proof}"
