"""What Chromium shows, held against `ferrybus status` and against what the partners really have."""

import csv
import json
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest
from playwright.sync_api import expect

from tests.console.test_browser import confirm, reload_until, strictly
from tests.support.broker import Broker
from tests.support.cluster import Cluster
from tests.support.console import ServedConsole, browser_page, ensure_user
from tests.support.object_stores import object_store
from tests.support.postgres import Postgres
from tests.support.project import COMMAND, project
from tests.support.service import eventually
from tests.support.vsftpd import Vsftpd

__all__ = ["project"]


def command(folder, *arguments):
    """In a process of its own, because Playwright has this thread's event loop."""
    return subprocess.run(
        [COMMAND, *arguments], cwd=folder, capture_output=True, text=True, check=False
    ).stdout


def sizes(folder):
    return {each.name: each.stat().st_size for each in folder.glob("[!.]*")}


def assert_true_to(page, folder, partner, received):
    """`received` has the size of each file that `partner` got. Returns the faults of files, by name."""
    totals = f"{len(received)} delivered, {sum(received.values()):,} bytes"
    page.goto(f"/transfers/deliveries?partner={partner.upper()}&state=delivered")
    reload_until(page, f"#totals:text-is('{totals}')")
    assert sorted(page.locator("a.file").all_inner_texts()) == sorted(received)
    assert page.locator(".chart strong").first.inner_text() == str(len(received))
    with page.expect_download() as export:
        page.click("text=Export CSV")
    rows = csv.DictReader(Path(export.value.path()).read_text("utf-8-sig").splitlines())
    assert {each["name"]: int(each["size"]) for each in rows} == received

    files = [
        each for each in map(json.loads, command(folder, "status", "--json").splitlines()) if each.get("id")
    ]
    faults = {each["name"]: each for each in files if each["state"] in ("failed", "held", "in_doubt")}
    page.goto("/")
    assert sorted(page.locator(".alerts a[href^='/transfers/files/']").all_inner_texts()) == sorted(faults)
    for each in files:
        page.goto(f"/transfers/files/{each['id']}")
        expect(page.locator(".verdict > header h2")).to_have_text(each["verdict"])
        expect(page.locator(".verdict")).to_contain_text(each["detail"])
    return faults


def resolve(page, choice):
    page.click("[data-opens]:text-is('Resolve')")
    page.click(f"dialog[open] label:has-text('{choice}')")
    with page.expect_navigation():
        page.click("dialog[open] button.primary")


@pytest.mark.slow
def test_pages_agree_with_the_folders_and_with_status_before_and_after_a_restart(project):
    project.write(
        "ferrybus.yaml",
        "connections: {bank: {type: file, path: bank}}\ntransfers:\n  pay:\n    duplicates: 7d\n"
        "    source: {type: file, path: in, after: delete, quiet_for: 0}\n    destination: {connection: bank}\n"
        "    steps: [{type: validate, xml: true}]",
    )
    project.write("in/first.xml", "<pay/>")
    project.ferrybus("run", "pay")
    for name, content in {"again.xml": "<pay/>", "broken.xml": "<pay", "unwanted.xml": "<no"}.items():
        project.write(f"in/{name}", content)
    project.ferrybus("run", "pay")
    served = ServedConsole(project)
    with strictly(served.page("operator"), served.url) as page:
        faults = assert_true_to(page, project.folder, "bank", sizes(project / "bank"))
        assert {name: each["state"] for name, each in faults.items()} == {
            "again.xml": "held",
            "broken.xml": "failed",
            "unwanted.xml": "failed",
        }
        page.goto(f"/transfers/files/{faults['unwanted.xml']['id']}")
        resolve(page, "Stop trying")
        expect(page.locator(".verdict > header h2")).to_have_text("It was set aside, and is not sent.")
        assert "set aside: pay: unwanted.xml" in command(project.folder, "status")
    served.stop()

    served = ServedConsole(project)
    with strictly(served.page("operator", width=390), served.url) as page:
        assert assert_true_to(page, project.folder, "bank", sizes(project / "bank")).keys() == {
            "again.xml",
            "broken.xml",
        }
        project.write("in/broken.xml", "<pay>mended</pay>")
        page.goto(f"/transfers/files/{faults['again.xml']['id']}")
        confirm(page, "Release", reason="it is meant twice")
        eventually(lambda: project.names("in") == ["unwanted.xml"])
        assert assert_true_to(page, project.folder, "bank", sizes(project / "bank")) == {}
        assert sorted(sizes(project / "bank")) == ["again.xml", "broken.xml", "first.xml"]
        page.goto(f"/transfers/files/{faults['broken.xml']['id']}")
        page.click("#successor")
        expect(page.locator(".verdict > header h2")).to_have_text("It was delivered to bank.")
    served.stop()


class Partner(NamedTuple):
    connection: dict
    inbox: dict  # the keys of a destination and of a source on it
    outbox: dict
    offer: object
    received: object


@contextmanager
def ftp(folder):
    with Vsftpd(folder, tls="none") as server:
        for name in ("in", "out"):
            (server.home / name).mkdir()
        connection = {"type": "ftp", **server.settings}
        offer = lambda name, content: (server.home / "out" / name).write_bytes(content)  # noqa: E731
        yield Partner(
            connection,
            {"path": "in"},
            {"path": "out", "quiet_for": 0},
            offer,
            lambda: sizes(server.home / "in"),
        )


@contextmanager
def s3(folder):
    with object_store("s3", folder) as new_bucket:
        bucket = new_bucket()
        yield Partner(
            {"type": "s3", **bucket.settings},
            {"path": "in"},
            {"path": "out", "quiet_for": 0},
            lambda name, content: bucket.put(f"out/{name}", content),
            lambda: {
                key[3:]: len(content) for key, content in bucket.contents().items() if key.startswith("in/")
            },
        )


@contextmanager
def queue(folder):
    with Broker(folder) as broker:
        for name in ("in", "out"):
            broker.create_queue(name)
        yield Partner(
            {"type": "servicebus", **broker.settings(queue="in")},
            {},
            {"queue": "out"},
            lambda name, content: broker.put("out", content, name=name),
            lambda: {each.name: len(each.body) for each in broker.messages("in")},
        )


@pytest.mark.slow
@pytest.mark.parametrize("system", [ftp, s3, queue])
def test_pages_agree_with_a_partners_system_in_both_directions(project, tmp_path, system):
    with system(tmp_path) as partner:
        clearing = {} if system is queue else {"after": "delete"}
        transfers = {
            "orders": {
                "source": {"type": "file", "path": "orders", "after": "delete", "quiet_for": 0},
                "steps": [{"type": "encoding", "from": "utf-8", "to": "utf-16-le"}],
                "destination": {"connection": "acme", **partner.inbox},
            },
            "answers": {
                "source": {"connection": "acme", **partner.outbox, **clearing},
                "destination": {"type": "file", "path": "answers"},
            },
        }
        project.write(
            "ferrybus.yaml", json.dumps({"connections": {"acme": partner.connection}, "transfers": transfers})
        )
        for name, content in {"a.txt": b"one", "b c.txt": b"three", "bad.txt": b"\xff"}.items():
            project.write(f"orders/{name}", content)
        partner.offer("answer.txt", b"thank you")
        assert [project.ferrybus("run", each).code for each in transfers] == [1, 0]
        served = ServedConsole(project)
        with strictly(served.page("operator"), served.url) as page:
            (failed,) = assert_true_to(page, project.folder, "acme", partner.received()).values()
            assert_true_to(page, project.folder, "local folders", sizes(project / "answers"))
            project.write("orders/bad.txt", "mended")
            page.goto(f"/transfers/files/{failed['id']}")
            confirm(page, "Try again now")
            eventually(lambda: not project.names("orders"))
            assert partner.received() == {"a.txt": 6, "b c.txt": 10, "bad.txt": 12}
            assert assert_true_to(page, project.folder, "acme", partner.received()) == {}

            page.goto("/transfers/files?name=answer")
            page.click("a.file")
            shown = page.inner_text(".timeline li p").removeprefix("found ")
            page.fill("[role=search] input", shown)
            with page.expect_navigation():
                page.press("[role=search] input", "Enter")
            assert page.locator("a.file").all_inner_texts() == ["answer.txt"], shown
            page.goto("/connections?name=acme")
            assert set(page.locator("tbody .state").all_inner_texts()) == {"working"}
        served.stop()


CLUSTER = """  bank: {type: file, path: bank}
failover_after: 2s
transfers:
  pay:
    duplicates: 7d
    source: {type: file, path: in, after: delete, quiet_for: 0}
    destination: {connection: bank}
"""


@pytest.mark.slow
def test_two_nodes_show_the_same_and_one_goes_on_without_the_other(tmp_path):
    with Postgres() as postgres, Cluster(tmp_path, postgres, CLUSTER, consoles=True) as cluster:
        (tmp_path / "in").mkdir()
        for name in ("first.txt", "again.txt"):
            (tmp_path / "in" / name).write_text("a payment")
            command(tmp_path, "run", "pay")
        cluster.ask(ensure_user, "operator", "operator")
        one, two = cluster.add("one"), cluster.add("two")
        cluster.wait_for_all()
        with browser_page(f"http://127.0.0.1:{one.port}", "operator") as page:
            (held,) = assert_true_to(page, tmp_path, "bank", sizes(tmp_path / "bank")).values()
        with browser_page(f"http://127.0.0.1:{two.port}", "operator") as page:
            assert assert_true_to(page, tmp_path, "bank", sizes(tmp_path / "bank")) == {"again.txt": held}
            one.kill()
            page.goto(f"/transfers/files/{held['id']}")
            confirm(page, "Release")
            eventually(lambda: not sizes(tmp_path / "in"))
            assert assert_true_to(page, tmp_path, "bank", sizes(tmp_path / "bank")) == {}
        one.start()
        cluster.wait_for_all()
        with browser_page(f"http://127.0.0.1:{one.port}", "operator") as page:
            assert assert_true_to(page, tmp_path, "bank", {"first.txt": 9, "again.txt": 9}) == {}
