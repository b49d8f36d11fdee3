"""Routes: which of a transfer's destinations get a file. A plain `destination` is the one route without a name."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from io import BytesIO
from itertools import compress
from typing import Literal

from ferrybus.foundation.settings import Settings
from ferrybus.processing_steps import File
from ferrybus.processing_steps.conditions import Condition, which_hold
from ferrybus.transfer.replies.settings import ReplySettings
from ferrybus.transfer.settings import SequenceSettings

MEMBERS_AT_ONCE = 16


class RouteSettings(Settings):
    when: Condition | Literal["otherwise"] | None = None
    """Which files take this route. `otherwise` means those that fit no other route's condition. Default: all."""
    sequence: SequenceSettings | None = None
    """This route's own %Sequence%. Default: as the transfer's `sequence` says."""
    reply: ReplySettings | None = None
    """Each file that this route delivers waits for an answer, which another transfer fetches."""


@dataclass(frozen=True, eq=False)
class Route:
    name: str = ""
    settings: RouteSettings = field(default_factory=RouteSettings.model_construct)
    members_at_once: int = MEMBERS_AT_ONCE  # of its destination's group

    @property
    def condition(self) -> Condition | None:
        return when if isinstance(when := self.settings.when, Condition) else None

    @cached_property
    def by_listing(self) -> Condition:
        """The part of its condition that a name and a size can answer."""
        assert self.condition
        return self.condition.model_copy(update=dict.fromkeys(("xpath", "regex", "value")))

    @cached_property
    def looks_inside(self) -> bool:
        return self.condition is not None and self.by_listing != self.condition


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


def foresee(routes: Sequence[Route], name: str | None, size: int | None) -> dict[Route, bool]:
    """Those that an unread file may take, and whether it is sure to. What is not known of it is None."""
    listed = File(name or "", size or 0, "", BytesIO)
    sure, possible = set[Route](), set[Route]()
    for route in routes:
        if not route.condition:
            continue
        if name is None or (size is None and route.condition.larger_than is not None):
            possible.add(route)
        elif route.by_listing.holds(listed):
            (possible if route.looks_inside else sure).add(route)
    least, most = choose(routes, sure), choose(routes, sure | possible)
    return {each: each in least and each in most for each in routes if each in least or each in most}


def join_key(route: str, member: str) -> str:
    """A destination's key in the log: ROUTE, ROUTE/MEMBER, MEMBER or nothing. No name can hold a slash."""
    return "/".join(filter(None, (route, member)))


def is_named_by(key: str, name: str) -> bool:
    """A route's name stands for every member of its group."""
    return name in (key, key.partition("/")[0])
