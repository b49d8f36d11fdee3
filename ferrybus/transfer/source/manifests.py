"""Reading a manifest: one name a line, or a list of checksums."""

from pathlib import PureWindowsPath

from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.names import why_unsafe
from ferrybus.foundation.text import printable
from ferrybus.processing_steps.checksums import Listed, comparable, lines_of, parse_line

LARGEST_MANIFEST = 4 * 2**20


class BadManifest(FerrybusError):
    pass


def read_manifest(content: bytes) -> list[Listed]:
    """In its order, each name once and with `/` between folders."""
    files: dict[str, Listed] = {}
    for number, line in lines_of(content):
        if "\0" in line:
            raise BadManifest(f"line {number} is not text. Save the manifest as UTF-8.")
        listed = parse_line(line)
        digest, written = listed if listed and listed.name else ("", line)
        if len(written) > 1 and written[0] == written[-1] == '"':
            written = written[1:-1]
        parts = [part for part in written.replace("\\", "/").split("/") if part not in ("", ".")]
        if not parts or PureWindowsPath(written).anchor or any(map(why_unsafe, parts)):
            raise BadManifest(
                f"line {number}: '{printable(written[:200])}' is not in the manifest's folder or below it. "
                "List relative names, without '..'."
            )
        name = "/".join(parts)
        earlier = files.setdefault(name, Listed(digest, name)).digest
        if len(earlier) == len(digest) and earlier != digest:
            raise BadManifest(f"line {number}: '{printable(name)}' is listed with two hashes. Remove one.")
    return list(files.values())


def is_same_name(one: str, other: str) -> bool:
    return comparable(one) == comparable(other)
