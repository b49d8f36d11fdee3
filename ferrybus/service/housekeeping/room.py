"""Backups and the search index leave the last of a disk to transfers."""

import shutil
from pathlib import Path

_MOST_RESERVE = 2 * 2**30  # a tenth of the disk stays free, or this much


def has_room(folder: Path, size: int = 0) -> bool:
    total, _, free = shutil.disk_usage(folder)
    return free - size >= min(total // 10, _MOST_RESERVE)
