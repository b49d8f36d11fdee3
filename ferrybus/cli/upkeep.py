"""`ferrybus backup` and `ferrybus restore`."""

import asyncio
from argparse import Namespace
from dataclasses import asdict

from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE
from ferrybus.config.checks.cross_checks import load_config
from ferrybus.config.model import Config
from ferrybus.config.sections.housekeeping import settings_of
from ferrybus.config.sections.housekeeping_settings import StateBackupSettings
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.text import count
from ferrybus.service.housekeeping import backup_file, restoring
from ferrybus.service.housekeeping.backup import back_up, conclusion, require_storage
from ferrybus.service.storage.opening import open_storage


def backup(options: Namespace) -> int:
    if options.new_key:
        public = backup_file.new_key(options.new_key)
        if options.json:
            output.say_json({"public_key": public})
            return DONE
        output.say(
            f"Move {options.new_key} to a safe place away from this machine: no restore works without it."
        )
        output.say(f"Add this to the configuration: housekeeping: {{backup: {{encrypt_to: {public}}}}}")
        return DONE
    config = load_config(options.config, only=[])
    settings = settings_of(config.routines, "backup", StateBackupSettings)
    result = conclusion(
        config, settings, back_up(config, settings, asyncio.run(_prepare(config, settings)), lambda: None)
    )
    output.answer(result.data, result.message, as_json=options.json)
    return DONE


async def _prepare(config: Config, settings: StateBackupSettings) -> str:
    """Returns the log's id."""
    async with open_storage(config.home, create=True) as storage:
        await require_storage(storage.log, settings)
        return storage.log.log_id


def restore(options: Namespace) -> int:
    if options.in_place == bool(options.archive) or (options.in_place and (options.to or options.key)):
        raise UsageError("name a backup, or give --in-place without --to and --key.")
    if options.to is None and not options.in_place:
        time = restoring.inspect(options.archive, options.key)["time"]
        line = f"The backup of {time[:16]} UTC is whole. Nothing was written: --to FOLDER restores it."
        output.answer({"time": time}, line, as_json=options.json)
        return DONE
    sequences = dict(map(_sequence, options.sequence))
    restored = asyncio.run(
        restoring.restore_in_place(load_config(options.config, only=[]), sequences)
        if options.in_place
        else restoring.restore(options.archive, options.key, options.to, sequences)
    )
    if options.json:
        output.say_json(asdict(restored))
    else:
        _advise(restored)
    return DONE


def _sequence(text: str) -> tuple[str, int]:
    name, _, number = text.rpartition("=")
    if not (name and number.isdecimal() and len(number) < 19):
        raise UsageError(f"write --sequence TRANSFER=NUMBER, not '{text}'.")
    return name, int(number)


def _advise(restored: restoring.Restored) -> None:
    output.say(f"Restored {restored.config} as of {output.local_time(restored.time)}.")
    if restored.state_was:
        output.say(f"Its state is in {restored.state}. Point 'state' there; it was {restored.state_was}.")
    if restored.outside:
        output.say(f"Files from outside its folder are in {restored.outside}. Put them back.")
    if not restored.has_all_keys:
        output.say(
            f"Copy the private keys of encrypted values to {restored.state / 'keys'}: the backup has none."
        )
    if not restored.has_log:
        output.say("The log is in PostgreSQL, and was not touched. Nothing is paused.")
        output.say("If you restore the database too, run `ferrybus restore --in-place` before a node starts.")
        return
    output.say("Every transfer and routine is paused, because the log knows nothing of what has gone since.")
    output.say(
        "The next run holds the files that are in a source now. Then use `ferrybus release` or `drop`."
    )
    if restored.held:
        output.say(
            f"Held, as they may have gone since: {count(restored.held, 'file')}. See `ferrybus status`."
        )
    if restored.unconfirmed:
        output.say(
            "No user or token works until it is confirmed: `ferrybus user confirm`, `ferrybus token confirm`."
        )
    for name, number in restored.sequences.items():
        output.say(
            f"%Sequence% of {name} is at {number}. If it went further, restore with --sequence {name}=N."
        )
    output.say("When one is in order: `ferrybus resume NAME`.")
