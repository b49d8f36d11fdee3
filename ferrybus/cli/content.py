"""`ferrybus fetch` and `ferrybus replay`."""

import asyncio
import os
import posixpath
import sys
from argparse import Namespace
from dataclasses import replace

from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE
from ferrybus.cli.run import carry_out
from ferrybus.config.checks.cross_checks import load_config
from ferrybus.config.loading import read_config, read_home
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.text import byte_size
from ferrybus.foundation.users import current_user
from ferrybus.routines.tasks.transfer_replay import still_configured
from ferrybus.service.storage.opening import open_storage
from ferrybus.transfer.actions.replay import (
    Replay,
    ReplayFeed,
    fetch_retained,
    find_record,
    prepare_replay,
)
from ferrybus.transfer.definition import Transfer


async def fetch(options: Namespace) -> int:
    if options.output is None and sys.stdout.isatty():
        raise UsageError("a file's bytes can upset a terminal. Give -o FILE, or pipe the output.")
    if options.output and os.path.lexists(options.output):
        raise UsageError(f"{options.output} exists already. Choose another name.")
    async with open_storage(read_home(options.config), create=False) as storage:
        record = await find_record(storage, options.id)
        by_hash = options.id if options.id in record.hashes else None
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        descriptor = os.open(options.output, flags, 0o600) if options.output else os.dup(sys.stdout.fileno())
        try:
            with open(descriptor, "wb") as file:
                async for chunk in await fetch_retained(
                    storage, record, options.sha256 or by_hash, current_user()
                ):
                    file.write(chunk)
        except BaseException:
            if options.output:
                os.unlink(options.output)
            raise
    return DONE


def replay(options: Namespace) -> int:
    if not (options.reason.strip() or options.dry_run):
        raise UsageError(
            "the receiver will get this file a second time. Say why, for the record: --reason TEXT"
        )
    prepared = asyncio.run(_prepare(options))
    transfer_id = prepared.record.transfer_id
    names = [
        each.name
        for each in read_config(options.config, []).transfers.values()
        if transfer_id in each.part_ids
    ]
    config = load_config(options.config, only=names)
    if not names:
        raise UsageError(f"its transfer '{transfer_id}' is no longer configured, so it has no destination.")
    (transfer,) = (each for each in config.parts(names[0]) if each.id == transfer_id)
    prepared, gone = still_configured(prepared, transfer)
    if gone:
        output.complain(f"warning: not replayed to {', '.join(gone)}: no longer configured", "warning")
    if options.dry_run:
        _show(transfer, prepared, as_json=options.json)
        return DONE
    return asyncio.run(carry_out(config, names[0], options, replay=ReplayFeed(prepared)))


async def _prepare(options: Namespace) -> Replay:
    async with open_storage(read_home(options.config), create=False) as storage:
        record = await find_record(storage, options.id)
        return await prepare_replay(storage, record, options.reason, member=options.member)


def _show(transfer: Transfer, prepared: Replay, *, as_json: bool) -> None:
    record = prepared.record
    for each in prepared.plan.values():
        destination = transfer.destinations[each.destination]
        macros = replace(
            transfer.macros(record.naming, each.name, each.values), guid=each.guid, sequence=each.sequence
        )
        place = destination.connection.show(
            posixpath.join(*destination.target(macros, posixpath.dirname(record.name)))
        )
        facts = {"source_name": record.name, "destination": place, "size": each.size, "sha256": each.sha256}
        line = f"{record.name} -> {place} ({byte_size(each.size)}); nothing was sent"
        output.answer(facts, line, as_json=as_json)
