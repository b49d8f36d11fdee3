"""The geometry of a bar chart, which templates/charts.html draws."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from itertools import count, takewhile

from ferrybus.console.times import in_zone

HEIGHT = 100


@dataclass(frozen=True)
class Bars:
    top: int  # the value at full height; half of it is round too
    heights: Sequence[float]


def bars(values: Sequence[int], base: int = 10) -> Bars:
    """`base` is 2 for bytes. Nothing above zero is too small to see."""
    most = max([*values, 2])
    step = base ** math.floor(math.log(most, base))
    top = next(step * each for each in (1, 2, 4, 6, 8, 10, 20) if step * each >= most)
    return Bars(top, [round(max(HEIGHT * each / top, 2), 1) if each else 0 for each in values])


def period_edges(start: datetime, end: datetime) -> list[datetime]:
    """`start`, each whole minute, hour, day or month of the pages' zone after it, and `end`: about 100 at most."""
    span, first = end - start, in_zone(start)
    steps: Iterator[datetime]
    if span <= timedelta(days=4):  # by elapsed time, so an hour that the clock repeats is two bars
        step = timedelta(minutes=1 if span <= timedelta(minutes=100) else 60)
        whole = (
            first
            - timedelta(minutes=first.minute, seconds=first.second, microseconds=first.microsecond) % step
        )
        steps = (whole + step * number for number in count(1))
    elif span <= timedelta(days=100):
        steps = (_midnight(first.date() + timedelta(days=number)) for number in count(1))
    else:
        steps = (_midnight(date(first.year + each // 12, each % 12 + 1, 1)) for each in count(first.month))
    return [start, *takewhile(lambda edge: edge < end, steps), end]


def _midnight(day: date) -> datetime:
    return in_zone(datetime.combine(day, time()))
