"""Taking a file through a transfer's steps."""

import json
import time
from collections.abc import AsyncIterator, Callable, Collection, Generator, Iterable, Mapping
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    closing,
    nullcontext,
)
from dataclasses import replace
from functools import partial
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from ferrybus.foundation.errors import FerrybusError, Stopped
from ferrybus.foundation.macros import MacroValues
from ferrybus.foundation.names import UnsafeName, require_safe_name, why_unsafe
from ferrybus.foundation.redaction import explain
from ferrybus.foundation.text import byte_size, count, printable
from ferrybus.foundation.values import shared_by
from ferrybus.processing_steps import STEPS, BadContent, File, Output, Step, StepContext, StepError
from ferrybus.processing_steps.approve import WHY, Approve
from ferrybus.transfer.content.approving import require_approval
from ferrybus.transfer.content.payload import read_held
from ferrybus.transfer.content.reading import SourceReader
from ferrybus.transfer.content.retaining import retain_for_step
from ferrybus.transfer.content.scratch import Scratch
from ferrybus.transfer.context import Run
from ferrybus.transfer.definition import Steps
from ferrybus.transfer.faults import FileFault, Unapproved, Unfit, is_shortage
from ferrybus.transfer.holds import hold_if_due
from ferrybus.transfer.record.fact import Fact
from ferrybus.transfer.record.state import Pickup, output_of
from ferrybus.transfer.replies.reading import record_replies
from ferrybus.transfer.step_room import in_step_thread

_OUTPUTS_ON_RECORD = 100
_ALL = slice(None)


class Branch(NamedTuple):
    """A route's own steps, for one output of the transfer's."""

    steps: Steps
    macros: MacroValues
    route: str  # with the member, if the steps run for each
    tag: str  # keeps its steps' keys apart from all others of the pickup
    mode: int | None  # of the source


@asynccontextmanager
async def processed(
    run: Run,
    pickup: Pickup,
    reader: SourceReader,
    steps: slice = _ALL,
    inspect: Callable[[File], None] | None = None,
) -> AsyncIterator[list[File]]:
    """The outputs of the last step. No step sees a file until all of it is here and proved unchanged."""
    async with AsyncExitStack() as stack:
        scratch = stack.enter_context(closing(Scratch(run.storage.scratch, run.check_stop)))
        file = await scratch.take(pickup.file_name, reader.chunks(), lambda: reader.read.reading.sha256)
        # A manifest may well be the same each day.
        if not run.transfer.source.is_manifest(pickup.file_name, run.macros):
            hold_if_due(run, pickup, file.sha256, file.size, reader.read)
        try:
            if inspect:
                await in_step_thread(partial(inspect, file))
            files = await stack.enter_async_context(through_steps(run, pickup, file, scratch, steps))
            if run.transfer.askers and not run.transfer.source.is_manifest(pickup.file_name, run.macros):
                await record_replies(run, pickup, files)
        except Unfit as fault:
            fault.add(pickup, reader.reading)
            raise
        except Unapproved as stop:
            stop.read = reader.read
            raise
        if files and run.transfer.steps[steps]:
            reader.name_archive(shared_by([each.values for each in files]))
        async with run.step_room.for_outputs(files):
            yield files


@asynccontextmanager
async def through_steps(
    run: Run, pickup: Pickup, first: File, holder: Scratch, steps: slice, branch: Branch | None = None
) -> AsyncIterator[list[File]]:
    """`holder` has the first file, and is closed as soon as no output needs it."""
    with ExitStack() as stack:
        in_use, files = [holder], [first]
        for number, (step_type, step) in list(enumerate((branch or run.transfer).steps, start=1))[steps]:
            scratch, outputs = stack.enter_context(closing(Scratch(run.storage.scratch, run.check_stop))), []
            to_approve: list[tuple[File, str]] = []
            for index, file in enumerate(files):
                made, details = await _run_step(
                    run, pickup, (number, index, len(files)), step_type, step, file, scratch, branch
                )
                outputs += made
                to_approve += [(file, details[WHY])] if WHY in details else []
            if to_approve and isinstance(step, Approve):
                await require_approval(run, pickup, step, to_approve)
            if not {file.opener for file in files} & {file.opener for file in outputs}:
                while in_use:
                    in_use.pop().close()
            in_use.append(scratch)
            files = outputs
        yield files


async def _run_step(
    run: Run,
    pickup: Pickup,
    place: tuple[int, int, int],
    step_type: str,
    step: Step,
    file: File,
    scratch: Scratch,
    branch: Branch | None,
) -> tuple[list[File], Mapping[str, Any]]:
    """Its outputs, and the details that it has noted."""
    number, index, inputs = place
    macros = replace(
        branch.macros if branch else run.macros_for(pickup), file_name=file.name, values=file.values
    )
    if run.mounts:
        for folder in step.local_folders(macros):
            run.mounts.require(folder)
    key = f"{pickup.id}{branch.tag if branch else ''}s{number}f{index}"
    context = StepContext(
        macros,
        key,
        check_stop=run.check_stop,
        scratch=run.storage.scratch,
        checksum=pickup.checksum,
        mode=branch.mode if branch else pickup.mode,
        of_the_run=run.step_room.shared,
    )
    facts: dict[str, object] = {
        "step": step_type,
        "number": number,
        "name": file.name,
        "size": file.size,
        "sha256": file.sha256,
    }
    facts |= {"route": branch.route} if branch else {}
    whose, started = f"route {branch.route}: " if branch else "", time.monotonic()
    try:
        outputs = await run.step_room.run(step, file, partial(_process, step, file, context, scratch))
        details = json.loads(json.dumps(context.details, default=str, allow_nan=False))
    except Exception as error:
        if isinstance(error, Stopped) or run.stop.is_set():
            raise Stopped("the run was stopped") from error
        # A line's number is of use only with the name of the part that it is in.
        is_part = inputs > 1 or (branch and any(output_of(key) != "1" for key in pickup.deliveries))
        on = f" on {printable(file.name)}" if is_part else ""
        problem = f"step {number} ({step_type}) failed{on}: {explain(error, step.settings)}"
        if is_shortage(error):  # no fault of the file's or the step's, and the next try may have room
            raise FerrybusError(problem) from error
        await run.journal.commit(
            Fact(pickup, "step.failed", whose + problem, facts | {"error": problem}, "error")
        )
        raise _kind_of(error, step_type)(problem) from error
    for kept, period in context.to_retain:
        await retain_for_step(run, pickup, read_held(run, kept), period)
    made = [
        {"name": each.name, "size": each.size, "sha256": each.sha256, "encoding": each.encoding}
        | ({"values": each.values} if each.values else {})
        for each in outputs[:_OUTPUTS_ON_RECORD]
    ]
    if [replace(each, values=file.values) for each in outputs] == [file]:
        outcome = f"wrote {details['path']}" if "path" in details else "passed it on"
    else:
        outcome = f"made {byte_size(outputs[0].size) if len(outputs) == 1 else count(len(outputs), 'file')}"
    if found := {
        name: text for each in outputs for name, text in each.values.items() if name in step.value_names
    }:
        facts["values"] = found
    if isinstance(step, Approve):
        outcome = f"requires approval: {details[WHY]}" if WHY in details else "requires no approval"
    if step.value_names:
        outcome = _what_is_found(step.value_names, found)
    seconds = round(time.monotonic() - started, 3)
    data = facts | {"outputs": made, "output_count": len(outputs), "seconds": seconds, "details": details}
    await run.journal.commit(
        Fact(pickup, "step.completed", f"{whose}step {number} ({step_type}) {outcome}", data)
    )
    return outputs, details


def _what_is_found(names: Collection[str], found: Mapping[str, str]) -> str:
    """`trace` sifts these messages when it looks for a value."""
    return "found " + ", ".join(f"{name}={found[name]}" if name in found else f"no {name}" for name in names)


def _kind_of(error: Exception, step_type: str) -> type[FerrybusError]:
    """A FileFault counts towards `dead_letter_after`, and trouble with keys or the machine must not empty a queue.

    Of another's step that cannot be told: libraries raise OSError for bad input too, as gzip does.
    """
    if isinstance(error, StepError):
        return Unfit if isinstance(error, BadContent) else FileFault
    if step_type not in STEPS.built_in or isinstance(error, UnsafeName):
        return FileFault
    return FerrybusError if isinstance(error, FerrybusError | OSError) else FileFault


def _process(step: Step, file: File, context: StepContext, scratch: Scratch) -> list[File]:
    results: object = step.process(file, context)
    if isinstance(results, File | Output):
        results = [results]
    # A forgotten `return` must not pass for "no outputs": the source would be disposed of, unsent.
    if not isinstance(results, Iterable) or isinstance(results, bytes | str):
        raise StepError(f"process() returned {type(results).__name__}. Yield the file, or an Output.")
    with _closed(results):
        return [_as_file(result, file, scratch) for result in results]


def _as_file(result: object, source: File, scratch: Scratch) -> File:
    if isinstance(result, Output):
        with _closed(content := result.content):
            for chunk in [content] if isinstance(content, bytes | bytearray | str) else content:
                if isinstance(chunk, str):
                    raise StepError("an Output's content is text. Encode it to bytes.")
                scratch.write(chunk)
        folder = "/".join(filter(None, (source.folder, result.folder)))
        result = scratch.finish(result.name, result.encoding, folder).with_values(source.values)
    if not isinstance(result, File):
        raise StepError(f"process() gave {type(result).__name__}. Yield the file, or an Output.")
    require_safe_name(result.name)
    _require_safe_folder(result.folder)
    return result


def _closed(items: object) -> AbstractContextManager[object]:
    """Else a generator that fails midway keeps its memory and its programs for as long as the exception lives."""
    return closing(items) if isinstance(items, Generator) else nullcontext()


def _require_safe_folder(folder: str) -> None:
    if folder and (PureWindowsPath(folder).drive or any(map(why_unsafe, folder.split("/")))):
        raise StepError(f"'{folder}' is not a plain relative folder, such as a/b.")
