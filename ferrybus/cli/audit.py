"""The commands that use the audit trail: `report`, `receipt`, `check-receipt` and `audit`."""

from argparse import Namespace
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import TypeAdapter, ValidationError

from ferrybus.audit import receipts, signing
from ferrybus.audit.checking import content_of
from ferrybus.audit.checkpoints import make_checkpoint
from ferrybus.audit.report import make_report
from ferrybus.audit.report_formats import Format, render
from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE, FAILED
from ferrybus.config.loading import read_config, read_home, read_state_folder, read_written
from ferrybus.foundation import clock
from ferrybus.foundation.errors import ConfigError, FerrybusError, Problem, UsageError
from ferrybus.foundation.settings import TimeZone
from ferrybus.service.storage.opening import log_exists, open_storage
from ferrybus.transfer.context import Storage

_MOST_LISTED = 20


async def report(options: Namespace) -> int:
    if options.csv and options.json:
        raise UsageError("give either --csv or --json.")
    zone = _zone(options.timezone)
    since, until = _period(options, zone, clock.now())
    format: Format = "csv" if options.csv else "json" if options.json else "table"
    connections = tuple(read_written(options.config)["connections"]) if options.partner else ()
    async with _open(options) as storage:
        made = await make_report(storage.log.trail, since, until, zone, options.partner, connections)
        if made.begins and format != "table":
            output.complain(f"The audit trail begins on {made.begins.astimezone(zone):%Y-%m-%d}.")
        async for piece in render(made, format, only_totals=options.totals):
            if not output.write_bytes(piece):
                break
    return DONE


async def receipt(options: Namespace) -> int:
    async with _open(options) as storage:
        found = await receipts.find_files(storage.log.trail, options.id)
        if not found:
            raise FerrybusError(
                f"the audit trail has no file '{options.id}'. `ferrybus report` lists their ids."
            )
        if len(found) > 1:
            for id, record in list(found.items())[-_MOST_LISTED:]:
                output.complain(f"{id}  {_line(record)}")
            raise UsageError(f"{len(found):,} files fit '{options.id}'. Name one by its id.")
        signed = await receipts.make_receipt(
            storage.log, read_state_folder(options.config), next(iter(found))
        )
    _hand_over(signed, options)
    return DONE


def check_receipt(options: Namespace) -> int:
    content = signing.read_signed(options.receipt, "receipt", signing.read_public_keys(options.key))
    if options.json:
        output.say_json(content)
        return DONE
    output.say(
        f"The signature is good. It was made at {content['time'][:19]} UTC, for the file {content['file']}."
    )
    for record in content["records"]:
        output.say(f"  {record['time'][:19]} UTC  {record['type']}  {record['message']}")
        for key in ("receiver", "size", "sha256", "values"):
            if (value := record["data"].get(key)) not in (None, ""):
                output.say(f"      {key}: {value}")
    return DONE


async def audit(options: Namespace) -> int:
    unfit = ("output",) if options.action == "list" else ("since", "until", "by", "json")
    if given := next((each for each in unfit if getattr(options, each)), None):
        raise UsageError(f"`audit {options.action}` does not take --{given}.")
    async with _open(options) as storage:
        log = storage.log
        if options.action == "list":
            return await _list(storage, options)
        if options.action == "key":
            await signing.own_key(log, read_state_folder(options.config))
            _hand_over(signing.as_allowed_signers(await signing.public_keys(log)).encode(), options)
            return DONE
        problems: list[Problem] = []
        keep = read_config(options.config, problems).audit.keep
        if problems:
            raise ConfigError(problems)
        signed = await make_checkpoint(log, read_state_folder(options.config), keep)
        _hand_over(signed.content, options)
        for violation in signed.violations:
            output.complain(violation, "error")
        return FAILED if signed.violations else DONE


async def _list(storage: Storage, options: Namespace) -> int:
    # Not only up to now: the clock may have been set back.
    since, until = map(clock.timestamp, _period(options, None, datetime.max.replace(tzinfo=UTC)))
    async for record in storage.log.trail.records():
        if not since <= record.entry.time < until:
            continue
        if (content := content_of(record)) is None:
            raise receipts.damaged(record.number)
        if options.by not in (None, content["data"].get("by")):
            continue
        facts = {"number": record.number, "hash": record.hash, "text": record.entry.text}
        if not output.answer(facts, f"{record.number:>7}  {_line(content)}", as_json=options.json):
            break
    return DONE


@asynccontextmanager
async def _open(options: Namespace) -> AsyncIterator[Storage]:
    """An older log gets its trail here. None is made, for an empty report would then pass for the truth."""
    if not await log_exists(home := read_home(options.config)):
        raise FerrybusError(f"{home.state} has no log yet, and so no audit trail.")
    async with open_storage(home, create=True) as storage:
        yield storage


def _line(record: Mapping[str, Any]) -> str:
    time = output.local_time(datetime.fromisoformat(record["time"]))
    return f"{time}  {record['type']:16}  {record['headers'].get('transfer', '-')}  {record['message']}"


def _hand_over(content: bytes, options: Namespace) -> None:
    if options.output is None:
        output.write_bytes(content)
    else:
        with options.output.open("xb") as file:
            file.write(content)


def _zone(name: str | None) -> ZoneInfo | None:
    try:
        return ZoneInfo(TypeAdapter(TimeZone).validate_python(name)) if name is not None else None
    except ValidationError as error:
        raise UsageError(f"--timezone: {error.errors()[0]['ctx']['error']}") from None


def _period(options: Namespace, zone: ZoneInfo | None, default_end: datetime) -> tuple[datetime, datetime]:
    since = _moment("--since", options.since, zone) if options.since else datetime(1970, 1, 2, tzinfo=UTC)
    until = _moment("--until", options.until, zone) if options.until else default_end
    if clock.timestamp(since) >= clock.timestamp(until):
        raise UsageError("--since must be before " + ("--until." if options.until else "now."))
    return since, until


def _moment(option: str, text: str, zone: ZoneInfo | None) -> datetime:
    """A day that ends the period is part of it."""
    try:
        moment = datetime.fromisoformat(text := text.strip())
        if option == "--until" and len(text) <= len("2027-01-31"):
            moment += timedelta(days=1)
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC).astimezone(zone)
    except (ValueError, OverflowError):
        raise UsageError(
            f"{option}: '{text}' is no date that can be used. Write one like 2027-01-31 or 2027-01-31T16:00."
        ) from None
