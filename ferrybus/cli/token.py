"""`ferrybus token`."""

from argparse import Namespace
from collections.abc import Collection
from datetime import datetime

from ferrybus.bus.store import LogStore
from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE
from ferrybus.config.loading import read_home, read_names
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.users import current_user
from ferrybus.service.accounts import tokens
from ferrybus.service.accounts.confirming import confirm_tokens
from ferrybus.service.accounts.listing import list_tokens
from ferrybus.service.accounts.teams import Teams, chosen_teams, describe_teams
from ferrybus.service.storage.opening import open_storage

UNCONFIRMED = "  unconfirmed since the restore"


def check_name(options: Namespace, nameless: Collection[str]) -> None:
    if options.action == "confirm":
        if bool(options.name) == options.all:
            raise UsageError("'confirm' needs either a name or --all.")
    elif options.all:
        raise UsageError("--all is only for 'confirm'.")
    elif (options.name is None) != (options.action in nameless):
        raise UsageError(f"'{options.action}' {'needs a' if options.name is None else 'takes no'} name.")


def teams_in(options: Namespace) -> Teams:
    return chosen_teams(options.team, read_names(options.config)["teams"]) if options.team else None


def of_teams(teams: Teams, lead: str = "  ") -> str:
    return "" if teams is None else lead + describe_teams(teams)


def confirmed(names: list[str]) -> str:
    return f"confirmed {', '.join(names)}" if names else "nothing had to be confirmed"


async def token(options: Namespace) -> int:
    check_name(options, nameless=("list",))
    if options.action != "create" and (
        options.role or options.scope or options.expires or options.team or options.owner
    ):
        raise UsageError("--role, --scope, --expires, --team and --owner are only for 'create'.")
    if (options.gateway or options.capability) and not (options.gateway and options.action == "create"):
        raise UsageError("--capability is only for 'create --gateway', and --gateway only for 'create'.")
    if options.gateway and (options.role or options.scope or options.team or options.owner):
        raise UsageError("a gateway's token has no role, scope, team or owner. Give it a --capability.")
    async with open_storage(read_home(options.config), create=options.action == "create") as storage:
        if options.action == "create":
            await _create(storage.log, options)
        elif options.action == "confirm":
            output.complain(confirmed(await confirm_tokens(storage.log, options.name, current_user())))
        elif options.action == "revoke":
            revoked = await tokens.revoke_token(storage.log, options.name, current_user())
            output.complain(f"revoked the token {revoked.name} ({revoked.id})")
        else:
            await _list(storage.log, as_json=options.json)
    return DONE


async def _create(log: LogStore, options: Namespace) -> None:
    name, by, lifetime = options.name, current_user(), options.expires or tokens.DEFAULT_LIFETIME
    if options.gateway:
        made, secret = await tokens.create_gateway_token(log, name, by, options.capability, lifetime)
    else:
        made, secret = await tokens.create_token(
            log,
            name,
            by,
            role=options.role,
            scopes=options.scope,
            lifetime=lifetime,
            owner=options.owner,
            teams=teams_in(options),
        )
    if options.json:
        output.say_json(made.model_dump(exclude={"digest", "kind", "is_confirmed"}) | {"token": secret})
    else:
        output.say(secret)
        kind = "capabilities" if options.gateway else "scopes"
        rights = ", ".join(made.capabilities or made.scopes) + of_teams(made.teams, "; ")
        output.complain(
            f"{kind}: {rights}{of_teams(made.teams, '; ')}; expires: {when(made.expires)}. It is not shown again."
        )


async def _list(log: LogStore, *, as_json: bool) -> None:
    for each in await list_tokens(log):
        rights = f"gateway:{','.join(each.capabilities)}" if each.capabilities else ",".join(each.scopes)
        line = (
            f"{each.id}  {each.name}  {rights}{of_teams(each.teams)}  owner: {each.owner or '-'}  "
            f"{'expired' if each.expired else 'expires'}: {when(each.expires)}  last used: {when(each.last_used)}"
        ) + UNCONFIRMED * (not each.is_confirmed)
        output.answer(each.model_dump(), line, "warning" if each.expired else "info", as_json=as_json)


def when(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}" if moment else "never"
