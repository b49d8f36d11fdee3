"""How much memory some processes hold together."""

from collections.abc import Iterable
from contextlib import suppress

import psutil


def hold_more_than(limit: float, pids: Iterable[int]) -> bool:
    """Mapped files do not count, and pages that the processes share count once."""
    sizes = {}
    for pid in pids:
        with suppress(psutil.Error):
            memory = (process := psutil.Process(pid)).memory_info()
            sizes[process] = memory.rss - getattr(memory, "shared", 0)
    if sum(sizes.values()) > limit and len(sizes) > 1:
        for process, size in sizes.items():
            with suppress(psutil.Error):  # this is the slow way to ask
                sizes[process] = min(size, getattr(process.memory_full_info(), "pss", size))
    return sum(sizes.values()) > limit
