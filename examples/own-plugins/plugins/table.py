import sqlite3
from contextlib import closing

from ferrybus.endpoints import BlockingFolderEndpoint, Entry, Exists, Missing, Settings
from ferrybus.foundation.settings import LocalPath


class TableSettings(Settings):
    database: LocalPath
    """The SQLite file."""


class Table(BlockingFolderEndpoint):
    """Small files as the rows of a database table."""

    settings: TableSettings
    atomic_write = True  # a row appears whole, so no temporary name is needed

    @property
    def address(self):
        return f"table://{self.settings.database}"

    def list(self, folder):
        prefix, entries = "" if folder == "." else f"{folder.rstrip('/')}/", set()
        for path, size in self._sql(
            "SELECT path, length(content) FROM files WHERE instr(path, ?) = 1", prefix
        ):
            name, deeper, _ = path.removeprefix(prefix).partition("/")
            entries.add(Entry(name, kind="folder") if deeper else Entry(name, size))
        return entries

    def read(self, path, *, offset=0, size=None):
        rows = self._sql("SELECT content FROM files WHERE path = ?", path)
        if not rows:
            raise Missing("there is no such row")
        content = rows[0][0]
        for start in range(offset, len(content), 2**20):
            yield content[start : start + 2**20]

    def write(self, path, chunks, *, replace):
        content = b"".join(chunks)
        try:
            self._sql(f"{'REPLACE' if replace else 'INSERT'} INTO files VALUES (?, ?)", path, content)
        except sqlite3.IntegrityError:
            raise Exists("there is a row of that name") from None
        return len(content)

    def _sql(self, statement, *values):
        with closing(sqlite3.connect(self.settings.database, isolation_level=None)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS files (path PRIMARY KEY, content)")
            return database.execute(statement, values).fetchall()
