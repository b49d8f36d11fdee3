"""Telling approvers of the files that wait for them: once for each request, through the outbox."""

import shlex
import socket
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.store import LogStore
from ferrybus.bus.tail import last_position
from ferrybus.config.model import Config
from ferrybus.foundation.mail_addresses import split_mailbox
from ferrybus.foundation.text import byte_size, count, printable
from ferrybus.monitor import links, outbox
from ferrybus.monitor.message import Draft
from ferrybus.service.accounts.users import User, all_users
from ferrybus.service.approvals import approve_steps, why_not, with_the_right
from ferrybus.transfer.content.approving import rule_of
from ferrybus.transfer.context import Storage
from ferrybus.transfer.definition import split_id
from ferrybus.transfer.record.ledger import open_file
from ferrybus.transfer.record.state import Pickup

_OWNER = "approvals"
_TOLD = "approvals/told"  # the lease, and the mark of the position up to which they have been told
_PATIENCE = 10.0
_FEW_EVENTS = 1000  # so many are looked through again, rather than the mark being moved
_FILES_NAMED = 20


async def tell_approvers(config: Config, storage: Storage) -> None:
    """The mails and the mark are one commit. Files that ask together share a mail."""
    log = storage.log
    if not (config.smtp and any(map(approve_steps, config.transfers.values()))):
        return
    told, asking = await _told(log), [FileEvent.AWAITING_APPROVAL]
    if await last_position(log) - told < _FEW_EVENTS and not await log.read(
        after=told, types=asking, limit=1
    ):
        return
    async with outbox.turn(log, _TOLD, _PATIENCE) as lease:
        told, head, streams = await _told(log), await last_position(log), dict[str, None]()
        while page := await log.read(after=told, before=head + 1, types=asking):
            streams |= {each.stream: None for each in page if each.stream}
            told = page[-1].position
        users, letters = await all_users(log), defaultdict(list)
        for stream in streams:
            file, part_id = await open_file(log, stream), stream.split("/")[1]
            if isinstance(file, Pickup) and file.missing_approvals:
                to = tuple(dict.fromkeys(_addresses(config, part_id, file, users)))
                letters[split_id(part_id)[0], to].append(file)
        url, mails = config.console.url or await links.announced_console(log), []
        for (transfer_id, to), files in letters.items():
            if to:
                draft = _draft(config, transfer_id, files, url.rstrip("/"))
                mails.append(
                    await outbox.prepare(storage.content, _OWNER, draft, config.smtp.settings.sender, to)
                )
        await log.append(mails, lease=lease, marks={_TOLD: {"position": head}})
        await outbox.sweep(log, storage.content, _OWNER, lease, ())


async def _told(log: LogStore) -> int:
    return int((await log.mark(_TOLD) or {"position": 0})["position"])


def _addresses(config: Config, part_id: str, file: Pickup, users: Sequence[User]) -> Iterator[str]:
    """`notify` is read here and not from the request, which a gateway may have written."""
    assert file.request
    steps = [
        step for each in config.transfers.values() if part_id in each.part_ids for step in approve_steps(each)
    ]
    for step in [each for each in steps if rule_of(each) in file.request.rules] or steps:
        yield from step.settings.notify or ()
    for user in with_the_right(config, part_id, users):
        if not why_not(user.id, user.name, file.request, file.approvals):
            with suppress(ValueError):
                yield split_mailbox(user.name)[1]


def _draft(config: Config, transfer_id: str, files: Sequence[Pickup], url: str) -> Draft:
    """It has none of a file's values, which are for those who log in."""
    transfer = next((name for name, each in config.transfers.items() if each.id == transfer_id), transfer_id)
    what = f"{count(len(files), 'file')} wait" if files[1:] else f"{printable(files[0].name)} waits"
    lines = [f"{what} for approval in the transfer {transfer}.", ""]
    for file in files[:_FILES_NAMED]:
        assert file.request
        size = byte_size(sum(each.size for each in file.request.files))
        command = ["ferrybus", "approve", file.id, "--user", "NAME", "-c", str(config.files[0])]
        command += ["--env", config.environment] if config.environment else []
        lines += [
            printable(
                f"{file.name} ({size}) needs {count(file.missing_approvals, 'approval')}: {file.request.why}."
            ),
            *([f"  {url}{links.file_page(file.id)}"] if url else []),
            printable(f"  {shlex.join(command)}"),
            "",
        ]
    if more := files[_FILES_NAMED:]:
        where = f"{url}/transfers/approvals" if url else "`ferrybus status`"
        lines += [f"See {where} for {count(len(more), 'more file')}.", ""]
    return Draft(f"{transfer}: {what} for approval [{socket.gethostname()}]", "\n".join(lines))
