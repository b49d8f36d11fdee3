"""The `transfer_view` addin: connections, batches and files, as tables that can be rebuilt from the log."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from pydantic import Field

from ferrybus.bus.events import Event
from ferrybus.bus.sqlite.format import transaction
from ferrybus.foundation import clock
from ferrybus.foundation.settings import Duration, Settings
from ferrybus.log_addins.base import Addin
from ferrybus.log_addins.own_database import faults_as_unavailable, is_damage, open_database
from ferrybus.log_addins.transfer_view import tables
from ferrybus.log_addins.transfer_view.cleaning import delete_before
from ferrybus.log_addins.transfer_view.projection import list_deliveries, project

_DAY = 86400


class TransferViewSettings(Settings):
    keep: Duration = Field(730 * _DAY, ge=_DAY)
    """How long batches and settled files stay in the tables. Write 1d or more."""


class TransferView(Addin):
    """Keeps the tables of connections, batches and files that `ferrybus view` shows."""

    settings: TransferViewSettings
    _database: sqlite3.Connection | None = None
    _cleaned_to = ""

    @property
    def batch_size(self) -> int:
        return 2000

    def resume_after(self) -> int:
        with self._view() as view:
            return tables.position(view)

    def handle(self, events: Sequence[Event]) -> None:
        day = (clock.now() - timedelta(seconds=self.settings.keep)).date().isoformat()
        with self._view() as view, transaction(view):
            position = tables.position(view)
            if fresh := [event for event in events if event.position > position]:
                view.execute("UPDATE progress SET position = ?", (fresh[-1].position,))
            project(view, fresh)
            if day != self._cleaned_to:
                delete_before(view, day)
        self._cleaned_to = day

    def unsettled(self) -> list[tuple[str, str]]:
        """The id and the stream of each file that more is to be heard of."""
        with self._view() as view:
            query = f"SELECT id, stream FROM files WHERE state IN {tables.OPEN_STATES} AND stream IS NOT NULL"
            return view.execute(query).fetchall()

    def lose_track_of(self, file_id: str) -> None:
        """For a file whose end was cleaned from the log before the view had read it."""
        with self._view() as view, transaction(view):
            view.execute("UPDATE files SET state = 'unknown' WHERE id = ?", (file_id,))
            for (number,) in view.execute("SELECT number FROM files WHERE id = ?", (file_id,)).fetchall():
                list_deliveries(view, number)

    def rewind(self, position: int) -> None:
        """Only a replay of everything can rebuild it. To the rest, the events are repeats."""
        if position <= 1:
            self._discard()

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    @property
    def _path(self) -> Path:
        return self.context.folder / tables.VIEW_FILE

    @contextmanager
    def _view(self) -> Iterator[sqlite3.Connection]:
        with faults_as_unavailable(self._path, tables.how_to_rebuild(self.context.name)):
            self._database = self._database or self._open()
            yield self._database

    def _open(self) -> sqlite3.Connection:
        """A file that is damaged, of another format or of another log starts over."""
        try:
            self._database = open_database(self._path)
            if tables.prepare(self._database, self.context.log_id):
                return self._database
        except sqlite3.Error as error:
            self.close()
            if not is_damage(error):
                raise
        self._discard()
        return self._open()

    def _discard(self) -> None:
        self.close()
        for suffix in ("", "-wal", "-shm"):  # SQLite ignores the journal of an empty file
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)
