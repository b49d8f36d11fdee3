"""`released_0_3/` is what 0.3.0 left in /srv/bridge, in SQLite, in PostgreSQL and as a backup. Never make it anew.

Three runs were killed: before a file's rename, after it, and before its claim was deleted. There is also a held file,
a kept one, a pause, a missed deadline and a user.
"""

import itertools
import json
import os
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from ferrybus.bus.postgres import trail
from ferrybus.bus.store import LogError
from ferrybus.bus.trail.earlier import entries_for_earlier
from tests.support.postgres_log import empty_log, sql

RELEASED = Path(__file__).with_name("released_0_3")
WRITTEN = datetime(2027, 1, 1, 9, tzinfo=UTC)
NAMES = ("staged", "published", "claimed", "held", "kept", "paused", "awaited")
DELIVERED = {
    "staged/1-staged.txt": b"the staged file",
    "published/published.txt": b"the published file",
    "claimed/claimed.txt": b"the claimed file",
    "held/first.txt": b"the same content",
    "kept/kept.txt": b"the kept file",
}


def lay_out_files(site, store):
    site.offset = WRITTEN - datetime.now(UTC)
    for name in NAMES:
        (site / "in" / name).mkdir(parents=True)
    for path, (content, modified) in json.loads((RELEASED / f"{store}-files.json").read_text()).items():
        os.utime(site.write(path, content), ns=(modified, modified))


def standing(site):
    lines = site.ferrybus("status", "--json").json
    return {(each["state"], each.get("transfer") or each.get("routine")): each.get("id") for each in lines}


@pytest.fixture(params=["sqlite", "postgresql"])
def released(site, request):
    lay_out_files(site, store := request.param)
    dump, top = (RELEASED / f"{store}.sql").read_text().replace("/srv/bridge", str(site.folder)), ""
    if store == "sqlite":
        (site / ".ferrybus").mkdir()
        with closing(sqlite3.connect(site / ".ferrybus/log.sqlite")) as log:
            log.executescript(dump)
    else:
        top = f"log: {empty_log()}\n"
        sql(dump)
        sql(
            "UPDATE ferrybus.leases SET seconds = 0, renewed = now()"
        )  # those of the killed runs have run out
    site.write("ferrybus.yaml", top + (RELEASED / "ferrybus.yaml").read_text())
    return site


@pytest.mark.slow_except("sqlite")
def test_all_that_was_open_is_finished_once(released):
    waiting = {("held", "held"), ("paused", "paused"), ("missing", "awaited")}
    assert standing(released).keys() >= waiting
    for name in ("staged", "published", "claimed", "kept"):
        released.ok("run", name)
    assert released.ferrybus("run", "held").code == 1
    assert "(audit)" in released.ferrybus("run", "paused").err
    assert (released.files("out"), standing(released).keys()) == (DELIVERED, waiting)

    released.ok("release", standing(released)["held", "held"])
    released.ok("resume", "paused")
    for name in ("staged", "awaited"):
        released.write(f"in/{name}/next.txt", "next")
    for name in NAMES:
        released.ok("run", name)
    later = {"held/again.txt": b"the same content", "staged/2-next.txt": b"next", "awaited/next.txt": b"next"}
    assert (released.files("out"), list(released.files("in"))) == (DELIVERED | later, ["kept/kept.txt"])
    assert (released.ok("monitor").out.count("no file"), standing(released)) == (0, {})
    assert "dana  admin" in released.ok("user", "list").out
    released.ok("verify")


def test_its_audit_trail_starts_with_what_the_log_holds(released):
    released.ok("verify")
    for name in ("staged", "published", "claimed"):
        released.ok("run", name)
    released.wait(days=400)
    released.clean("log")
    files = released.ok("report", "--since", "2026-12-01", "--json").json
    delivered = [each["path"] for each in files if (each["kind"], each["outcome"]) == ("file", "delivered")]
    assert sorted(delivered) == sorted(str(released / "out" / each) for each in DELIVERED)
    assert all(
        each in released.ok("audit", "list").out for each in ("user.added", "routine.paused", "file.held")
    )
    released.ok("verify")


@pytest.mark.slow
@pytest.mark.parametrize("released", ["postgresql"], indirect=True)
def test_a_start_of_the_trail_that_was_cut_off_goes_on(released, monkeypatch):
    def cut_off(events):
        yield from itertools.islice(entries_for_earlier(events), 3)
        raise LogError("cut off")

    monkeypatch.setattr(trail, "PAGE", 2)
    with monkeypatch.context() as patch:
        patch.setattr(trail, "entries_for_earlier", cut_off)
        assert released.ferrybus("run", "kept").code == 1
    assert sql("SELECT count(*) FROM ferrybus.trail") == [(2,)]
    events = [json.loads(each["text"])["event"] for each in released.ok("audit", "list", "--json").json]
    assert len(set(events)) == len(events) > 3
    assert sql("SELECT 1 FROM ferrybus.cursors WHERE name = 'audit'") == []
    released.ok("verify")


def test_its_backup_restores_and_sends_nothing_twice(site):
    site.offset = WRITTEN - datetime.now(UTC)
    site.ok("restore", RELEASED / "backup.tar.gz", "--to", "new")
    for name in (".ferrybus", "ferrybus.yaml"):
        (site / "new" / name).rename(site / name)
    with closing(sqlite3.connect(site / ".ferrybus/log.sqlite")) as log, log:
        log.execute("UPDATE events SET data = replace(data, '/srv/bridge', ?)", [str(site.folder)])
    lay_out_files(site, "sqlite")
    assert standing(site).keys() >= {("paused", name) for name in NAMES} | {("held", "staged")}
    assert "unconfirmed" in site.ok("user", "list").out
    site.ok("resume", "--all")
    site.ok("release", standing(site)["held", "staged"])
    for name in NAMES:
        site.ferrybus("run", name)
    assert (site.files("out"), ("held", "held") in standing(site)) == (DELIVERED, True)
    site.ok("verify")
