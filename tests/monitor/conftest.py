import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest

from ferrybus.bus.events import Event
from ferrybus.config.home import Home
from ferrybus.foundation import clock
from ferrybus.service.storage.opening import open_storage
from tests.support.project import config
from tests.support.smtp import MailServer


class Site:
    """A project with the transfer `t`, a mail server and a clock that can be moved on."""

    def __init__(self, project, server):
        self.project, self.server, self.ferrybus = project, server, project.ferrybus
        self.offset = timedelta()
        (project / "in").mkdir()

    @property
    def mails(self):
        return self.server.mails

    def configure(self, *, smtp=None, monitors=None, transfer=None, **monitor):
        monitors = monitors or {"errors": monitor}
        monitors = {name: {"to": "ops@example.com"} | each for name, each in monitors.items()}
        sections = {"smtp": self.server.settings | (smtp or {}), "monitors": monitors}
        mail = "".join(f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in sections.items())
        self.project.write("ferrybus.yaml", mail + config(**{"source": "quiet_for: 0"} | (transfer or {})))

    def wait(self, **time):
        self.offset += timedelta(**time)

    def log(self, *messages, **fields):
        fields = {"type": "log.message", "level": "error", "source": "billing"} | fields
        self.append(Event(message=message, **fields) for message in messages)

    def append(self, events):
        self._with_log(lambda log: log.append(list(events)))

    def events(self):
        return self._with_log(lambda log: log.read(limit=10**6))

    def cursors(self):
        return self._with_log(lambda log: log.cursors())

    def monitor(self):
        """The mails that a pass sends, which must go well."""
        before, outcome = len(self.mails), self.ferrybus("monitor")
        assert (outcome.code, outcome.err) == (0, "")
        return self.mails[before:]

    def block(self, *names):
        """These files fail, because their names are taken."""
        for name in names:
            self.project.write(f"in/{name}", ascii(name))
            self.project.write(f"out/{name}", "older")

    def unblock(self):
        for path in (self.project / "out").iterdir():
            path.unlink()

    def _with_log(self, work):
        async def run():
            async with open_storage(Home(self.project / ".ferrybus"), create=True) as storage:
                return await work(storage.log)

        return asyncio.run(run())


@pytest.fixture
def site(project, tmp_path, monkeypatch):
    made = Site(project, MailServer(tmp_path).start())
    monkeypatch.setattr(clock, "now", lambda: datetime.now(UTC) + made.offset)
    made.configure()
    yield made
    project.close()
    made.server.stop()


@pytest.fixture
def use_server(site, tmp_path):
    def use(*arguments, **options):
        site.server.stop()
        site.server = MailServer(tmp_path, *arguments, **options).start()
        site.configure()
        return site.server

    return use
