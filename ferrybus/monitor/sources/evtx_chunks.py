"""An .evtx file, one chunk at a time.

The `evtx` package reads the records. Given a whole file, it goes in the order on disk, which is not that of a log
that has wrapped, and it gives up on a chunk at one broken frame. So it is handed single, mended chunks.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from typing import IO

from ferrybus.foundation.errors import FerrybusError

_HEADER, _CHUNK, _CHUNK_HEADER = 4096, 65536, 512
_OPEN, _NO_CHECKSUMS = 1, 4  # flags. While a log is open, Windows updates checksums only now and then
_RECORD_MAGIC = b"**\0\0"
_FRAME = struct.Struct("<4sIQQ")  # magic, size, number, time; the size is repeated at the record's end


class EvtxFile:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._header = file.read(_HEADER)
        if not b"ElfFile\0".startswith(self._header[:8]):
            raise FerrybusError("it is not an .evtx file. Correct 'path', or save the log in that format.")
        size = file.seek(0, io.SEEK_END)
        declared = int.from_bytes(self._header[42:44], "little")
        self.is_cut_short = size < _HEADER + declared * _CHUNK
        self._has_checksums = not int.from_bytes(self._header[120:124], "little") & (_OPEN | _NO_CHECKSUMS)
        starts = []
        for offset in range(_HEADER, size, _CHUNK):
            file.seek(offset + _CHUNK_HEADER)
            _, _, number, time = _FRAME.unpack(file.read(_FRAME.size).ljust(_FRAME.size, b"\0"))
            starts.append((number, time, offset))
        self._offsets = [offset for _, _, offset in sorted(starts)]
        self._end_of_declared = _HEADER + declared * _CHUNK
        self.start_time: int = min((time for _, time, _ in starts if time), default=0)

    def chunks(self) -> Iterator[tuple[int, bytes]]:
        """Each with its offset, oldest first."""
        for offset in self._offsets:
            self._file.seek(offset)
            chunk = self._file.read(_CHUNK).ljust(_CHUNK, b"\0")
            # Room that Windows has set aside can hold whatever was on the disk.
            is_spare = offset >= self._end_of_declared and not (
                chunk.startswith(b"ElfChnk") or _RECORD_MAGIC in chunk
            )
            if not (is_spare or (offset == _HEADER and chunk.count(0) == _CHUNK)):  # as in an empty log
                yield offset, chunk

    def records(self, chunk: bytes) -> tuple[list[tuple[int, str]], bool]:
        """The number and JSON of each record that can be read, and whether that is all that the chunk had."""
        from evtx import PyEvtxParser

        checksum_end, checksum = struct.unpack_from("<II", chunk, 48)
        has_header = chunk.startswith(b"ElfChnk\0") and checksum_end <= _CHUNK
        is_sound = has_header and (
            not self._has_checksums or zlib.crc32(chunk[_CHUNK_HEADER:checksum_end]) == checksum
        )
        mended, frames = _mend(chunk, checksum_end if has_header else _CHUNK)
        records = []
        try:
            parser = PyEvtxParser(io.BytesIO(self._header + mended), number_of_threads=1, indent=False)
        except (OSError, RuntimeError):
            raise FerrybusError("its header is damaged. Copy or export the log again.") from None
        results = parser.records_json()
        for _ in range(frames):
            try:
                if record := next(results, None):
                    records.append((record["event_record_id"], record["data"]))
            except RuntimeError:
                continue
        # A record that had lost its frame can still be parsed, and an open log has no checksum to tell.
        was_framed = mended[_CHUNK_HEADER:] == chunk[_CHUNK_HEADER:]
        return records, is_sound and was_framed and len(records) == frames


def _mend(chunk: bytes, end: int) -> tuple[bytes, int]:
    """Puts a frame around each stretch that has none, so that it passes or fails alone. Also counts the frames."""
    mended, frames, start = bytearray(chunk), 0, _CHUNK_HEADER
    number = None
    # The header's idea of the end can lag behind. Past the true end lie remnants, with older numbers.
    while start + _FRAME.size < end or (_size_of_record(chunk, start) and _follows(chunk, start, number)):
        size = _size_of_record(chunk, start)
        if not size:
            following = start + _FRAME.size + 4
            while (following := chunk.find(_RECORD_MAGIC, following + 1, end)) > 0:
                if _size_of_record(chunk, following):
                    break
            if following < 0 and not any(chunk[end - 4 : end]):
                frames += 1  # it was only half written, and would be read as a wrong event
                break
            size = (following if following > 0 else end) - start
            _FRAME.pack_into(mended, start, _RECORD_MAGIC, size, 0, 0)
        number = _FRAME.unpack_from(mended, start)[2]
        frames, start = frames + 1, start + size
    mended[:8] = b"ElfChnk\0"
    struct.pack_into("<Q", mended, 32, 2**64 - 1)  # the last record's number, at which the package would stop
    struct.pack_into("<I", mended, 48, start)
    return bytes(mended), frames


def _follows(chunk: bytes, start: int, previous: int | None) -> bool:
    """The first record has the number that the chunk's header gives."""
    expected = int.from_bytes(chunk[24:32], "little") if previous is None else previous + 1
    return bool(_FRAME.unpack_from(chunk, start)[2] == expected)


def _size_of_record(chunk: bytes, start: int) -> int:
    """Or 0 if no whole record starts there."""
    stated = chunk[start + 4 : start + 8]
    size = int.from_bytes(stated, "little")
    is_framed = chunk.startswith(_RECORD_MAGIC, start) and chunk[start + size - 4 : start + size] == stated
    return size if is_framed and size > _FRAME.size else 0
