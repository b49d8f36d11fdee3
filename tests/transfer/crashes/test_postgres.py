"""The crash sweep, with the log in PostgreSQL and the content in a shared store."""

import asyncio
import itertools
import json
import subprocess
import sys
from contextlib import closing

import pytest

from ferrybus.bus.postgres.store import PostgresStore
from ferrybus.config.loading import read_home
from ferrybus.service.storage.opening import open_storage
from tests.support import acts, victim
from tests.support.postgres_log import empty_log
from tests.support.project import REPOSITORY
from tests.support.world import World
from tests.transfer import scenarios
from tests.transfer.sweeps import kill_at_each_step


class SharedWorld(World):
    def __init__(self, root):
        self.url = empty_log()
        super().__init__(root)

    def configure(self, *arguments, **options):
        super().configure(*arguments, **options)
        shared = {
            "log": self.url,
            "content": "store",
            "connections": {"store": {"type": "file", "path": "shared"}},
        }
        self.config.write_text(json.dumps(json.loads(self.config.read_text()) | shared))
        return self

    def with_storage(self, work):
        async def opened():
            async with open_storage(read_home(self.config), create=True) as storage:
                return await work(storage)

        return asyncio.run(opened())

    def stored(self, holder):
        return [path.read_bytes() for path in (self.root / "shared" / holder).rglob("*") if path.is_file()]


class Nursery(victim.Nursery):
    """Its victims are also killed after each commit to PostgreSQL."""

    def __init__(self):
        command = [sys.executable, "-m", "tests.transfer.crashes.test_postgres"]
        self._process = subprocess.Popen(command, cwd=REPOSITORY, stdin=-1, stdout=-1)


@pytest.mark.slow
def test_a_kill_at_any_step_loses_and_doubles_nothing(tmp_path):
    folders = (tmp_path / str(number) for number in itertools.count())
    with closing(Nursery()) as nursery:
        kill_at_each_step(nursery, lambda: SharedWorld(next(folders)), scenarios.spooled)
    assert any(each.read_text().startswith("after commit") for each in tmp_path.glob("*/last-moment"))


if __name__ == "__main__":
    acts.SqliteStore = PostgresStore
    victim._serve()
