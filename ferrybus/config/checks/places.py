"""Mistakes in where files come from and go to: loops, second copies and transfers that compete."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from ferrybus.config.checks.elsewhere import Elsewhere
from ferrybus.config.checks.neighbours import neighbours
from ferrybus.config.checks.overlap import common_file, common_marker, reaches, real_place, takes
from ferrybus.config.endpoint import EndpointConfig
from ferrybus.config.model import Config, TransferConfig
from ferrybus.endpoints.queue_connection import QueueConnection
from ferrybus.foundation.errors import Problem
from ferrybus.foundation.local_names import EVERY_NAME_FITS, why_unspellable
from ferrybus.foundation.macros import MacroValues
from ferrybus.foundation.names import folder_of
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.validation import find_values, locate
from ferrybus.foundation.values import PLACEHOLDERS
from ferrybus.foundation.yaml_file import Section
from ferrybus.transfer.definition import Transfer
from ferrybus.transfer.record.state import Naming
from ferrybus.transfer.settings import DestinationSettings, SourceSettings


def example_macros(transfer: Transfer) -> MacroValues:
    return transfer.macros(Naming(transfer.now().isoformat(), "run", "guid", 0), "example.txt", PLACEHOLDERS)


def check_places(
    config: Config, own: TransferConfig, transfer: Transfer, *, is_far: bool
) -> Iterator[Problem]:
    """Nothing that the transfer writes, and nothing of ferrybus's own, may come back as a source file."""
    source, values = transfer.source, example_macros(transfer)
    listed = not source.settings.files
    named_folders = {real_place(source, folder_of(path)) for path in source.named_files(values)}

    def is_in_reach(place: tuple[str, str]) -> bool:
        return reaches(source, values, place) if listed else place in named_folders

    for destination in transfer.destinations.values():
        folder = destination.locate(destination.settings.path, values)
        feeds_source = source.connection.address.startswith(
            f"{destination.connection.address}/subscriptions/"
        )
        if feeds_source or is_in_reach(real_place(destination, folder)):
            yield Problem(
                own.section_of(destination).where("path"),
                f"the destination {destination.connection.show(folder)} is the same place as the source, or is "
                "one of its subfolders. Choose another folder.",
            )
        if temp := destination.settings.temp_name and destination.settings.temp_path:
            place = real_place(destination, destination.locate(temp, values))
            if listed and is_in_reach(place):
                yield Problem(
                    own.section_of(destination).where("temp_path"),
                    "the source could take the temporary files in this folder. Choose another.",
                )
    if source.connection.is_remote:
        return
    for step in own.all_steps:
        for folder in step.step.local_folders(values):
            if listed and is_in_reach(real_place(source, folder)):
                yield Problem(
                    step.section.where("path"),
                    f"the source would take what this step writes to {folder}. Choose another folder.",
                )
    if is_far:  # its folders are another machine's
        return
    if is_in_reach(real_place(source, str(config.state))):
        yield Problem(
            own.section["source"].where("path"),
            "the source would take files from the state folder. Move one.",
        )
    root = real_place(source, source.locate(source.settings.path, values))
    near = tuple(folder.rstrip("/") + "/" for _, folder in named_folders or [root])
    for file in [*config.real_files, *map(os.path.realpath, _files_named_by(own, transfer.member))]:
        if file.startswith(near) and takes(source, values, source, file):  # the first test is the cheap one
            yield Problem(
                own.section["source"].where("path"),
                f"the source would take {os.path.basename(file)} itself. Choose another folder, or set 'match'.",
            )


def _files_named_by(own: TransferConfig, member: str) -> list[Path]:
    """Keys, secrets, stylesheets and the like."""
    endpoints = [own.sources[member][0], *(endpoint for endpoint, _ in own.destinations.values())]
    settings = [each.settings for each in endpoints]
    settings += [each.step.settings for each in own.all_steps]
    secret_files = [secret.file for _, secret in find_values(Secret, settings) if secret.file]
    data_files = [each.data_file for each in endpoints if each.data_file]
    return [*secret_files, *data_files, *(path for _, path in find_values(Path, settings))]


def check_copies(own: TransferConfig, transfer: Transfer) -> Iterator[Problem]:
    """An archive or a backup in the destination's folder would hand the receiver each file twice."""
    source, values = transfer.source, example_macros(transfer)
    targets = {
        real_place(each, each.locate(each.settings.path, values)) for each in transfer.destinations.values()
    }
    advice = "is the destination's folder, so the receiver would get each file twice. Choose another."
    after = source.resolve_after(values, source.locate(source.settings.path, values), "")
    if "path" in after and (source.settings.after.move_to or "/" in (source.settings.after.rename_to or "")):
        folder = folder_of(after["path"])
        if real_place(source, folder) in targets:
            yield Problem(own.section["source"].where("after"), f"after: {folder} {advice}")
    for step in own.all_steps:
        for folder in step.step.local_folders(values):
            if ("file://", os.path.realpath(folder)) in targets:
                yield Problem(step.section.where("path"), f"{folder} {advice}")


def check_home_folders(own: TransferConfig) -> Iterator[Problem]:
    """A path that starts at another folder would take a leading ~ for a folder of that name."""
    paths: list[tuple[Section, str, str | None]] = []
    for section, endpoint, side in _sides(own):
        if isinstance(side, SourceSettings):
            paths += [(section, "after", side.after.rename_to)]
            paths += [(section, "files", file) for file in side.files or ()]
            below_base = {"path": side.path, "after": side.after.move_to}
        else:
            below_base = {"path": side.path, "temp_path": side.temp_path}
        if endpoint.base:
            paths += [(section, key, path) for key, path in below_base.items()]
    for section, key, path in paths:
        if path and path.partition("/")[0] == "~":
            message = f"{key}: this starts at another folder, so ~ has no meaning here. Write the full path."
            yield Problem(section.where(key), message)


def _sides(
    own: TransferConfig,
) -> Iterator[tuple[Section, EndpointConfig, SourceSettings | DestinationSettings]]:
    yield from ((own.section["source"], *each) for each in own.sources.values())
    for route in own.routes.values():
        yield from ((route.section["destination"], *each) for each in route.destinations.values())


def check_spelling(own: TransferConfig) -> Iterator[Problem]:
    """A local path with such a letter could not be opened, and a pattern would match nothing."""
    if EVERY_NAME_FITS:
        return
    for section, endpoint, settings in _sides(own):
        if endpoint.type != "file":
            continue
        if why := why_unspellable(endpoint.base):
            yield Problem(endpoint.section.where("path"), f"path: {why}")
        for location, text in find_values(str, settings):
            if why := why_unspellable(text):
                position, key = locate(section, location)
                yield Problem(position, f"{key}: {why}")


def _taken_by_both(one: Transfer, other: Transfer, values: dict[str, MacroValues]) -> str | None:
    first, second = one.source.connection, other.source.connection
    if isinstance(first, QueueConnection) and isinstance(second, QueueConnection):
        return first.queue.why_not_shared(second.queue)
    name = common_file(one.source, values[one.label], other.source, values[other.label])
    return name and f"a file such as {name}. Give them different folders or different 'match' patterns"


def check_overlaps(
    config: Config, transfers: dict[str, Transfer], only: Collection[str] | None, elsewhere: Elsewhere
) -> Iterator[Problem]:
    values = {name: example_macros(transfer) for name, transfer in transfers.items()}
    reported = set()  # once each, or one broad pattern in 400 transfers would make 80,000 mistakes
    for one, other in neighbours(transfers, values):
        if other.label in reported:
            continue
        if only is not None and one.name not in only and other.name not in only:
            continue
        if not one.source.connection.is_remote and elsewhere.are_apart(one.name, other.name):
            continue
        if common := _taken_by_both(one, other, values):
            reported.add(other.label)
            yield Problem(
                config.transfers[other.name].section.where("source"),
                f"'{other.label}' and '{one.label}' ({config.transfers[one.name].section.where('source')}) would both "
                f"take {common}.",
            )
        elif name := common_marker(one.source, values[one.label], other.source, values[other.label]):
            reported.add(other.label)
            yield Problem(
                config.transfers[other.name].section.where("source"),
                f"one of '{other.label}' and '{one.label}' would take away a marker, such as {name}, that the other "
                "waits for. Give them different markers, or make them one transfer.",
            )
