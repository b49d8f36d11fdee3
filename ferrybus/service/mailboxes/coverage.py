"""Which bytes of a file have been written or read. SFTP clients may send blocks in any order."""

import hashlib
import os
from bisect import bisect_left, bisect_right

from ferrybus.foundation.threads import WORTH_A_THREAD, in_thread

_MOST_GAPS = 1000
_BLOCK = 2**20


class Coverage:
    def __init__(self) -> None:
        self._edges: list[int] = []  # the start and the end of each stretch, in order
        self._hash = hashlib.sha256()
        self._hashed = 0

    @property
    def end(self) -> int:
        return self._edges[-1] if self._edges else 0

    @property
    def is_scattered(self) -> bool:
        return len(self._edges) > 2 * _MOST_GAPS

    def is_whole(self, size: int) -> bool:
        return self._edges == ([0, size] if size else [])

    def add(self, offset: int, block: bytes | memoryview) -> None:
        if not block:
            return
        end = offset + len(block)
        first, last = bisect_left(self._edges, offset), bisect_right(self._edges, end)
        self._edges[first:last] = [offset] * (first % 2 == 0) + [end] * (last % 2 == 0)
        if offset < self._hashed:
            self._hash, self._hashed = hashlib.sha256(), 0
        if offset == self._hashed:
            self._hash.update(block)
            self._hashed = end

    def cut(self, size: int) -> None:
        kept = bisect_left(self._edges, size)
        self._edges[kept:] = [size] * (kept % 2)
        if size < self._hashed:
            self._hash, self._hashed = hashlib.sha256(), 0

    @property
    def unhashed(self) -> int:
        return self.end - self._hashed

    async def sha256(self, descriptor: int) -> str:
        """Reads back whatever did not come in order."""
        if self.unhashed > WORTH_A_THREAD:
            return await in_thread(lambda: self._hash_the_rest(descriptor))
        return self._hash_the_rest(descriptor)

    def _hash_the_rest(self, descriptor: int) -> str:
        while block := os.pread(descriptor, min(_BLOCK, self.unhashed), self._hashed):
            self._hash.update(block)
            self._hashed += len(block)
        return self._hash.hexdigest()
