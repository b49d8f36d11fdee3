"""Steps and routes that are sound by themselves, but cannot work with their transfer's source."""

from collections.abc import Iterator, Mapping, Sequence

from ferrybus.config.endpoint import EndpointConfig
from ferrybus.config.model import RouteConfig, StepConfig
from ferrybus.endpoints import QueueEndpoint
from ferrybus.foundation.errors import Position
from ferrybus.foundation.text import count
from ferrybus.foundation.yaml_file import Section
from ferrybus.transfer.settings import SourceSettings


def misfits_of(
    steps: Sequence[StepConfig], endpoint: EndpointConfig, source: SourceSettings, section: Section
) -> Iterator[tuple[Position, str]]:
    """`section` is that of the source."""
    for_files = source.batch.steps_before([each.type for each in steps]) if source.batch else len(steps)
    if for_files > len(steps):
        problem = f"after_step: the transfer has {count(len(steps), 'step')}. Write at most {len(steps)}."
        yield section["batch"].where("after_step"), problem
    asking = [(number, each) for number, each in enumerate(steps, start=1) if each.step.checksum_file]
    for number, each in asking:
        if issubclass(endpoint.plugin, QueueEndpoint):
            problem = "a queue has no checksum file beside a message. Remove this."
        elif number > for_files:
            problem = (
                "this step gets the batch's archive, which has no checksum file. "
                f"Move the step to the head of the list, or give the batch 'after_step: {number}'."
            )
        elif each.step.checksum_file != (first := asking[0][1].step.checksum_file):
            problem = (
                f"a transfer has one pattern for checksum files, and an earlier step has '{first}'. Use that."
            )
        else:
            continue
        yield each.section.where("checksum"), f"checksum: {problem}"


def misfits_in(routes: Mapping[str, RouteConfig], source: SourceSettings) -> Iterator[tuple[Position, str]]:
    for each in routes.values():
        when, where = each.route.settings.when, each.section.where("when")
        if when and source.batch:
            problem = "a batch is one archive of many files, so a condition cannot choose among them."
            yield where, f"when: {problem} Remove it, or write a transfer for each kind of file."
        elif when == "otherwise" and not any(other.route.condition for other in routes.values()):
            yield where, "when: no other route has a condition, so 'otherwise' means every file. Remove it."
        for step in (step for step in each.steps if step.step.checksum_file):
            key, advice = step.step.checksum_kind, "Move this step to the transfer's 'steps'."
            yield step.section.where(key), f"{key}: that file lies beside the source file. {advice}"
