"""A drill from start to end: make sure of the scratch folder, probe, kill, judge, and clean up."""

import asyncio
import os
import posixpath
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ferrybus.config.model import Config
from ferrybus.endpoints import EndpointError, LoginFailed, Missing
from ferrybus.foundation.errors import FerrybusError, UsageError
from ferrybus.foundation.text import count
from ferrybus.service.drill import live_folders
from ferrybus.service.drill.abilities import Abilities, find_abilities
from ferrybus.service.drill.judging import Verdict, alternatives, in_words, try_settings
from ferrybus.service.drill.killing import nursery
from ferrybus.service.drill.live_folders import LOCAL, LiveFolder
from ferrybus.service.drill.scratch import Scratch, made_up, own_state_folder, refusal_of
from ferrybus.service.drill.target import Target
from ferrybus.service.drill.trial import Ground

_NAMES_SHOWN = 3


@dataclass
class Report:
    target: Target
    place: str
    abilities: Abilities | None = None
    verdicts: list[Verdict] = field(default_factory=list)  # the configured settings come first
    notes: list[str] = field(default_factory=list)
    left_behind: list[str] = field(default_factory=list)
    error: FerrybusError | None = None  # why the drill did not come to its end

    @property
    def holds(self) -> bool:
        return not self.error and self.verdicts[0].holds

    @property
    def advice(self) -> Verdict | None:
        return next((each for each in self.verdicts[1:] if each.holds), None)


async def conduct(
    config: Config, target: Target, path: str, stop: asyncio.Event, tell: Callable[[str], object]
) -> Report:
    """Raises UsageError only while nothing has been touched. Later trouble is in the report."""
    connection, base = target.endpoint.connect(), target.endpoint.base
    if not path.strip() or "%" in path or (base and path.startswith("~") and connection.address != LOCAL):
        raise UsageError(
            "--path: name a folder, without macros, and without ~ if the connection has a 'path'."
        )
    folder = connection.endpoint.absolute(posixpath.join(base, path))
    report, live = Report(target, connection.show(folder)), live_folders.live_folders(config)
    live_folders.refuse_by_spelling(Scratch(connection, folder), live)
    with own_state_folder(report.place) as state:
        scratch = Scratch(connection, folder, state / "paths.json")
        logins = "" if connection.address == LOCAL else " It logs in once, and never repeats a refused login."
        tell(
            f"Drilling the {target.side} of '{target.transfer}' in {report.place}, with made-up files.{logins}"
        )
        try:
            await _take_over(scratch, live, report)
            await _drill(scratch, state, report, stop, tell)
        except FerrybusError as error:
            report.error = error
        finally:
            await _clean_up(scratch, report)
            await connection.endpoint.close()
    return report


async def _take_over(scratch: Scratch, live: Sequence[LiveFolder], report: Report) -> None:
    connection = scratch.connection
    refusal = await refusal_of(_refuse_strangers(scratch, report))
    exists = not isinstance(refusal, Missing)
    twin = await live_folders.refuse_by_looks(scratch, live, exists=exists)
    if twin and not exists:
        raise twin.refusal(scratch, "is not there yet, and its parent cannot be told apart from")
    if refusal:
        await connection.make_folder(scratch.folder)
        if exists:
            report.notes.append("The scratch folder cannot be listed, so it is not known to be empty.")
        else:
            report.notes.append("The drill created the scratch folder, and leaves it there.")
    if earlier := await scratch.clear():
        report.notes.append(f"Cleared {count(earlier, 'file')} that an earlier drill had left.")
    # Hidden and empty, like a witness, so that it would do no harm even in a live folder.
    name = f".{scratch.new_name()}"
    if await refusal_of(scratch.write(scratch.path(name), b"")):
        if twin:
            raise twin.refusal(scratch, "takes no hidden file, and so cannot be told apart from")
        await scratch.write(scratch.path(name := scratch.new_name()), made_up("probe", 1))
    await live_folders.refuse_if_seen(scratch, live, name)


async def _refuse_strangers(scratch: Scratch, report: Report) -> None:
    if names := await scratch.strangers():
        shown = ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")
        raise UsageError(
            f"the scratch folder {report.place} holds {count(len(names), 'item')} that no drill made ({shown}). "
            "Choose an empty folder."
        )


async def _drill(
    scratch: Scratch, state: Path, report: Report, stop: asyncio.Event, tell: Callable[[str], object]
) -> None:
    report.abilities = abilities = await find_abilities(scratch)
    await scratch.clear()
    if not abilities.allows["read"]:
        raise FerrybusError(
            f"a test file could not be read back ({abilities.refusals['read']}), so the drill cannot check "
            "deliveries. Ask for a scratch folder that this account may read. If the server takes each upload away "
            "as soon as it is closed, the destination needs 'publish: direct'."
        )
    with nursery() as pipe:
        ground = Ground(report.target, scratch, abilities, state / "trial", pipe, stop)
        tell("Killing test deliveries with the configured settings.")
        report.verdicts.append(await try_settings(ground, {}))
        for changes in alternatives(ground, report.verdicts[0]):
            tell(f"Trying again with {in_words(changes)}.")
            report.verdicts.append(await try_settings(ground, changes))
            if report.advice:
                break
    report.notes += _caveats(report, abilities)


def _caveats(report: Report, abilities: Abilities) -> list[str]:
    allows, target = abilities.allows, report.target
    options = {**target.options, **(report.advice.changes if report.advice else {})}
    is_source = target.side == "source"
    caveats = {
        "This server does not sync folders, so a power cut there can undo what it has confirmed.": (
            not allows["sync"]
        ),
        "No claim is possible, so a file that replaces another just as that is deleted is lost. Use unique names.": (
            is_source and options["after"] != "keep" and not _can_claim(abilities)
        ),
        "A rename can replace a file here, so nobody else may create the same names.": (
            not is_source and allows["rename"] and not allows["rename_without_replacing"]
        ),
        "The receiver must leave the names of 'temp_name' alone, as the drill's did.": options.get(
            "temp_name"
        ),
        "Nothing may be removed here, so a witness and cut-off uploads stay in the folder.": (
            not is_source and not allows["remove"]
        ),
        "'keep_modified' has no effect here.": options.get("keep_modified") and not allows["set_times"],
        "The other side is remote too, and was not drilled. Use --side for that.": target.other_side_is_remote,
    }
    return [words for words, applies in caveats.items() if applies]


def _can_claim(abilities: Abilities) -> bool:
    allows = abilities.allows
    return allows["hidden_names"] and (allows["rename"] or allows["replacing_rename"])


async def _clean_up(scratch: Scratch, report: Report) -> None:
    connection = scratch.connection
    # A folder that was refused before anything was written is not touched now either.
    if not isinstance(report.error, LoginFailed) and (scratch.has_written or not report.error):
        with suppress(EndpointError):
            await scratch.clear()
            if connection.address == LOCAL:  # endpoints have no way to remove a folder
                with suppress(OSError):
                    os.rmdir(scratch.subfolder)
            if await connection.find(scratch.subfolder):
                report.left_behind.append(f"{scratch.subfolder}/")
    report.left_behind += scratch.paths
