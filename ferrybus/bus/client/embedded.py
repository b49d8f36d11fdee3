"""Writing straight into the log of a state folder."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ferrybus.bus.client.sink import Sink
from ferrybus.bus.events import Event
from ferrybus.bus.sqlite.file import LOCKS_FOLDER, LOG_FILE, LogFile, explained
from ferrybus.bus.sqlite.format import replaced
from ferrybus.bus.sqlite.rows import to_row
from ferrybus.bus.state_note import StateNote
from ferrybus.foundation.environment import chosen_environment
from ferrybus.foundation.errors import FerrybusError

_CONFIG_FILE = "ferrybus.yaml"
_DEFAULT_STATE = ".ferrybus"


class EmbeddedLog(Sink):
    def __init__(self, folder: Path) -> None:
        self.address = str(folder)
        self._folder = folder
        self._path = folder / LOG_FILE
        self._file: LogFile | None = None
        with explained("open", self._path):
            self._opened()

    def write(self, events: Sequence[Event]) -> None:
        rows = [to_row(event) for event in events]
        with explained("write to", self._path):
            file = self._opened()
            try:
                with file.writing():
                    file.insert(rows)
            except BaseException:
                self.close()  # a Ctrl-C at the wrong moment would leave the transaction open
                raise

    def before_fork(self) -> None:
        self.close()

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def _opened(self) -> LogFile:
        self._file = self._file or LogFile(self._folder, yields=True)
        return self._file


def is_state_folder(folder: Path) -> bool:
    """It has a log, or someone has shown that it is to get one. Else it is probably a typing mistake."""
    with explained("open", folder / LOG_FILE), suppress(FileNotFoundError):
        names = set(os.listdir(folder))
        if LOG_FILE in names or names <= {LOCKS_FOLDER, "lost+found"}:
            return True
    return bool(_configs_of(folder))


def require_embedded(folder: Path) -> None:
    """A log that was begun beside PostgreSQL, or in place of a lost one, would have no reader."""
    for config in () if os.path.exists(folder / LOG_FILE) else _configs_of(folder):
        if _top_of(config).get("log"):
            raise replaced(folder)
        StateNote(config, folder).require(None)


def _configs_of(folder: Path) -> list[Path]:
    configs = (folder.parent / _CONFIG_FILE, Path(os.environ.get("FERRYBUS_CONFIG") or _CONFIG_FILE))
    return [config for config in configs if configured_state(config) == folder.resolve()]


def _top_of(config: Path) -> Mapping[str, Any]:
    from ferrybus.foundation.yaml_file import load_yaml  # slow to import, and seldom needed

    top = load_yaml(config, config.parent, [])
    environments = top.get("environments")
    own = environments.get(chosen_environment()) if isinstance(environments, dict) else None
    return top | own if isinstance(own, dict) else top


def configured_state(config: Path) -> Path | None:
    if not os.path.isfile(config):
        return None
    try:
        state = _top_of(config).get("state") or _DEFAULT_STATE
    except FerrybusError:
        return None
    return (config.parent / os.path.expanduser(state)).resolve() if isinstance(state, str) else None
