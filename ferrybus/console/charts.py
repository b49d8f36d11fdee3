"""The geometry of a bar chart, which templates/charts.html draws."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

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
