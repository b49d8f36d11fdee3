"""Laying out the map: sources on the left, destinations on the right. What does not fit is folded into one box."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ferrybus.console.systems import label_of
from ferrybus.foundation.text import count

HEALTHS = ("failing", "paused", "closed", "working", "unused")  # worst first
ROW = 60
_MOST_BOXES = 10
_REST = ""


@dataclass(frozen=True)
class Place:
    name: str
    note: str
    health: str


@dataclass(frozen=True)
class Arrow:
    source: Place
    destination: Place
    transfer: str
    health: str
    route: str = ""


@dataclass(frozen=True)
class Box:
    name: str  # empty for the rest
    label: str
    note: str
    health: str
    y: float


@dataclass(frozen=True)
class Line:
    start: float
    end: float
    health: str
    label: str
    transfer: str | None  # if it is only one


@dataclass(frozen=True)
class Drawing:
    height: int
    sources: Sequence[Box]
    destinations: Sequence[Box]
    lines: Sequence[Line]


def worst(healths: Iterable[str]) -> str:
    return min(healths, key=HEALTHS.index, default="unused")


def draw(links: Sequence[Arrow]) -> Drawing:
    left = _ranked([(each.source, each.health) for each in links])
    right = _ranked([(each.destination, each.health) for each in links])
    height = ROW * min(max(len(left), len(right)), _MOST_BOXES)
    sources = _boxes(left, height, {})
    pull = defaultdict(list)  # towards its sources, so that few lines cross
    for each in links:
        pull[each.destination.name].append((sources.get(each.source.name) or sources[_REST]).y)
    destinations = _boxes(right, height, {name: sum(ys) / len(ys) for name, ys in pull.items()})
    shared = defaultdict(list)
    for each in links:
        start = sources.get(each.source.name) or sources[_REST]
        end = destinations.get(each.destination.name) or destinations[_REST]
        shared[start.y, end.y].append(each)
    lines = [_line(*ends, some) for ends, some in shared.items()]
    lines.sort(key=lambda line: -HEALTHS.index(line.health))  # the worst on top
    return Drawing(height, list(sources.values()), list(destinations.values()), lines)


def _ranked(uses: Sequence[tuple[Place, str]]) -> list[Place]:
    """Those in trouble first, then those with the most transfers."""
    healths = defaultdict(list)
    for place, health in uses:
        healths[place].append(health)
    return sorted(
        healths,
        key=lambda each: (
            each.health != "failing",
            "failing" not in healths[each],
            -len(healths[each]),
            each.name,
        ),
    )


def _boxes(places: Sequence[Place], height: int, pull: dict[str, float]) -> dict[str, Box]:
    room = _MOST_BOXES if len(places) <= _MOST_BOXES else _MOST_BOXES - 1
    shown, rest = sorted(places[:room], key=lambda each: pull.get(each.name, 0)), places[room:]
    facts = [(each.name, label_of(each.name), each.note, each.health) for each in shown]
    if rest:
        failing = sum(each.health == "failing" for each in rest)
        note = f"{failing:,} failing" if failing else "see the table"
        facts.append((_REST, f"{len(rest):,} more", note, worst(each.health for each in rest)))
    return {each[0]: Box(*each, height * (row + 0.5) / len(facts)) for row, each in enumerate(facts)}


def _line(start: float, end: float, links: Sequence[Arrow]) -> Line:
    health, transfers = worst(each.health for each in links), {each.transfer for each in links}
    only = links[0].transfer if len(transfers) == 1 else None
    if only:
        routes = links[0].route if len(links) == 1 else count(len(links), "route")
        label = f"{only}: {routes}" if routes else only
    else:
        failing = len({each.transfer for each in links if each.health == "failing"})
        label = count(len(transfers), "transfer") + (f", {failing:,} failing" if failing else "")
    return Line(start, end, health, label, only)
