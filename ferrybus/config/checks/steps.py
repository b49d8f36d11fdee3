"""Steps and routes that are sound by themselves, but cannot work with their transfer's source."""

import re
from collections.abc import Iterator, Mapping, Sequence

from ferrybus.config.endpoint import EndpointConfig
from ferrybus.config.model import RouteConfig, StepConfig
from ferrybus.endpoints import QueueEndpoint
from ferrybus.foundation.errors import Position
from ferrybus.foundation.macros import macros_in
from ferrybus.foundation.text import count
from ferrybus.foundation.yaml_file import Section
from ferrybus.processing_steps.approve import Approve
from ferrybus.transfer.settings import SourceSettings

_NEVER_THE_SAME = ("pgp_encrypt", "pgp_sign")

_ENDS_WITH_THE_NAME = re.compile(r"[^*]*(\*|%SourceFileName%%SourceFileExtension%)", re.IGNORECASE)


def misfits_of(
    steps: Sequence[StepConfig], endpoint: EndpointConfig, source: SourceSettings, section: Section
) -> Iterator[tuple[Position, str]]:
    """`section` is that of the source."""
    for_files = source.batch.steps_before([each.type for each in steps]) if source.batch else len(steps)
    if for_files > len(steps):
        problem = f"after_step: the transfer has {count(len(steps), 'step')}. Write at most {len(steps)}."
        yield section["batch"].where("after_step"), problem
    yield from _never_approved(steps, for_files)
    asking = [(number, each) for number, each in enumerate(steps, start=1) if each.step.checksum_file]
    for number, each in asking:
        kind, first = each.step.checksum_kind, asking[0][1].step
        if issubclass(endpoint.plugin, QueueEndpoint):
            problem = f"a queue has no {kind} file beside a message. Remove this."
        elif number > for_files:
            problem = (
                f"this step gets the batch's archive, which has no {kind} file. "
                f"Move the step to the head of the list, or give the batch 'after_step: {number}'."
            )
        elif kind != first.checksum_kind:
            problem = (
                "a file can wait for a signature or for a checksum file, but not both. Keep the signature."
            )
        elif each.step.checksum_file != first.checksum_file:
            problem = (
                f"a transfer has one pattern for {kind} files, and an earlier step has '{first.checksum_file}'. "
                "Use that."
            )
        else:
            continue
        yield each.section.where(kind), f"{kind}: {problem}"


def _never_approved(steps: Sequence[StepConfig], for_files: int) -> Iterator[tuple[Position, str]]:
    """An approved file is made again, and must then have the very same bytes."""
    for number, each in enumerate(steps, start=1):
        if not isinstance(each.step, Approve):
            continue
        if number > for_files:
            problem = (
                "this step gets the batch's archive, which is packed afresh on each try. "
                f"Move the step to the head of the list, or give the batch 'after_step: {number}'."
            )
        elif earlier := next((other.type for other in steps[:number] if other.type in _NEVER_THE_SAME), None):
            problem = f"'{earlier}' gives other bytes on each try, so no approval would fit. Put 'approve' before it."
        else:
            continue
        yield each.section.position, f"approve: {problem}"


def misfits_in(routes: Mapping[str, RouteConfig], source: SourceSettings) -> Iterator[tuple[Position, str]]:
    for each in routes.values():
        when, where = each.route.settings.when, each.section.where("when")
        if when and source.batch:
            problem = "a batch is one archive of many files, so a condition cannot choose among them."
            yield where, f"when: {problem} Remove it, or write a transfer for each kind of file."
        elif when == "otherwise" and not any(other.route.condition for other in routes.values()):
            yield where, "when: no other route has a condition, so 'otherwise' means every file. Remove it."
        for step in (step for step in each.steps if isinstance(step.step, Approve)):
            advice = "Move this step to the transfer's 'steps', and add the route's condition to its 'when'."
            yield (
                step.section.position,
                f"approve: approval holds back the whole file, not one route. {advice}",
            )
        for step in (step for step in each.steps if step.step.checksum_file):
            key, advice = step.step.checksum_kind, "Move this step to the transfer's 'steps'."
            yield step.section.where(key), f"{key}: that file lies beside the source file. {advice}"


def parted_signatures(
    steps: Sequence[StepConfig], routes: Mapping[str, RouteConfig]
) -> Iterator[tuple[Position, str]]:
    """A destination names each file by itself, and the receiver finds a detached signature by its file's name."""
    for route in routes.values():
        last = next(iter([*steps, *route.steps][-1:]), None)
        if not (last and last.type == "pgp_sign" and getattr(last.step.settings, "mode", "") == "detached"):
            continue
        for _, destination in route.destinations.values():
            name = destination.name
            counts = macros_in(f"{destination.path}/{name}") & {"Guid", "Sequence"}
            if counts or destination.if_exists == "number" or not _ENDS_WITH_THE_NAME.fullmatch(name):
                yield (
                    last.section.where("mode"),
                    "mode: the destination's 'name', 'path' or 'if_exists: number' would part the signature from "
                    "its file. Remove that, and name the file with this step's 'name'.",
                )
                break
