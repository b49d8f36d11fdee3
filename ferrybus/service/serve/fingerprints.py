"""Telling whether a reload has changed anything that one transfer, addin, input or monitor uses."""

import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path

from ferrybus.config.files import ENCRYPTED, PLUGINS, texts_in
from ferrybus.config.model import Config
from ferrybus.foundation.references import Unresolved

_ENCRYPTED_KEY = re.compile(r"\{ECP:([^}]+)\}")


def fingerprint(config: Config, *sections: object) -> str:
    """Of sections as they are written, with the connections, groups, calendar and files that they name."""
    digest, waiting, seen = hashlib.sha256(), list(sections), set[str]()
    while waiting:
        section = waiting.pop()
        digest.update(json.dumps(section, sort_keys=True, default=_as_written).encode())
        for key, text in sorted(each for each in texts_in(section) if isinstance(each[1], str)):
            assert isinstance(text, str)
            for content in _files_behind(config, key, text):
                digest.update(hashlib.sha256(content or b"").digest())
            if key == "calendar" and text in config.written["calendars"]:
                waiting.append(config.written["calendars"][text])
            # An addin may name a connection under any key.
            if key not in ("path", "type") and text not in seen:
                seen.add(text)
                named = (config.written[kind] for kind in ("connections", "groups"))
                waiting += [each[text] for each in named if text in each]
    return digest.hexdigest()


def _files_behind(config: Config, key: str, text: str) -> Iterator[bytes | None]:
    files = config.as_read
    yield from files.named_by(key, text).values()
    if key == "type" and ":" in text:  # any of the modules may import any other
        yield from files.matching(PLUGINS).values()
    if found := _ENCRYPTED_KEY.fullmatch(text):
        yield from (each for path, each in files.matching(ENCRYPTED).items() if Path(path).stem == found[1])


def _as_written(value: Unresolved) -> str:
    return value.written
