"""A transfer's routes, in words."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from ferrybus.config.model import RouteConfig
from ferrybus.console.context import Console
from ferrybus.foundation.text import byte_size
from ferrybus.processing_steps.conditions import Condition
from ferrybus.transfer.definition import split_id


@dataclass(frozen=True)
class RouteSummary:
    name: str
    when: list[str]  # all of it must hold
    steps: list[str]  # their types
    destination: str  # a system or a group
    files_at_fault: int  # that are failed or in doubt, and that it has yet to deliver


async def routes_of(console: Console, name: str) -> list[RouteSummary]:
    """Nothing for a routine, or for a transfer with a plain `destination`."""
    config = console.config
    if name not in config.transfers or "" in (routes := config.transfers[name].routes):
        return []
    ends = (await console.landscapes.of(config)).flows[name].destinations
    faults = (await faults_by_route(console)).get(config.transfers[name].id, Counter())
    return [
        RouteSummary(key, _when(each), _steps(each), ends[key].name, faults[key])
        for key, each in routes.items()
    ]


async def faults_by_route(console: Console) -> dict[str, Counter[str]]:
    """By the transfer's id. Under "" are the faults that are no one route's."""
    found: dict[str, Counter[str]] = {}
    for each in (await console.concerns.recent()).found:
        if each.is_fault:
            routes = {key.partition("/")[0] for key in each.open_for if each.state != "held"}
            found.setdefault(split_id(each.transfer)[0], Counter()).update(routes or {""})
    return found


def _steps(route: RouteConfig) -> list[str]:
    return [str(each["type"]) for each in route.section.get("steps", ())] if route.steps else []


def _when(route: RouteConfig) -> list[str]:
    when = route.route.settings.when
    if isinstance(when, Condition):
        return list(_in_words(when))
    return ["no other route's condition fits" if when else "always"]


def _in_words(condition: Condition) -> Iterator[str]:
    if condition.match:
        yield f"the name matches {', '.join(condition.match)}"
    if condition.larger_than is not None:
        yield f"it is larger than {byte_size(condition.larger_than)}"
    for name, texts in (condition.value or {}).items():
        yield f"{name} is {' or '.join(texts)}"
    if condition.xpath:
        yield f"its XML fits {condition.xpath}"
    if condition.regex:
        yield f"its text matches {condition.regex}"
