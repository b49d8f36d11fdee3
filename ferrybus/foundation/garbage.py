"""Sparing the garbage collector useless work."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEW_OBJECTS = 25_000  # between two searches; Python's own 700 are fewer than twenty files in flight hold


@contextmanager
def fewer_collections() -> Iterator[None]:
    """For hundreds of tasks, or a large folder. Searching live objects again and again takes a sixth of the time.

    Of blocks that overlap, the first to begin decides how long it lasts.
    """
    usual = gc.get_threshold()
    if not 0 < usual[0] < _NEW_OBJECTS:
        yield
        return
    gc.set_threshold(_NEW_OBJECTS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
