"""Small files take turns at gpg. If all ran at once, none would be ready to send until the last was."""

from collections.abc import Iterator
from contextlib import contextmanager
from queue import PriorityQueue

from ferrybus.foundation.threads import CORES

_SMALL_FILE = 2**20  # a larger one would hold up the others
_MOST_AGENTS = 4
_free = PriorityQueue[int]()  # the lowest first, so that a few files need only one agent
for _turn in range(2 * CORES):  # with two turns, an agent has its next file at hand
    _free.put(_turn // 2 % _MOST_AGENTS)


@contextmanager
def turn_for(size: int) -> Iterator[int]:
    """Gives the number of the agent to use. An agent works on one core, and is most of a small file's cost."""
    if size > _SMALL_FILE:
        yield 0
        return
    agent = _free.get()
    try:
        yield agent
    finally:
        _free.put(agent)
