"""`ferrybus monitor` and `ferrybus mail`."""

import asyncio
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial

from ferrybus.bus.events import Event
from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE, FAILED
from ferrybus.cli.mail_status import Backlog
from ferrybus.config.checks.cross_checks import load_config
from ferrybus.config.loading import read_home
from ferrybus.config.model import Config
from ferrybus.foundation.errors import UsageError, require_known
from ferrybus.foundation.text import byte_size, count
from ferrybus.foundation.users import current_user
from ferrybus.monitor import outbox
from ferrybus.monitor.message import Draft
from ferrybus.monitor.passes import Outcome
from ferrybus.service.replies import match_replies
from ferrybus.service.serve.deadlines import check_deadlines, describe_miss
from ferrybus.service.serve.monitors import PATIENCE, Monitoring, Round
from ferrybus.service.storage.opening import open_storage


def monitor(options: Namespace) -> int:
    config = load_config(options.config, only=(), with_mail=True)
    if options.name:
        require_known("monitor", options.name, config.monitors)
    names = [options.name] if options.name else list(config.monitors)
    if not (names or config.expectations or config.askers or options.json):
        output.say(f"{options.config} has no monitors.")
    return asyncio.run((_dry_run if options.dry_run else _monitor)(config, names, options.json))


async def _monitor(config: Config, names: list[str], as_json: bool) -> int:
    async with open_storage(config.home, create=bool(names or config.expectations)) as storage:
        _show_misses(config, await check_deadlines(config, storage), "missed", as_json=as_json)
        for event in await match_replies(storage.log):
            if event.level != "info":
                output.answer(event.as_json(), event.message, event.level, as_json=as_json)
        result = await Monitoring(config, storage).once(names)
        for name, outcome in result.outcomes.items():
            _show_outcome(name, outcome, "reported", as_json=as_json)
        _show_sent(result, as_json=as_json)
        (left := await Backlog.load(storage.log)).show(as_json=as_json, say=output.complain)
    troubled = result.trouble or any(each.trouble for each in result.outcomes.values())
    return FAILED if troubled or left.is_fault else DONE


async def _dry_run(config: Config, names: list[str], as_json: bool) -> int:
    code = DONE
    async with open_storage(config.home, create=False) as storage:
        misses = await check_deadlines(config, storage, dry_run=True)
        _show_misses(config, misses, "would record", as_json=as_json)
        watchers = Monitoring(config, storage).watchers
        for name in names:
            show = partial(_show_draft, name, as_json=as_json)
            outcome = await watchers[name].preview(show)
            _show_outcome(name, outcome, "would report", as_json=as_json)
            code = FAILED if outcome.trouble else code
        (await Backlog.load(storage.log)).show(as_json=as_json)
    return code


def mail(options: Namespace) -> int:
    if options.action == "list":
        return asyncio.run(_list(options))
    if options.action == "drop" and not options.id:
        raise UsageError("name the mail to drop by its id, or write 'all'.")
    return asyncio.run(_settle(load_config(options.config, only=(), with_mail=True), options))


async def _list(options: Namespace) -> int:
    async with open_storage(read_home(options.config), create=False) as storage:
        backlog = await Backlog.load(storage.log)
    backlog.show(as_json=options.json, all=True)
    if not (backlog.mails or options.json):
        output.say("No mail is waiting.")
    return DONE


async def _settle(config: Config, options: Namespace) -> int:
    async with open_storage(config.home, create=False) as storage:
        monitoring = Monitoring(config, storage)
        mails = await monitoring.settle(options.action, options.id or "all", current_user(), PATIENCE)
        if options.action == "drop":
            for each in mails:
                _show_mail(each, "dropped", as_json=options.json)
            return DONE
        _show_sent(result := await monitoring.once([]), as_json=options.json)
        (left := await Backlog.load(storage.log)).show(as_json=options.json, say=output.complain)
    return FAILED if left.is_fault or result.trouble else DONE


def _show_misses(config: Config, misses: list[Event], verb: str, *, as_json: bool) -> None:
    for each in misses:
        facts = {"type": each.type, **each.headers, **each.data, "message": each.message}
        output.answer(facts, f"{verb}: {describe_miss(each)}", "error", as_json=as_json)
    if config.expectations and not (misses or as_json):
        output.say("deadlines: none missed since the last check")


def _show_outcome(name: str, outcome: Outcome, verb: str, *, as_json: bool) -> None:
    if as_json:
        output.say_json(
            {"monitor": name} | {key: each for key, each in asdict(outcome).items() if key != "wait"}
        )
    elif outcome.mails or not outcome.trouble:
        found = f"{verb} {count(outcome.events, 'event')} in {count(outcome.mails, 'mail')}"
        counting = (
            f"; repeats of {', '.join(outcome.counting)} wait for a reminder" if outcome.counting else ""
        )
        output.say(f"{name}: {found if outcome.mails else 'nothing new'}{counting}")
    if outcome.trouble:
        output.complain(f"error: monitor {name}: {outcome.trouble}", "error")


def _show_sent(result: Round, *, as_json: bool) -> None:
    for each in result.sent:
        _show_mail(each, "sent", as_json=as_json)
    if result.trouble:
        output.complain(f"error: mail waits: {result.trouble}", "error")


def _show_mail(mail: outbox.Mail, state: str, *, as_json: bool) -> None:
    facts = {"subject": mail.subject, "to": mail.to, "message_id": mail.message_id}
    line = f"{state}: {mail.subject}" + (f"  ({mail.channel})" if mail.channel else "")
    output.answer({"mail": mail.id, "state": state} | facts, line, as_json=as_json)


def _show_draft(name: str, draft: Draft, to: Sequence[str], *, as_json: bool) -> None:
    if as_json:
        attachments = [{"name": each.name, "size": len(each.content)} for each in draft.attachments]
        output.say_json({"monitor": name, "to": to, **vars(draft), "attachments": attachments})
        return
    attached = [f"Attached: {each.name}, {byte_size(len(each.content))}" for each in draft.attachments]
    for line in (
        f"To: {', '.join(to)}",
        f"Subject: {draft.subject}",
        *attached,
        "",
        *draft.text.splitlines(),
        "",
    ):
        output.say(line)
