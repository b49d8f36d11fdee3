"""`ferrybus approve` and `ferrybus decline`."""

import asyncio
from argparse import Namespace

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogStore
from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE
from ferrybus.cli.user import read_password
from ferrybus.config.loading import read_config
from ferrybus.foundation.errors import FerrybusError, UsageError
from ferrybus.foundation.text import byte_size, printable
from ferrybus.foundation.users import current_user
from ferrybus.service import approvals, decisions
from ferrybus.service.accounts.passwords import is_password
from ferrybus.service.accounts.users import User, find_user
from ferrybus.service.storage.opening import open_storage
from ferrybus.transfer.actions.resolve import find_open_file
from ferrybus.transfer.record.approval import Request

_SHORTEST_HASH = 12


def answer(options: Namespace) -> int:
    """The password is asked for between two event loops, so that Ctrl-C ends the prompt."""

    config = read_config(options.config, [])
    expected = options.sha256 and options.sha256.strip().lower()
    if expected is not None and len(expected) < _SHORTEST_HASH:
        raise UsageError(f"--sha256 needs at least the first {_SHORTEST_HASH} digits.")

    async def look() -> tuple[str, Request]:
        async with open_storage(config.home, create=False) as storage:
            file = await find_open_file(storage.log, options.id)
            return file.id, approvals.request_of(file)

    async def decide(password: str) -> None:
        async with open_storage(config.home, create=False) as storage:
            log, user = storage.log, await _log_in(storage.log, options.user, password)
            event = await approvals.answer(
                log, config, user.id, id, request.sha256, options.command, options.reason
            )
            output.answer(event.as_json(), f"{event.message}.", as_json=options.json)
            sequel = await decisions.follow_up(log, lambda: config, event)
            if sequel.message and not options.json:
                output.say(sequel.message)

    id, request = asyncio.run(look())
    if not request.sha256.startswith(expected or ""):
        raise FerrybusError(f"nothing is decided: the SHA-256 that waits for approval is {request.sha256}.")
    if not options.json:
        _show(request)
    asyncio.run(decide(read_password(f"Password of {printable(options.user)}, to {options.command} it: ")))
    return DONE


def _show(request: Request) -> None:
    for file in request.files:
        output.say(f"{file.name}  {byte_size(file.size)}  SHA-256 {file.sha256}")
        for name, text in file.values.items():
            output.say(f"  {name}: {text}")
    if len(request.files) > 1:
        output.say(f"Together: SHA-256 {request.sha256}")
    output.say(f"It needs approval because {request.why}.")


async def _log_in(log: LogStore, name: str, password: str) -> User:
    """The system's user proves nothing here: whoever gives commands runs as the service's user."""
    user = await find_user(log, name)
    if user and user.identity:
        raise UsageError(f"{user.name} logs in by single sign-on, and so can answer only in the console.")
    if not (await is_password(password, user.password_hash if user else None) and user):
        # A name that is nobody's may be a password, typed in the wrong place.
        message = (
            f"{current_user()} failed to log in as {user.name if user else 'an unknown user'}, by command"
        )
        data = {"user": user and user.name, "by": current_user()}
        await log.append([Event(type="login.failed", message=message, level="warning", data=data)])
        raise FerrybusError("the name or the password is wrong. Nothing is decided.")
    if not user.is_confirmed:
        raise FerrybusError(f"{user.name} is unconfirmed since a restore. See `ferrybus user confirm`.")
    return user
