"""`ferrybus user`."""

import asyncio
import getpass
import sys
from argparse import Namespace

from ferrybus.bus.store import LogStore
from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE
from ferrybus.cli.token import UNCONFIRMED, check_name, confirmed, of_teams, teams_in, when
from ferrybus.config.loading import read_home
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.users import current_user
from ferrybus.service.accounts import first_login, users
from ferrybus.service.accounts.confirming import confirm_users
from ferrybus.service.accounts.listing import list_users
from ferrybus.service.accounts.passwords import LONGEST, hash_password
from ferrybus.service.accounts.removal import remove_user
from ferrybus.service.accounts.teams import Teams, describe_teams
from ferrybus.service.storage.opening import open_storage


def user(options: Namespace) -> int:
    action = options.action
    check_name(options, nameless=("list", "setup"))
    if (options.role is None) == (action in ("add", "role")):
        raise UsageError(
            f"'{action}' {'takes no --role' if options.role else 'needs --role viewer, operator or admin'}."
        )
    if options.successor and action != "remove":
        raise UsageError("--successor is only for 'remove'.")
    if action == "team" and bool(options.team) == options.no_team:
        raise UsageError("'team' needs either --team NAME or --no-team.")
    if (options.team or options.no_team) and action != "team" and (action != "add" or options.no_team):
        raise UsageError("--team is only for 'add' and 'team', and --no-team only for 'team'.")
    home, teams = read_home(options.config), teams_in(options)
    password = new_password(users.spelt(options.name)) if action in ("add", "password") else ""

    async def run() -> None:
        async with open_storage(home, create=action == "add") as storage:
            if action == "list":
                await _list(storage.log, as_json=options.json)
            else:
                done = await _change(storage.log, options, password, teams)
                output.answer({"message": done}, done, as_json=options.json)

    asyncio.run(run())
    return DONE


def new_password(name: str) -> str:
    password = read_password(f"New password for {name}: ")
    if sys.stdin.isatty() and password != read_password("Once more: "):
        raise UsageError("the two passwords differ. Nothing was changed.")
    return password


def read_password(prompt: str) -> str:
    try:
        if not sys.stdin.isatty():
            return sys.stdin.buffer.read(8 * LONGEST).decode("utf-8-sig").rstrip("\r\n")
        return getpass.getpass(prompt)
    except EOFError:
        return ""
    except UnicodeDecodeError:
        raise UsageError("the password is not UTF-8 text. Save it as UTF-8.") from None


async def _change(log: LogStore, options: Namespace, password: str, teams: Teams) -> str:
    name, by = options.name, current_user()
    match options.action:
        case "add":
            await users.add_user(log, name, options.role, await hash_password(password), by, teams)
            return f"added {name} as {options.role}{of_teams(teams, ' ')}"
        case "team":
            await users.set_teams(log, name, teams, by)
            return f"{name} is now {describe_teams(teams)}"
        case "password":
            await users.set_password(log, name, await hash_password(password), by)
            return f"set a new password for {name}, and ended their sessions"
        case "role":
            await users.set_role(log, name, options.role, by)
            return f"{name} is now {options.role}"
        case "confirm":
            return confirmed(await confirm_users(log, name, by))
        case "remove":
            return await remove_user(log, name, by, options.successor)
        case _:
            return await first_login.new_link(log)


async def _list(log: LogStore, *, as_json: bool) -> None:
    for each in await list_users(log):
        line = f"{each.name}  {each.role}{of_teams(each.teams)}  {each.login}  last active: {when(each.last_active)}"
        output.answer(each.model_dump(), line + UNCONFIRMED * (not each.is_confirmed), as_json=as_json)
