"""Steps and routes that are sound by themselves, but cannot work with their source or with each other."""

import re
from collections.abc import Iterator, Mapping, Sequence

from ferrybus.config.endpoint import EndpointConfig
from ferrybus.config.model import RouteConfig, StepConfig
from ferrybus.foundation.errors import Position
from ferrybus.foundation.macros import macros_in
from ferrybus.foundation.text import count
from ferrybus.foundation.yaml_file import Section
from ferrybus.processing_steps.approve import Approve
from ferrybus.transfer.settings import SourceSettings

_NEVER_THE_SAME = ("pgp_encrypt", "pgp_sign")
_KEEP_THE_BYTES = ("approve", "backup", "bulk_log", "extract", "passthrough", "validate")
_NEED_PLAIN_CONTENT = ("convert", "gunzip", "unzip", "xslt")
_KEEP_THE_LINES = (*_KEEP_THE_BYTES, "encoding")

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
        if endpoint.without_folders:
            problem = f"{endpoint.without_folders} has no {kind} file beside what it gives. Remove this."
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


def misfits_along(
    steps: Sequence[StepConfig], routes: Mapping[str, RouteConfig]
) -> Iterator[tuple[Position, str]]:
    """Of the transfer's steps together with each route's."""
    found = [*_parted_signatures(steps, routes)]
    for route in routes.values():
        for member in route.destinations:
            chain = [*steps, *(each for each in route.steps if each.member in ("", member))]
            found += _losing_rows(chain)
            found += [
                (
                    each.section.position,
                    f"{each.type}: this would read the encrypted file. Put it before 'pgp_encrypt'.",
                )
                for number, each in enumerate(chain)
                if _reads_content(each) and _end_encrypted(chain[:number])
            ]
        if (when := route.route.condition) and (when.xpath or when.regex) and _end_encrypted(steps):
            advice = "Move 'pgp_encrypt' to the 'steps' of each route that needs it."
            found.append((route.section.where("when"), f"when: this would read the encrypted file. {advice}"))
    return iter(dict.fromkeys(found))


def _end_encrypted(steps: Sequence[StepConfig]) -> bool:
    """`ferrybus test` encrypts nothing, so it would not show what comes of reading such a file."""
    return [each.type for each in steps if each.type not in _KEEP_THE_BYTES][-1:] == ["pgp_encrypt"]


def _reads_content(step: StepConfig) -> bool:
    written = step.step.settings
    if step.type == "extract":
        return not all(query.name for query in getattr(written, "values", {}).values())
    if step.type == "validate":
        return bool(getattr(written, "xml", None) or getattr(written, "xsd", None))
    return step.type in _NEED_PLAIN_CONTENT or (
        step.type == "split" and getattr(written, "format", "") != "lines"
    )


def _parted_signatures(
    steps: Sequence[StepConfig], routes: Mapping[str, RouteConfig]
) -> Iterator[tuple[Position, str]]:
    """Each file is routed and named by itself, and the receiver finds a detached signature by its file's name."""
    conditions = (each.route.condition for each in routes.values())
    # Only their values are the same for both.
    if any(each and (each.match or each.xpath or each.regex or each.larger_than) for each in conditions):
        for step in filter(_signs_detached, steps):
            yield (
                step.section.where("mode"),
                "mode: the routes' conditions would part the signature from its file. "
                "Move this step to the 'steps' of each route that needs it.",
            )
    for route in routes.values():
        last = next(iter([*steps, *route.steps][-1:]), None)
        if not (last and _signs_detached(last)):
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


def _signs_detached(step: StepConfig) -> bool:
    return step.type == "pgp_sign" and getattr(step.step.settings, "mode", "") == "detached"


def _losing_rows(steps: Sequence[StepConfig]) -> Iterator[tuple[Position, str]]:
    """A step after `split` reads each part by itself, so what it leaves out of a file, it leaves out of each."""
    cut_as = ""
    for each in steps:
        settings = each.step.settings
        if (read := getattr(settings, "read", None)) and each.type in ("convert", "extract", "split"):
            is_csv = "csv" in (getattr(settings, "source", ""), getattr(settings, "format", ""))
            if cut_as and read.footer_rows:
                yield (
                    each.section.where("read"),
                    "read: after 'split', 'footer_rows' would drop the last rows of every part. "
                    "Move it to the 'read' of 'split', with 'format: csv'.",
                )
            elif cut_as == "lines" and (read.header_row or (is_csv and not read.columns)):
                yield (
                    each.section.where("type"),
                    "only the first part of a split into 'lines' has the header, so the others would each lose a "
                    "row. Split with 'format: csv', or put this step first.",
                )
        if each.type == "split":
            cut_as = "lines" if cut_as == "lines" else getattr(settings, "format", "")
        elif each.type not in _KEEP_THE_LINES:
            cut_as = ""
