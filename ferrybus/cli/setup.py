"""The commands around a configuration: `init`, `check`, `schema` and `plugins`."""

import asyncio
import json
from argparse import Namespace
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path

from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE, FAILED
from ferrybus.config.catalogue import installed_types
from ferrybus.config.checks.connecting import try_connections
from ferrybus.config.checks.cross_checks import load_config
from ferrybus.config.checks.expiry import Notice, find_expiring, find_expiring_servers
from ferrybus.config.model import Config
from ferrybus.config.schema import json_schema
from ferrybus.config.sections.housekeeping import settings_of
from ferrybus.config.sections.housekeeping_settings import ExpirySettings
from ferrybus.foundation.errors import UsageError, describe
from ferrybus.foundation.references import without_secrets
from ferrybus.foundation.text import count
from ferrybus.service.accounts.users import all_users
from ferrybus.service.approvals import approve_steps, lack_of_approvers
from ferrybus.service.storage.opening import check_against_log, open_storage
from ferrybus.transfer.actions.guarantee import state_guarantee


def init(options: Namespace) -> int:
    path: Path = options.config
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(files("ferrybus.cli").joinpath("starter.yaml").read_bytes())
        (path.parent / "outbox").mkdir(exist_ok=True)
    except FileExistsError as error:
        raise UsageError(
            f"{error.filename} exists already. Move it away, or name another file with -c."
        ) from None
    except OSError as error:
        raise UsageError(f"cannot write the configuration: {describe(error)}") from None
    option = "" if path == Path("ferrybus.yaml") else f" -c {path}"
    output.say(f"Wrote {path}. Put a file in {path.parent / 'outbox'}, then: ferrybus run example{option}")
    return DONE


def check(options: Namespace) -> int:
    if not options.no_secrets:
        return _check(options)
    if options.connect:
        raise UsageError("--connect logs in, and that takes secrets. Leave out one of the two options.")
    with without_secrets() as unchecked:
        code = _check(options)
    for position, message in sorted(set(unchecked)):
        if options.json:
            output.say_json(
                {"file": position.file, "line": position.line, "level": "info", "message": message}
            )
        else:
            output.say(f"{position}: not checked: {message}")
    return code


def _check(options: Namespace) -> int:
    config = load_config(options.config)
    if not options.no_secrets:
        asyncio.run(check_against_log(config))
    for name, transfer in config.transfers.items():
        parts = config.parts(name)
        for route in transfer.routes:
            promises = dict.fromkeys(state_guarantee(each, route) for each in parts)
            guarantee = "; or, for other members, ".join(promises)
            facts = {"transfer": name} | ({"route": route} if route else {}) | {"guarantee": guarantee}
            output.answer(facts, f"{name}{route and f', route {route}'}: {guarantee}", as_json=options.json)
    if not options.json:
        own = {routine for routine, _ in config.task_sections}
        for routine in config.routines.values():
            if routine.schedule and (routine.is_transfer or routine.name in own):
                output.say(f"{routine.name}: runs {routine.schedule.describe()}")
        for name, expectation in config.expectations.items():
            output.say(f"{name}: {expectation.describe()}")
        routines = f", {count(len(own), 'routine')}" if own else ""
        output.say(f"{options.config} is valid: {count(len(config.transfers), 'transfer')}{routines}")
    for name, problem in () if options.no_secrets else asyncio.run(_lack_of_approvers(config)):
        if options.json:
            output.say_json({"transfer": name, "level": "warning", "message": problem})
        else:
            output.complain(f"warning: {name}: {problem}", "warning")
    within = settings_of(config.routines, "expiry", ExpirySettings).warn_before
    notices = find_expiring(config, within)
    if options.connect:
        notices += asyncio.run(find_expiring_servers(config, within))
    code = _show_expiring(notices, as_json=options.json)
    return max(code, asyncio.run(_connect(config, as_json=options.json))) if options.connect else code


async def _lack_of_approvers(config: Config) -> list[tuple[str, str]]:
    if not any(map(approve_steps, config.transfers.values())):
        return []
    async with open_storage(config.home, create=False) as storage:
        return list(dict.fromkeys(lack_of_approvers(config, await all_users(storage.log))))


def _show_expiring(notices: list[Notice], *, as_json: bool) -> int:
    for each in notices:
        if as_json:
            output.say_json({each.owner.kind: each.owner.name, "level": each.level, "message": each.message})
        else:
            output.complain(f"{each.level}: {each.owner.name}: {each.message}", each.level)
    return FAILED if any(each.level == "error" for each in notices) else DONE


async def _connect(config: Config, *, as_json: bool) -> int:
    code = DONE
    async for finding in try_connections(config):
        verdict = "ok" if finding.ok else "FAILED"
        line = f"{verdict:6}  {finding.subject}: {finding.detail}"
        output.answer(asdict(finding), line, "info" if finding.ok else "error", as_json=as_json)
        code = code if finding.ok else FAILED
    return code


def schema(options: Namespace) -> int:
    document = json_schema(installed_types(options.config.absolute().parent))
    for line in json.dumps(document, indent=None if options.json else 2).splitlines():
        output.say(line)
    return DONE


def plugins(options: Namespace) -> int:
    types = installed_types(options.config.absolute().parent)
    width = max(len(each.name) for each in types)
    for each in types:
        line = f"{each.kind:8}  {each.name:{width}}  {each.error or each.about}"
        facts = {"kind": each.kind, "type": each.name, "about": each.about, "error": each.error}
        output.answer(facts, line, "warning" if each.error else "info", as_json=options.json)
    return DONE
