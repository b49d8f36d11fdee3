"""Trying an unsaved connection, transfer or mail server: `check --connect` and `run --dry-run` for that one item."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from ferrybus.bus.events import Event
from ferrybus.config.checks.connecting import Finding, try_connections
from ferrybus.config.endpoint import EndpointConfig
from ferrybus.config.model import Config
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.settings import Settings
from ferrybus.foundation.text import printable
from ferrybus.foundation.validation import find_values
from ferrybus.service.editing.kinds import title
from ferrybus.service.pausing import pauses_to_keep
from ferrybus.service.storage.opening import open_storage
from ferrybus.transfer.actions.dry_run import preview_parts
from ferrybus.transfer.context import Storage
from ferrybus.transfer.report import Observer

MOST_SECONDS = 45
_MOST_FILES = 200
# The error for an unknown server ends in the line that would trust it.
_LINE_TO_ADD = re.compile(r"\b(host_key|fingerprint): ((?:SHA256:)?[\w+/:]{43,})$")


@dataclass(frozen=True)
class Identity:
    """What a server showed, for its owner to confirm."""

    field: list[str | int]  # the setting that would trust it
    fingerprint: str


@dataclass
class Trial:
    findings: list[Finding] = field(default_factory=list)
    identity: Identity | None = None
    files: list[dict[str, Any]] | None = None  # the first that a run would take, as in `run --dry-run --json`
    total: int = 0
    notes: list[str] = field(default_factory=list)


async def try_item(config: Config, kind: str, name: str, record: dict[str, Any]) -> Trial:
    """It may send stored secrets to the item's servers, so those are in the log before any is contacted."""
    nothing: dict[str, Any] = {"transfers": {}, "connections": {}, "smtp": None}
    alone = replace(config, **nothing | {kind: _only(config, kind, name)})
    endpoints = [
        *alone.connections.values(),
        *(x for each in alone.transfers.values() for x in each.endpoints),
    ]
    systems = [(each.connect().address, each.settings) for each in endpoints]
    if alone.smtp:
        systems.append((f"smtp://{alone.smtp.settings.host}", alone.smtp.settings))
    addresses = sorted({address for each in systems for address in _addresses(*each)})
    message = f"{record['by']} tried {title(kind, name)} without saving it, at {', '.join(addresses[:10])}"
    trial = Trial()
    async with open_storage(config.home, create=True) as storage:
        data = record | {"addresses": addresses}
        await storage.log.append([Event(type="config.tried", message=printable(message), data=data)])
        try:
            async with asyncio.timeout(MOST_SECONDS):
                async for finding in try_connections(alone, await pauses_to_keep(config, storage.log)):
                    trial.findings.append(finding)
                if kind == "connections":
                    # The form would write the key of this environment's server into what all have in common.
                    if not (config.layered and config.layered.layers(kind, name)[-1].environment):
                        trial.identity = _identity(endpoints[0], trial.findings[0])
                    trial.findings = [_for_the_form(name, trial.findings[0], trial.identity)]
                elif any(each.ok for each in trial.findings if each.subject.startswith(f"{name} source")):
                    await _dry_run(config, storage, name, trial)
        except TimeoutError:
            advice = (
                f"there was no answer within {MOST_SECONDS} s. Check the address, the port and the firewall."
            )
            trial.findings.append(Finding(name, False, advice))
        except FerrybusError as error:
            trial.findings.append(Finding(name, False, str(error)))
    return trial


def _only(config: Config, kind: str, name: str) -> Any:
    if config.layered and name not in config.layered.by_kind[kind]:
        raise FerrybusError(
            f"the environment '{config.environment}' removes this, so it cannot be tried here."
        )
    if kind == "smtp":
        return config.smtp
    if kind == "connections":
        if name not in config.connections:
            raise FerrybusError("this connection only holds data, so there is nothing to log in to.")
        return {name: config.connections[name]}
    if lacking := set[str]().union(*config.routines[name].needs).difference(config.service.capabilities):
        raise FerrybusError(
            f"this needs [{', '.join(sorted(lacking))}], which the console's machine does not have. Save it, and "
            f"run `ferrybus run '{name}' --dry-run` on a machine that does."
        )
    return {name: config.transfers[name]}


def _addresses(own: str, settings: Settings) -> Iterator[str]:
    """The system's own, and those of proxies, jump hosts and token services. None has a user or a query."""
    yield _bare(own) or "this machine"
    for location, text in find_values(str, settings):
        if "://" in text or (location[-1] == "host" and len(location) > 1):
            yield _bare(text)


def _bare(address: str) -> str:
    parts = urlsplit(address)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}" if parts.netloc else address


def _identity(endpoint: EndpointConfig, finding: Finding) -> Identity | None:
    if finding.ok or not (found := _LINE_TO_ADD.search(finding.detail)):
        return None
    jumps: Sequence[Any] = getattr(endpoint.settings, "jump_hosts", ())
    for index, jump in enumerate(jumps):
        # The error names the host whose key was refused, and any keys that were expected of it.
        is_named = re.search(rf"(?:^| ){re.escape(jump.host)} (?:is|does) ", finding.detail)
        if is_named and all(pin.split()[-1] in finding.detail for pin in jump.host_key):
            return Identity(["jump_hosts", index, found[1]], found[2])
    return Identity([found[1]], found[2])


def _for_the_form(name: str, finding: Finding, identity: Identity | None) -> Finding:
    """A button takes the place of the last sentence on a host key, which says what line to add."""
    detail = finding.detail.removeprefix(f"{name}: ").removeprefix("cannot list .: ")
    if identity and identity.field[-1] == "host_key":
        detail = detail.rpartition(". ")[0] + "."
    return Finding(name, finding.ok, detail)


async def _dry_run(config: Config, storage: Storage, name: str, trial: Trial) -> None:
    class Notes(Observer):
        def note(self, text: str) -> None:
            trial.notes.append(text)

    files, _ = await preview_parts(config.parts(name), storage, Notes())  # the findings have the faults
    trial.files, trial.total = files[:_MOST_FILES], len(files)
    del trial.notes[_MOST_FILES:]
