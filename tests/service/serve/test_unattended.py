"""One due time, a real OpenSSH server, and three ordinary troubles. Nobody helps.

The pauses between retries are shortened. With FERRYBUS_TEST_OUTAGE=60, they and `quiet_for` have their defaults,
and the partner stays down for so many seconds.
"""

import asyncio
import json
import os
import time
from datetime import UTC, datetime, timedelta

import pytest

from ferrybus.routines.progress import Progress
from ferrybus.service.storage.opening import open_storage
from tests.support.mounts import Share
from tests.support.sshd import Sshd

OUTAGE = float(os.environ.get("FERRYBUS_TEST_OUTAGE", 0))
CONFIG = """
connections:
  partner: %(partner)s
transfers:
  payments:
    source: {type: file, path: mnt, after: delete%(quiet)s}
    destination: {connection: partner, path: inbox, if_exists: number}
    schedule: {at: "%(at)s", timezone: UTC}
"""
HASTE = """
    retries: 0
routines:
  loads-the-plugin: {tasks: {none: {type: "haste:Nothing"}}}
"""
PLUGIN = """
from ferrybus.routines import progress
from ferrybus.routines.tasks import Task
from ferrybus.transfer import retries

progress.FIRST_RETRY = retries._FIRST_BACKOFF = 0.2

class Nothing(Task):
    def execute(self, context):
        pass
"""


def prepare(project, partner):
    """The schedule is known already, so its time fires however long the service takes to start."""
    due = datetime.now(UTC)
    values = {"partner": json.dumps({"type": "sftp", **partner}), "at": f"{due:%H:%M:%S}"}
    text = CONFIG % (values | {"quiet": "" if OUTAGE else ", quiet_for: 200ms"})
    config = project.load(text)
    progress = Progress(due - timedelta(minutes=1), config.routines["payments"].schedule.fingerprint)

    async def note():
        async with open_storage(config.home, create=True) as storage:
            await storage.log.append([], marks={"schedule/payments": progress.as_mark()})

    asyncio.run(note())
    if not OUTAGE:
        project.write("plugins/haste.py", PLUGIN)
        project.write("ferrybus.yaml", text + HASTE)


@pytest.mark.slow
def test_every_file_arrives_whole_and_once(project, tmp_path):
    def wait_for(condition):
        deadline = time.monotonic() + 60 + 10 * OUTAGE
        while not condition():
            assert time.monotonic() < deadline, project.ferrybus("events").out
            time.sleep(0.05)

    def status():
        return {each["state"]: each for each in project.ferrybus("status", "--json").json}

    def wait_for_next_retry():
        before = status().get("retrying", {}).get("retry_at", "")
        wait_for(lambda: status().get("retrying", {}).get("retry_at", "") > before)

    partner = Sshd(tmp_path / "partner")
    with partner:
        prepare(project, partner.settings)
    inbox, files = partner.home / "inbox", {f"pay-{number}.csv": os.urandom(100_000) for number in range(3)}
    for name, content in files.items():
        project.write(f"share/{name}", content)
    share = Share(project / "mnt", project / "share")
    with share, (project / "share/slow.csv").open("wb", buffering=0) as producer:
        producer.write(b"x" * 1000)
        service, back_at = project.start("serve", "--without", "console"), time.monotonic() + OUTAGE
        wait_for(lambda: {"failed", "retrying"} <= status().keys())  # the partner is down
        share.unmount()
        for _ in range(1 if OUTAGE else 2):  # the first may have begun already
            wait_for_next_retry()
        share.mount()
        wait_for(lambda: time.monotonic() > back_at)
        with partner:
            wait_for(lambda: project.names("share") == ["slow.csv"] and "retrying" in status())
            assert project.files(inbox) == files
            producer.write(b"y" * 9000)
            producer.close()
            wait_for(lambda: not (project.names("share") or status()))
    service.terminate()
    assert "not mounted" in service.communicate()[1]
    assert project.files(inbox) == files | {"slow.csv": b"x" * 1000 + b"y" * 9000}
    assert project.ferrybus("verify").code == 0
