"""Progress bars for a run on a terminal."""

from typing import Self

from rich.progress import (
    BarColumn,
    DownloadColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeRemainingColumn,
    TransferSpeedColumn,
)
from rich.table import Column

from ferrybus.cli.running import Lines
from ferrybus.foundation.text import printable

_OWN_BAR_FROM = 4 * 2**20  # a smaller file is done before anyone could read its name
_MOST_BARS = 6


class Bars(Lines):
    """One bar for the run, and one for each of a few large files. Lines scroll by above them."""

    def __init__(self, *, verbose: bool) -> None:
        super().__init__(verbose=verbose)
        name = TextColumn("{task.description}", markup=False, table_column=Column(max_width=32, no_wrap=True))
        self._progress = Progress(
            name,
            BarColumn(24),  # leaves room for the echo of Ctrl-C, which would wrap a full line
            DownloadColumn(binary_units=True),
            TransferSpeedColumn(),
            TimeRemainingColumn(),
            transient=True,
        )
        self._overall: TaskID | None = None
        self._files = self._size = self._ended = 0
        self._bars: dict[str, TaskID] = {}
        self._sending: set[str] = set()
        self._uncounted: dict[str, int] = {}  # bytes of each file in flight that the overall bar still awaits

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._overall is not None:
            self._progress.stop()

    def queued(self, files: int, size: int) -> None:
        self._files, self._size = self._files + files, self._size + size
        if self._overall is not None:  # a queue's messages come in batches
            self._progress.update(self._overall, description=self._tally(), total=self._size)
        elif files:
            self._overall = self._progress.add_task(self._tally(), total=size)
            self._progress.start()

    def started(self, pickup_id: str, name: str, size: int | None, *, sending: bool) -> None:
        self._uncounted.setdefault(pickup_id, size or 0)
        if sending:
            self._sending.add(pickup_id)
        self._drop_bar(pickup_id)
        if self._overall is not None and (size or 0) >= _OWN_BAR_FROM and len(self._bars) < _MOST_BARS:
            self._bars[pickup_id] = self._progress.add_task(printable(name), total=size)

    def moved(self, pickup_id: str, size: int) -> None:
        if pickup_id in self._bars:
            self._progress.advance(self._bars[pickup_id], size)
        if self._overall is not None and pickup_id in self._sending:
            counted = min(size, self._uncounted[pickup_id])
            self._uncounted[pickup_id] -= counted
            self._progress.advance(self._overall, counted)

    def ended(self, pickup_id: str) -> None:
        self._ended += 1
        self._sending.discard(pickup_id)
        self._drop_bar(pickup_id)
        if self._overall is not None:
            self._progress.update(
                self._overall, description=self._tally(), advance=self._uncounted.pop(pickup_id, 0)
            )

    def _drop_bar(self, pickup_id: str) -> None:
        if pickup_id in self._bars:
            self._progress.remove_task(self._bars.pop(pickup_id))

    def _tally(self) -> str:
        return f"{self._ended:,} of {self._files:,} files"
