import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from ferrybus.config.home import Home
from ferrybus.foundation import clock
from ferrybus.service.storage.opening import open_storage
from ferrybus.service.workers.task_runner import Performer
from tests.support.project import Project, config


class InThisProcess:
    """A worker would not see the moved clock."""

    def __init__(self, config, storage, observer, **_):
        self.perform = Performer(config, storage, observer).perform

    async def close(self):
        pass


class Site(Project):
    """A project whose clock can be moved on."""

    offset = timedelta()

    def set_up(self, top="", *, source="", **parts):
        (self / "in").mkdir(exist_ok=True)
        self.write("ferrybus.yaml", f"{top}\n" + config(source=f"quiet_for: 0\n{source}", **parts))

    def wait(self, **time):
        self.offset += timedelta(**time)

    def ok(self, *arguments):
        outcome = self.ferrybus(*arguments)
        assert outcome.code == 0, outcome
        return outcome

    def send(self, name, content="content"):
        self.write(f"in/{name}", content)
        return self.ok("run", "t")

    def clean(self, *chores):
        chores = chores or ("archives", "content", "log", "versions", "statistics")
        outcomes = [self.ok("run", f"housekeeping:{each}") for each in chores]
        return "".join(each.out + each.err for each in outcomes)

    def on_log(self, work):
        async def run():
            async with open_storage(Home(self / ".ferrybus"), create=True) as storage:
                return await work(storage.log)

        return asyncio.run(run())

    def events(self, *types):
        return self.on_log(lambda log: log.read(types=types))


@pytest.fixture
def site(project, capsys, monkeypatch):
    made = Site(project.folder, capsys)
    monkeypatch.setattr(clock, "now", lambda: datetime.now(UTC) + made.offset)
    monkeypatch.setattr("ferrybus.service.workers.pool.Workers", InThisProcess)
    yield made
    made.close()
