"""A state folder whose log is in PostgreSQL. Whatever were written to an embedded log there would be lost."""

import json
import os
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from ferrybus.bus.sqlite.file import LOG_FILE, SUCCESSOR_FILE, connect_privately, explained
from ferrybus.bus.sqlite.format import RETIRED, format_of, transaction
from ferrybus.bus.store import LogError
from ferrybus.foundation import disk


class Successor(NamedTuple):
    log_id: str
    address: str


def successor(state: Path) -> Successor | None:
    with explained("open", path := state / SUCCESSOR_FILE):
        try:
            return Successor(**json.loads(path.read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):
            raise LogError(f"{path} is damaged. Check that 'log' is right, and delete the file.") from None


def has_history(state: Path) -> bool:
    """Whether an embedded log is in use here, and has ever had an event."""
    if not (path := state / LOG_FILE).exists():
        return False
    with explained("open", path), closing(connect_privately(path)) as database:
        return 0 < format_of(database) < RETIRED and any(
            database.execute("SELECT 1 FROM sqlite_sequence WHERE seq > 0").fetchall()
        )


def is_retired(state: Path) -> bool:
    if not (path := state / LOG_FILE).exists():
        return False
    with explained("open", path), closing(connect_privately(path)) as database:
        return format_of(database) >= RETIRED


def retire(state: Path, by: Successor) -> None:
    """Those who have the embedded log open, and older versions, find a format that they cannot write."""
    with explained("retire", path := state / LOG_FILE):
        disk.make_folders(state, 0o700)
        draft = state / f"{SUCCESSOR_FILE}.{os.urandom(4).hex()}.partial"
        disk.write_whole(state / SUCCESSOR_FILE, draft, json.dumps(by._asdict()).encode())
        if path.exists():
            with closing(connect_privately(path)) as database:
                database.execute("PRAGMA synchronous = FULL")
                with transaction(database):
                    database.execute(f"PRAGMA user_version = {RETIRED + format_of(database) % RETIRED}")
