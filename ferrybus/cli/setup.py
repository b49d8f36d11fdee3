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
from ferrybus.config.checks.expiry import Notice
from ferrybus.config.checks.mailboxes import guarantees
from ferrybus.config.model import Config
from ferrybus.config.schema import json_schema
from ferrybus.foundation.errors import UsageError, describe
from ferrybus.foundation.references import without_secrets
from ferrybus.foundation.text import count
from ferrybus.service.operations.checking import CheckResult, examine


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
    result = asyncio.run(
        examine(
            config,
            with_log=not options.no_secrets,
            with_servers=options.connect,
            even_if_paused=options.even_if_paused,
        )
    )
    for each in result.guarantees:
        facts = {key: value for key, value in asdict(each).items() if value}
        line = f"{each.transfer}{each.route and f', route {each.route}'}: {each.guarantee}"
        output.answer(facts, line, as_json=options.json)
    for name, guarantee in guarantees(config):
        output.answer(
            {"mailbox": name, "guarantee": guarantee}, f"mailbox {name}: {guarantee}", as_json=options.json
        )
    if not options.json:
        own = {routine for routine, _ in config.task_sections}
        for routine in config.routines.values():
            if routine.schedule and (routine.is_transfer or routine.name in own):
                output.say(f"{routine.name}: runs {routine.schedule.describe()}")
        for name, expectation in config.expectations.items():
            output.say(f"{name}: {expectation.describe()}")
        for name in filter(config.why_disabled, config.transfers):
            output.say(f"{name}: is disabled")
        routines = f", {count(len(own), 'routine')}" if own else ""
        where = f" in the environment {config.environment}" if config.environment else ""
        output.say(f"{options.config} is valid{where}: {count(len(config.transfers), 'transfer')}{routines}")
    for warning in result.warnings:
        if options.json:
            output.say_json({"transfer": warning.transfer, "level": "warning", "message": warning.message})
        else:
            output.complain(f"warning: {warning.transfer}: {warning.message}", "warning")
    _show_expiring(result.expiring, as_json=options.json)
    if options.connect:
        asyncio.run(_connect(config, result, as_json=options.json))
    return DONE if result.ok else FAILED


def _show_expiring(notices: list[Notice], *, as_json: bool) -> None:
    for each in notices:
        if as_json:
            output.say_json({each.owner.kind: each.owner.name, "level": each.level, "message": each.message})
        else:
            output.complain(f"{each.level}: {each.owner.name}: {each.message}", each.level)


async def _connect(config: Config, result: CheckResult, *, as_json: bool) -> None:
    async for finding in try_connections(config, result.paused):
        verdict = "ok" if finding.ok else "FAILED"
        line = f"{verdict:6}  {finding.subject}: {finding.detail}"
        output.answer(asdict(finding), line, "info" if finding.ok else "error", as_json=as_json)
        result.connections.append(finding)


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
