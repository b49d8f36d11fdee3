"""`ferrybus serve` and `ferrybus addin`."""

import asyncio
import resource
import signal
import socket
import sys
from argparse import Namespace
from collections.abc import Collection
from contextlib import AsyncExitStack, suppress

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event
from ferrybus.bus.store import LogError, LogStore
from ferrybus.bus.tail import last_position
from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE, FAILED
from ferrybus.cli.signals import stop_on_signal
from ferrybus.config.checks.cross_checks import load_config, load_for_service
from ferrybus.config.model import Config
from ferrybus.config.sections.console import Address
from ferrybus.config.sections.housekeeping import PREFIX
from ferrybus.console.server import ConsoleServer
from ferrybus.foundation.errors import UsageError, require_known
from ferrybus.foundation.text import count
from ferrybus.foundation.users import current_user
from ferrybus.log_addins import records
from ferrybus.service.accounts import first_login
from ferrybus.service.accounts.users import has_users
from ferrybus.service.cluster.arriving import despite_outage
from ferrybus.service.serve.addins import catch_up
from ferrybus.service.serve.serving import Service, sparing
from ferrybus.service.storage.opening import open_storage

_NEWS = (
    "leader.changed",
    "leader.resigned",
    "node.lost",
    "gateway.lost",
    "routine.unplaced",
    "routine.placed",
    "addin.failing",
    "addin.recovered",
    "addin.set_aside",
    "input.failing",
    "input.recovered",
    "input.rejected",
    "mail.deferred",
    "mail.failing",
    "mail.recovered",
    "mail.refused",
    "mailbox.failing",
    "mailbox.recovered",
    "config.loaded",
    "config.refused",
    "schedule.missed",
    "transfer.failing",
    "transfer.recovered",
    "worker.died",
)
_FAILURES = (
    FileEvent.FAILED,
    FileEvent.HELD,
    FileEvent.IN_DOUBT,
    "run.failed",
    "task.failed",
    "routine.finished",
)
_OPEN_FILES = 65536
_ANSWER_SECONDS = 10.0


def serve(options: Namespace) -> int:
    signal.signal(signal.SIGHUP, lambda *_: None)  # until there is something to reload
    _allow_many_files()
    config = load_for_service(options.config, options.without, capabilities=options.capability)
    asyncio.run(_serve(config, options))
    return DONE


def _allow_many_files() -> None:
    """Each run under way holds a few open, and the usual limit is only 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))


async def _serve(config: Config, options: Namespace) -> None:
    try:
        listen = Address.parse(options.listen) if options.listen else None
    except ValueError as error:
        raise UsageError(f"--listen: {error}") from None
    notify, node = sparing(lambda text: output.complain(text, "error")), options.node or socket.gethostname()
    async with AsyncExitStack() as stack:
        storage = await despite_outage(
            config.home, notify, lambda: stack.enter_async_context(open_storage(config.home, create=True))
        )
        service = Service(config, storage, node, options.without, notify, options.capability)
        stop = stop_on_signal(lambda: service.longest_stop)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, service.reload)
        console = ConsoleServer(service, node, listen, lambda text: output.complain(text, "warning"))
        stack.push_async_callback(console.close)
        await console.bind()
        position = await despite_outage(config.home, notify, service.begin)
        await console.start()
        output.say(_summary(config, service.roles))
        if console.url:
            await _show_way_in(storage.log, console.url, config)
        news = asyncio.create_task(_show_news(storage.log, position))
        try:
            await service.run(stop)
        finally:
            news.cancel()
            await asyncio.gather(news, return_exceptions=True)


async def _show_way_in(log: LogStore, url: str, config: Config) -> None:
    output.say(f"console at {url}")
    if config.console.oidc or await has_users(log):
        return
    await first_login.note_address(log, config.console.url or url)
    if sys.stdout.isatty():  # anything else may be a log
        link = await first_login.new_link(log)
        output.say(f"make the first account within {first_login.MINUTES} minutes at {link}")
    else:
        output.say("it has no account yet: `ferrybus user setup` prints a link to make the first")


def _summary(config: Config, roles: Collection[str]) -> str:
    scheduled = [name for name in config.unattended(["scheduler"]) if not name.startswith(PREFIX)]
    parts = {
        "scheduler": count(len(scheduled), "schedule"),
        "continuous": count(len(config.continuous), "continuous transfer"),
        "inputs": count(len(config.inputs), "input"),
        "addins": count(len(config.addins), "addin"),
        "monitors": count(len(config.monitors), "monitor"),
    }
    if config.mailboxes:
        parts["mailboxes"] = count(len(config.mailboxes.settings.accounts), "mailbox account")
    served = ", ".join(text for role, text in parts.items() if role in roles)
    served = served or ("only the console" if "console" in roles else "nothing")
    return f"serving {served} (version {config.version})"


async def _show_news(log: LogStore, position: int) -> None:
    while True:
        await asyncio.sleep(1)
        with suppress(LogError):  # the parts that it hits report that themselves
            head = await last_position(log)
            async for event in log.read_all(after=position, types=(*_NEWS, *_FAILURES)):
                position = event.position
                if event.type in _NEWS or event.level == "error":
                    subject = event.headers.get("transfer", "")
                    subject = f"{subject}: " if subject and not event.message.startswith(subject) else ""
                    output.complain(f"{event.level}: {subject}{event.message}", event.level)
            position = max(position, head)


def addin(options: Namespace) -> int:
    config = load_config(options.config, only=(), with_service=True)
    require_known("addin", options.name, config.addins)
    if options.action in ("run", "aside") and options.position is not None:
        raise UsageError(f"'{options.action}' takes no position.")
    return asyncio.run(_addin(config, options))


async def _addin(config: Config, options: Namespace) -> int:
    name = options.name
    async with open_storage(config.home, create=options.action != "aside") as storage:
        log, request = storage.log, None
        if options.action == "aside":
            async for record in records.open_records(log, name, "aside"):
                output.show_event(Event.from_json(record.data["event"]), as_json=options.json)
                if not options.json:
                    output.say(f"  position {record.data['event']['position']}: {record.data['error']}")
            return DONE
        if options.action != "run":
            await log.append(
                [request := records.request(name, options.action, options.position, current_user())]
            )
        troubles = await catch_up(config, log, [name], None)
        answer = await records.answer_to(log, request, _ANSWER_SECONDS) if request else None
    if answer:
        output.answer(answer.as_json(), answer.message, answer.level, as_json=options.json)
    elif request:
        output.complain(f"addin {name} is busy; the request is on record, and is carried out when it can be")
    for trouble in troubles.values():
        output.complain(f"addin {name}: {trouble}", "error")
    return FAILED if troubles or (answer and answer.level == "error") else DONE
