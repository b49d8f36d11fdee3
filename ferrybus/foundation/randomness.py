"""Random digits for ids."""

import os
from collections.abc import Iterator

_BYTES = 16
_AT_ONCE = 256
_UNCLUSTERED = 64
_IN_A_CLUSTER = 512
_stock: list[str] = []
os.register_at_fork(after_in_child=_stock.clear)


def random_hex() -> str:
    """32 digits from the system. They are fetched in bulk, as each fetch hands the GIL to any busy thread."""
    while True:
        try:
            return _stock.pop()
        except IndexError:
            _stock.extend(os.urandom(_BYTES * _AT_ONCE).hex(" ", _BYTES).split())


def clustered_ids() -> Iterator[str]:
    """Of 16 digits. The first few differ from their start, so that people can abbreviate them.

    After those, hundreds in a row share three digits. Scattered, each would change a page of its own in the log's
    index at every commit, which takes longer than storing the events.
    """
    for _ in range(_UNCLUSTERED):
        yield random_hex()[:16]
    while True:
        shared = random_hex()[:3]
        for _ in range(_IN_A_CLUSTER):
            yield shared + random_hex()[:13]
