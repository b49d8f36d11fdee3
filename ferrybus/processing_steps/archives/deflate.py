"""Deflate on all cores, as pigz does it: the blocks are compressed apart, each knowing the end of the one before."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from zlib_ng import zlib_ng

from ferrybus.foundation.threads import CORES

_WINDOW = 32 * 1024
_THREADS = ThreadPoolExecutor(CORES, thread_name_prefix="deflate")
_AHEAD = 2 * min(CORES, 8)  # blocks in memory, for all files together
_places = threading.Semaphore(_AHEAD)


def deflate(blocks: Iterable[bytes], level: int) -> Iterator[bytes]:
    """One raw stream. Equal blocks give equal bytes, however many cores there are."""
    level = 2 if level == 1 else level  # zlib-ng's 1 is much weaker than gzip's, and can enlarge a file
    under_way: deque[Future[bytes]] = deque()
    blocks = iter(blocks)
    before, block = b"", next(blocks, b"")
    try:
        for following in blocks:
            work = partial(_compress, block, before, level, zlib_ng.Z_SYNC_FLUSH)
            while not (has_place := _places.acquire(blocking=False)) and under_way:
                yield _take(under_way)
            if has_place:
                under_way.append(_THREADS.submit(work))
            else:  # other files keep the cores busy
                yield work()
            before, block = block[-_WINDOW:], following
        last = _compress(block, before, level, zlib_ng.Z_FINISH)
        while under_way:
            yield _take(under_way)
        yield last
    finally:
        for each in under_way:
            each.cancel()
            _places.release()


def _take(under_way: deque[Future[bytes]]) -> bytes:
    try:
        return under_way.popleft().result()
    finally:
        _places.release()


def _compress(block: bytes, before: bytes, level: int, ending: int) -> bytes:
    compressor = zlib_ng.compressobj(level, wbits=-zlib_ng.MAX_WBITS, zdict=before)
    return compressor.compress(block) + compressor.flush(ending)
