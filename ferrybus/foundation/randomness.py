"""Random digits for ids."""

import os

_BYTES = 16
_AT_ONCE = 256
_stock: list[str] = []
os.register_at_fork(after_in_child=_stock.clear)


def random_hex() -> str:
    """32 digits from the system. They are fetched in bulk, as each fetch hands the GIL to any busy thread."""
    while True:
        try:
            return _stock.pop()
        except IndexError:
            _stock.extend(os.urandom(_BYTES * _AT_ONCE).hex(" ", _BYTES).split())
