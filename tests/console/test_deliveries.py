import asyncio
import csv
import io
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import pytest

from ferrybus.console.areas.transfers import deliveries as area
from ferrybus.console.charts import period_edges
from ferrybus.foundation import clock
from ferrybus.log_addins.transfer_view import tables
from ferrybus.service.storage.renames import Names
from tests.console.test_transfers import files, get, work
from tests.support.console import open_console
from tests.support.project import project

__all__ = ["project"]

pytestmark = pytest.mark.anyio
DELIVERIES = "/api/transfers/deliveries"
PARTNERS = """
connections:
  Acme: {type: file, path: acme}
  bank: {type: file, path: bank}
groups: {both: [Acme, bank]}
transfers:
  Orders:
    source: {type: file, path: orders, after: {move_to: done}, quiet_for: 0}
    steps: [{type: encoding, from: utf-8, to: utf-16-le}]
    destination: {connection: Acme, path: Sent, name: "out-*"}
  answers:
    source: {connection: Acme, path: answers, after: delete, quiet_for: 0}
    destination: {type: file, path: answers}
  zipped:
    source: {type: file, path: zipped, after: delete, quiet_for: 0, batch: {name: all.zip}}
    destination: {connection: Acme, path: Sent}
  prices:
    source: {type: file, path: prices, after: delete, quiet_for: 0}
    destination: {connection: both, path: Sent}
"""


@pytest.fixture
async def site(project):
    project.write("ferrybus.yaml", PARTNERS)
    for name in ("orders/a.txt", "orders/Älä.txt", "acme/answers/c.txt", "zipped/x.txt", "zipped/y.txt"):
        project.write(name, "12345")
    project.write("prices/p.txt", "123")
    project.write("bank/Sent/p.txt", "in the way")
    async with open_console(project, background=True) as opened:
        for name in opened.config.transfers:
            await work(opened, name, by="ann")
        yield opened


@pytest.fixture
def helsinki(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Europe/Helsinki")
        time.tzset()
        yield
    time.tzset()


async def listed(site, **query):
    return (await get(site, await site.client("viewer"), DELIVERIES, **query)).json()


def names(found):
    return sorted(each["name"] for each in found["deliveries"])


def table(answer):
    return list(csv.DictReader(io.StringIO(answer.content.decode("utf-8-sig"))))


async def test_the_list_for_a_partner_is_what_lies_in_its_folder(site):
    there = {name: len(content) for name, content in site.project.files("acme/Sent").items()}
    found = await listed(site, partner="ACME")
    assert {each["name"]: each["size"] for each in found["deliveries"]} == there
    assert {each["state"] for each in found["deliveries"]} == {"delivered"}
    assert found["totals"] == {"delivered": 4, "bytes": sum(there.values()), "not_delivered": {}}
    assert sum(each["bytes"] for each in found["periods"]) == sum(there.values())
    assert (await listed(site, partner="bank"))["totals"] == {
        "delivered": 0,
        "bytes": 0,
        "not_delivered": {"failed": 1},
    }
    page = (await (await site.client()).get("/transfers/deliveries?partner=acme&limit=1")).text
    assert f"4 delivered, {sum(there.values())} bytes" in page


async def test_a_delivery_counts_for_the_time_at_which_it_went(site, monkeypatch):
    tomorrow = clock.now() + timedelta(days=1)
    monkeypatch.setattr(clock, "now", lambda: datetime.now(UTC) + timedelta(days=1))
    (site.project / "bank/Sent/p.txt").unlink()
    await work(site, "prices", by="ann")
    found = await listed(site, since=tomorrow.isoformat())
    assert [(each["partner"], each["state"]) for each in found["deliveries"]] == [("bank", "delivered")]
    assert (await listed(site, until=tomorrow.isoformat(), name="p.txt"))["totals"]["delivered"] == 1
    for nothing in ({"since": "2999-01-01T00:00"}, {"until": "1970-01-02T00:00"}, {"before": "~x"}):
        assert names(await listed(site, **nothing)) == []


async def test_filters_take_any_letter_case_and_any_path_that_a_page_shows(site):
    client, folder = await site.client(), site.project.folder
    (order,) = (await listed(site, name="älä"))["deliveries"]
    for query in (
        {"name": order["path"]},
        {"name": f"→ Acme: {order['path']}"},
        {"name": order["source_path"].upper()},
        {"name": f"{folder}/done/Älä.txt"},
        {"name": "sent/out-ä*"},
        {"name": order["sha256"][:10], "partner": "acme", "state": "Delivered", "transfer": "oRDERS"},
    ):
        expected = ["out-a.txt", "out-Älä.txt"] if "state" in query else ["out-Älä.txt"]
        assert names(await listed(site, **query)) == expected, query
        assert [f"out-{each}" for each in sorted(await files(site, client, **query))] == expected, query
    assert (
        names(await listed(site, name="x.txt")) == names(await listed(site, name="zipped/y")) == ["all.zip"]
    )
    assert names(await listed(site, partner="local folders")) == ["c.txt"]
    assert len((await client.get("/api/transfers/batches?transfer=ORDERS")).json()["batches"]) == 1


async def test_a_file_that_fails_before_it_is_uploaded_is_listed_for_its_receiver(site):
    site.project.write("orders/bad.txt", b"\xff")
    await work(site, "Orders", by="ann")
    (failed,) = (await listed(site, partner="acme", state="failed"))["deliveries"]
    assert (failed["name"], failed["size"]) == ("bad.txt", None)


async def test_the_export_has_every_row_once_and_names_stay_text(site, monkeypatch, helsinki):
    monkeypatch.setattr(area, "_EXPORTED_AT_ONCE", 2)
    for name in ("=1+1.txt", 'a";@b,\n.txt'):
        site.project.write(f"acme/answers/{name}")
    await work(site, "answers", by="ann")
    found, client = await listed(site), await site.client("viewer")
    rows = table(await client.get(f"{DELIVERIES}/export?limit=1"))
    assert [each["file_id"] for each in rows] == [each["file_id"] for each in found["deliveries"]]
    assert {"'=1+1.txt", "a\";'@b,\\n.txt"} <= {each["name"] for each in rows}
    went = datetime.fromisoformat(found["deliveries"][0]["time"]).astimezone()
    assert rows[0]["time (Europe/Helsinki)"] == f"{went:%Y-%m-%d %H:%M:%S}"
    first = await listed(site, limit=5)
    assert (
        first["deliveries"] + (await listed(site, before=first["next"]))["deliveries"] == found["deliveries"]
    )


async def test_a_list_that_is_being_built_is_not_exported(project):
    project.configure()
    project.write("in/a.txt")
    async with open_console(project) as site:
        await work(site, by="ann")
        assert (await (await site.client()).get(f"{DELIVERIES}/export")).status_code == 409


@pytest.mark.parametrize(
    ("start", "end", "hours"),
    [
        ("2027-10-31T00:00", "2027-11-01T00:00", [1] * 25),
        ("2027-03-26T12:00", "2027-03-31T00:00", [12, 24, 23, 24, 24]),
        ("2026-11-30T00:00", "2027-03-15T00:00", [24, 744, 744, 672, 336]),
    ],
)
def test_the_charts_periods_follow_the_clock_of_the_pages_zone(helsinki, start, end, hours):
    edges = period_edges(*(datetime.fromisoformat(each).astimezone() for each in (start, end)))
    assert [(after - before) / timedelta(hours=1) for before, after in pairwise(edges)] == hours


async def test_a_view_that_the_release_stored_opens_whole(project):
    """The log has none of its rows."""
    project.configure()
    async with open_console(project) as site:
        (folder := site.config.state / "addins/@console").mkdir(parents=True)
        with closing(sqlite3.connect(folder / tables.VIEW_FILE)) as view, view:
            view.executescript((Path(__file__).parent / "view_format_3.sql").read_text())
            view.execute("UPDATE progress SET log_id = ?, position = 0", (site.log.log_id,))
            stored = view.execute("SELECT id, name FROM files ORDER BY number").fetchall()
        await site.console.record("ann", "login.ended", "ann has logged out")
    async with open_console(project, background=True) as site:
        client = await site.client()
        found = (await get(site, client, "/api/transfers/files")).json()["files"]
        assert sorted((each["id"], each["name"]) for each in found) == sorted(stored)
        async with asyncio.timeout(20):
            while (await listed(site, state="failed"))[
                "deliveries"
            ]:  # until it finds that the log lacks its end
                await asyncio.sleep(0.01)
        assert sorted(
            (each["partner"] or "", each["name"], each["state"])
            for each in (await listed(site))["deliveries"]
        ) == [
            ("", "b.txt", "discarded"),
            ("acme", "a.txt", "delivered"),
            ("acme", "a.txt", "delivered"),
            ("acme", "all.zip", "delivered"),
            ("acme", "b.txt", "delivered"),
            ("acme", "p.txt", "delivered"),
            ("bank", "p.txt", "unknown"),
        ]
        first = {name: id for id, name in reversed(stored)}
        replayed, resent = [
            (await client.get(f"/api/transfers/files/{first[each]}")).json() for each in ("a.txt", "b.txt")
        ]
        assert replayed["steps"][-1]["type"] == "file.replayed"
        assert resent["file"]["state"] == "requeued"


@pytest.mark.slow
async def test_a_rename_hides_no_delivery(site, project):
    admin = await site.client()

    async def rename(kind, old, new):
        item = (await admin.get(f"/api/configuration/{kind}/{old}")).json()
        edit = {"name": old, "revision": item["revision"], "value": item["value"], "new_name": new}
        assert (await admin.post(f"/api/configuration/{kind}", json=edit | {"save": True})).json()["saved"]
        site.reload()
        await (await Names.load(site.log, site.config.written)).record()

    await (await Names.load(site.log, site.config.written)).record()
    project.write("orders/bad.txt", b"\xff")
    await work(site, "Orders", by="ann")
    failed = (await files(site, admin, state="failed"))["bad.txt"]["id"]
    await rename("transfers", "Orders", "Sales")
    await rename("connections", "Acme", "Zenith")
    project.write("orders/bad.txt", "mended")
    await work(site, "Sales", by="ann")

    sent = ["out-a.txt", "out-bad.txt", "out-Älä.txt"]
    for name in ("sales", "Orders"):
        assert names(await listed(site, transfer=name, state="delivered")) == sent
        assert len((await get(site, admin, "/api/transfers/batches", transfer=name)).json()["batches"]) == 3
    for name in ("zenith", "Acme"):
        assert names(await listed(site, partner=name, state="delivered")) == project.names("acme/Sent")
    assert set(await files(site, admin, transfer="Sales", partner="Zenith")) == {
        "a.txt",
        "bad.txt",
        "Älä.txt",
    }
    page = (await admin.get(f"/transfers/files/{failed}")).text
    assert "another file in its place, which was delivered" in page
    assert '"/routines/Sales">Sales</a>, then called Orders' in page
    assert (await admin.get("/api/routines/Orders")).json()["routine"]["name"] == "Sales"

    text = (project / "ferrybus.yaml").read_text()
    project.write(
        "ferrybus.yaml", text.replace("connections:", "connections:\n  Acme: {type: file, path: other}")
    )
    site.reload()
    assert names(await listed(site, partner="Zenith", state="delivered")) == ["out-bad.txt"]


async def test_an_archive_that_fails_is_listed_for_its_receiver(site, project):
    project.write("zipped/z.txt")
    await work(site, "zipped", by="ann")  # its name is taken
    assert names(await listed(site, partner="Acme", state="failed")) == ["all.zip"]


async def test_a_group_stands_for_its_members(site):
    found = await listed(site, partner="BOTH", transfer="prices")
    assert {(each["partner"], each["state"]) for each in found["deliveries"]} == {
        ("Acme", "delivered"),
        ("bank", "failed"),
    }
