"""Mistakes that no single setting shows. Nothing here touches the network."""

import itertools
from collections.abc import Collection, Iterator
from pathlib import Path

from ferrybus.foundation.errors import ConfigError, FerrybusError, Problem, SettingError, describe
from ferrybus.foundation.macros import MacroValues
from ferrybus.foundation.names import folder_of
from ferrybus.foundation.plugins import Plugin
from ferrybus.foundation.references import UnresolvedReference
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Settings
from ferrybus.foundation.yaml_file import Section
from ferrybus.service.config import Config, TransferConfig
from ferrybus.service.loading import read_config
from ferrybus.service.overlap import common_file, reaches, real_place
from ferrybus.transfer.definition import Transfer
from ferrybus.transfer.state import Naming


def load_config(path: Path, *, only: Collection[str] | None = None) -> Config:
    """Read and check a configuration, or raise ConfigError with all its mistakes.

    With `only`, the files and secrets of other transfers are not looked at: a cron job has just its own.
    """
    problems: list[Problem] = []
    config = read_config(path, problems)
    chosen = [each for each in config.transfers.values() if only is None or each.name in only]
    endpoints = {end for each in chosen for end in (each.source_endpoint, each.destination_endpoint)}
    for endpoint in endpoints | set(config.connections.values() if only is None else ()):
        try:
            problems += _check_plugin(endpoint.connect().endpoint, endpoint.section)
        except Exception as error:
            problems.append(Problem(endpoint.section.position, f"cannot set this up: {describe(error)}"))
    transfers = {}
    for each in config.transfers.values():
        try:
            transfers[each.name] = config.transfer(each.name)
        except Exception:  # reported above, if it matters to this command
            continue
    for each in chosen:
        for step in each.steps:
            problems += _check_plugin(step.step, step.section)
        if each.name in transfers:
            try:
                problems += _check_abilities(each, transfers[each.name])
                problems += _check_places(config, each, transfers[each.name])
            except FerrybusError as error:
                problems.append(Problem(each.section.position, str(error)))
    problems += _check_ids(config)
    problems += _check_overlaps(config, transfers, only)
    if problems:
        raise ConfigError(problems)
    return config


def example_macros(transfer: Transfer) -> MacroValues:
    return transfer.macros(Naming(transfer.now().isoformat(), "run", "guid", 0), "example.txt")


def _check_plugin(plugin: Plugin, section: Section) -> Iterator[Problem]:
    try:
        for key, value in plugin.settings:
            for secret in _secrets_in(value):
                try:
                    secret.reveal()
                except UnresolvedReference as error:
                    raise SettingError(key, str(error)) from None
        plugin.check()
    except SettingError as error:
        yield Problem(section.where(error.key), f"{error.key}: {error}")
    except Exception as error:
        yield Problem(section.position, describe(error))


def _secrets_in(value: object) -> Iterator[Secret]:
    if isinstance(value, Secret):
        yield value
    elif isinstance(value, Settings | dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _secrets_in(each)


def _check_abilities(config: TransferConfig, transfer: Transfer) -> Iterator[Problem]:
    source, section = transfer.source.connection, config.section["source"]
    action = config.source.after.action
    if action != "keep" and not source.endpoint.can("remove"):
        yield Problem(section.where("after"), f"after: {source.type} cannot remove files. Use 'keep'.")
    elif action not in ("keep", "delete") and not (
        source.endpoint.can("rename") or source.endpoint.atomic_write
    ):
        yield Problem(section.where("after"), f"after: {source.type} cannot rename. Use 'delete' or 'keep'.")
    section = config.section["destination"]
    for destination in transfer.destinations.values():
        endpoint, kind = destination.connection.endpoint, destination.connection.type
        if not destination.is_direct and not (endpoint.can("rename") and endpoint.can("remove")):
            yield Problem(section.position, f"{kind} cannot rename and remove files. Set 'publish: direct'.")
        if destination.settings.if_exists == "append" and not endpoint.can("append"):
            yield Problem(
                section.where("if_exists"), f"if_exists: {kind} cannot append. Choose another value."
            )


def _check_places(config: Config, own: TransferConfig, transfer: Transfer) -> Iterator[Problem]:
    """Nothing that the transfer writes, and nothing of ferrybus's own, may come back as a source file."""
    source, values = transfer.source, example_macros(transfer)
    listed = not source.settings.files
    named_folders = {real_place(source, folder_of(path)) for path in source.named_files(values)}

    def is_in_reach(place: tuple[str, str]) -> bool:
        return reaches(source, values, place) if listed else place in named_folders

    for destination in transfer.destinations.values():
        folder = destination.locate(destination.settings.path, values)
        if is_in_reach(real_place(destination, folder)):
            yield Problem(
                own.section["destination"].where("path"),
                f"the destination {destination.connection.show(folder)} is the same place as the source, or is "
                "one of its subfolders. Choose another folder.",
            )
    if source.connection.address != "file://":
        return
    for step in own.steps:
        for folder in step.step.local_folders(values):
            if listed and is_in_reach(real_place(source, folder)):
                yield Problem(
                    step.section.where("path"),
                    f"the source would take what this step writes to {folder}. Choose another folder.",
                )
    if is_in_reach(real_place(source, str(config.state))):
        yield Problem(
            own.section["source"].where("path"),
            "the source would take files from the state folder. Move one.",
        )
    for file in config.files:
        if source.would_take(str(file), values):
            yield Problem(
                own.section["source"].where("path"),
                f"the source would take {file.name} itself. Choose another folder, or set 'match'.",
            )


def _check_ids(config: Config) -> Iterator[Problem]:
    first: dict[str, TransferConfig] = {}
    for each in config.transfers.values():
        if (other := first.setdefault(each.id, each)) is not each:
            yield Problem(
                each.section.where("id"), f"'{each.id}' is already the id of '{other.name}'. Choose another."
            )


def _check_overlaps(
    config: Config, transfers: dict[str, Transfer], only: Collection[str] | None
) -> Iterator[Problem]:
    values = {name: example_macros(transfer) for name, transfer in transfers.items()}
    for one, other in _neighbours(transfers, values):
        if only is not None and one.name not in only and other.name not in only:
            continue
        if one.source.settings.after.action == other.source.settings.after.action == "keep":
            continue  # neither takes anything away from the other
        if name := common_file(one.source, values[one.name], other.source, values[other.name]):
            yield Problem(
                config.transfers[other.name].section.where("source"),
                f"'{other.name}' and '{one.name}' ({config.transfers[one.name].section.where('source')}) would both "
                f"take a file such as {name}. Give them different folders or different 'match' patterns.",
            )


def _neighbours(
    transfers: dict[str, Transfer], values: dict[str, MacroValues]
) -> Iterator[tuple[Transfer, Transfer]]:
    """Pairs whose source folders are the same or nested. Trying all pairs is too slow for 1,000 transfers."""
    roots = []
    for index, transfer in enumerate(transfers.values()):
        source, macros = transfer.source, values[transfer.name]
        folders = {folder_of(path) for path in source.named_files(macros)} or {
            source.locate(source.settings.path, macros)
        }
        for folder in folders:
            address, path = real_place(source, folder)
            roots.append(
                ([address, *(part for part in path.split("/") if part not in ("", "."))], index, transfer)
            )
    roots.sort(key=lambda root: root[:2])
    for start, (parts, index, transfer) in enumerate(roots, start=1):
        for other_parts, other_index, other in itertools.islice(roots, start, None):
            if other_parts[: len(parts)] != parts:
                break
            if other is not transfer:
                yield (transfer, other) if index < other_index else (other, transfer)
