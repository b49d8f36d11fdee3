"""Routes: which of a transfer's destinations get a file. A plain `destination` is the one route without a name."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Literal

from ferrybus.foundation.settings import Settings
from ferrybus.processing_steps import File
from ferrybus.processing_steps.conditions import Condition, which_hold
from ferrybus.transfer.settings import SequenceSettings

MEMBERS_AT_ONCE = 16


class RouteSettings(Settings):
    when: Condition | Literal["otherwise"] | None = None
    """Which files take this route. `otherwise` means those that fit no other route's condition. Default: all."""
    sequence: SequenceSettings | None = None
    """This route's own %Sequence%. Default: as the transfer's `sequence` says."""


@dataclass(frozen=True, eq=False)
class Route:
    name: str = ""
    settings: RouteSettings = field(default_factory=RouteSettings.model_construct)
    members_at_once: int = MEMBERS_AT_ONCE  # of its destination's group

    @property
    def condition(self) -> Condition | None:
        return when if isinstance(when := self.settings.when, Condition) else None


def fitting(routes: Sequence[Route], file: File, check_stop: Callable[[], None]) -> set[Route]:
    """Those whose condition holds. It blocks."""
    conditions = {each: each.condition for each in routes if each.condition}
    return set(compress(conditions, which_hold(conditions.values(), file, check_stop)))


def choose(routes: Sequence[Route], fit: Collection[Route]) -> list[Route]:
    """A route without a condition takes every file, and so does not keep one from `otherwise`."""
    return [
        each
        for each in routes
        if each in fit or each.settings.when is None or (each.settings.when == "otherwise" and not fit)
    ]


def join_key(route: str, member: str) -> str:
    """A destination's key in the log: ROUTE, ROUTE/MEMBER, MEMBER or nothing. No name can hold a slash."""
    return "/".join(filter(None, (route, member)))


def is_named_by(key: str, name: str) -> bool:
    """A route's name stands for every member of its group."""
    return name in (key, key.partition("/")[0])
