"""Which names Windows can hold. A server would change the others, or take them for a stream or a device."""

import re

from ferrybus.endpoints.errors import EndpointError
from ferrybus.foundation.text import printable

_DEVICE = re.compile(r"(?i)(con|prn|aux|nul|(com|lpt)[1-9¹²³]) *(\..*)?")
_LONGEST_NAME = 255  # in UTF-16 units


def windows_path(path: str) -> str:
    """From the share's root, which is the empty path."""
    parts = [] if path == "/" else path.removeprefix("/").split("/")
    for part in parts:
        if problem := _problem(part):
            raise EndpointError(f"on Windows a name cannot {problem}. Set another 'name' or 'path'.")
    return "\\".join(parts)


def _problem(name: str) -> str | None:
    if found := re.search('[\\\\:*?"<>|\x00-\x1f\ud800-\udfff]', name):
        return f"hold '{printable(found[0])}'"
    if not name or name.endswith((".", " ")):
        return "be empty, or end in a dot or a space"
    if device := _DEVICE.fullmatch(name):
        return f"be that of the device {device[1].upper()}"
    if len(name.encode("utf-16-le")) > 2 * _LONGEST_NAME:
        return f"have over {_LONGEST_NAME} characters"
    return None
