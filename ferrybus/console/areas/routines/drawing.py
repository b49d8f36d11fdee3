"""Where the boxes and arrows of a task graph go. Each task stands to the right of all that it waits for."""

from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from statistics import fmean

from ferrybus.routines.history import TaskStory

_WIDTH, _HEIGHT = 160, 52
_GAP, _ROW_GAP, _MARGIN = 110, 24, 4


@dataclass(frozen=True)
class Box:
    task: TaskStory
    x: int
    y: int


@dataclass(frozen=True)
class Arrow:
    path: str
    is_conditional: bool
    label: str
    x: int  # of the label, which stands where the arrow ends
    y: int


@dataclass(frozen=True)
class Graph:
    boxes: list[Box]
    arrows: list[Arrow]
    width: int
    height: int
    box_width: int = _WIDTH
    box_height: int = _HEIGHT


def draw(tasks: Sequence[TaskStory]) -> Graph:
    depths: dict[str, int] = {}
    before = {task.name: task.after for task in tasks}
    for name in TopologicalSorter(before).static_order():
        depths[name] = max((depths[each] + 1 for each in before[name]), default=0)
    columns: dict[int, list[TaskStory]] = {}
    for task in tasks:
        columns.setdefault(depths[task.name], []).append(task)
    boxes: dict[str, Box] = {}
    for depth, column in sorted(columns.items()):
        column.sort(key=lambda task: fmean([boxes[each].y for each in task.after] or [0]))  # fewer crossings
        for row, task in enumerate(column):
            boxes[task.name] = Box(
                task, _MARGIN + depth * (_WIDTH + _GAP), _MARGIN + row * (_HEIGHT + _ROW_GAP)
            )
    return Graph(
        list(boxes.values()),
        [
            _arrow(boxes[name], box, number, conditions)
            for box in boxes.values()
            for number, (name, conditions) in enumerate(
                sorted(box.task.after.items(), key=lambda pair: (boxes[pair[0]].y, -boxes[pair[0]].x)), 1
            )
        ],
        max((box.x for box in boxes.values()), default=0) + _WIDTH + _MARGIN,
        max((box.y for box in boxes.values()), default=0) + _HEIGHT + _ROW_GAP // 2 + _MARGIN,
    )


def _in_short(conditions: Sequence[str]) -> str:
    lacking = {"succeeded", "empty", "failed"}.difference(conditions)
    if "always" in conditions or not lacking:
        return "always"
    return f"not {lacking.pop()}" if len(lacking) == 1 else " or ".join(set(conditions))


def _arrow(start: Box, end: Box, number: int, conditions: Sequence[str]) -> Arrow:
    x, y = start.x + _WIDTH, start.y + _HEIGHT // 2
    last_y = end.y + _HEIGHT * number // (len(end.task.after) + 1)
    path = f"M{x},{y}"
    if end.x - x > _GAP:  # it passes the columns in between in the lane below a row
        lane = start.y + _HEIGHT + _ROW_GAP // 2
        path += f" C{x + _GAP // 2},{y} {x + _GAP // 2},{lane} {x + _GAP},{lane} H{end.x - _GAP}"
        x, y = end.x - _GAP, lane
    path += f" C{x + 30},{y} {x + 10},{last_y} {x + 40},{last_y} H{end.x - 2}"
    label = _in_short(conditions) if len(end.task.after) <= 3 else ""  # more would overlap
    is_conditional = set(conditions) != {"succeeded"}
    return Arrow(path, is_conditional, label if is_conditional else "", end.x - 12, last_y - 4)
