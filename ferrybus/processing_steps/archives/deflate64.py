"""Members in Deflate64, which Windows uses for large files and Python's zipfile cannot read."""

import copy
import zipfile
import zlib
from collections.abc import Iterator

DEFLATE64 = 9
# inflate64 has no limit on its output, and this much unpacks to 30 MB at most.
_PIECE = 1024


def read_deflate64(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[bytes]:
    """Raises what zipfile would for a damaged member. It never gives more than the directory states."""
    from inflate64 import Inflater

    packed = copy.copy(entry)
    packed.compress_type, packed.file_size = zipfile.ZIP_STORED, entry.compress_size
    del packed.CRC  # it is that of the unpacked bytes
    inflater, size, checksum = Inflater(), 0, 0
    piece = bytearray(_PIECE)  # one for all reads, since inflate64 never frees what it is given
    with archive.open(packed) as reader:
        while not inflater.eof and (length := reader.readinto(piece)):  # type: ignore[attr-defined]
            chunk = inflater.inflate(piece if length == _PIECE else piece[:length])
            if (size := size + len(chunk)) > entry.file_size:
                raise zipfile.BadZipFile("it is longer than stated")
            checksum = zlib.crc32(chunk, checksum)
            yield chunk
    if checksum != entry.CRC:
        raise zipfile.BadZipFile("bad CRC")
