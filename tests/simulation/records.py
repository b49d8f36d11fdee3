"""What files hold: numbered records, so that each byte can be followed through steps, archives and appends."""

import gzip
import io
import re
import zipfile
from typing import NamedTuple

LAST = 9  # the part that ends a file
BAD = b"# malformed\n"
_RECORD = re.compile(rb"# (main|twin) (\d{4})\.(\d)\n")


class Record(NamedTuple):
    text: int  # the number of the file that first had this content
    part: int
    output: str = "main"

    def __bytes__(self):
        return f"# {self.output} {self.text:04}.{self.part}\n".encode()  # to a manifest it is a comment


def records_in(content):
    return [Record(int(text), int(part), output.decode()) for output, text, part in _RECORD.findall(content)]


def twin_of(content):
    return content.replace(b"# main", b"# twin")


def unpacked(content):
    """The files within any depth of gzip and zip."""
    if content.startswith(b"\x1f\x8b"):
        return unpacked(gzip.decompress(content))
    if content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return [file for member in archive.infolist() for file in unpacked(archive.read(member))]
    return [content]
