import json
import os
import signal
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.support.console import ServedConsole, browser_page
from tests.support.service import eventually

MARKUP = """"'><img src=x id=planted onerror=alert(1)>"""


@contextmanager
def strictly(opening, url):
    """Any error in the browser's console, a dialog of a script, and any request to another host fail the test."""
    with opening as page:
        faults = []
        page.on("console", lambda line: line.type == "error" and faults.append(f"{page.url}: {line.text}"))
        page.on("request", lambda request: request.url.startswith(url + "/") or faults.append(request.url))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        yield page
        assert faults == []


def reload_until(page, selector):
    """Quicker than waiting for the page's own refresh."""
    eventually(lambda: page.reload() and page.locator(selector).count())


def confirm(page, action, reason=None):
    page.click(f"[data-opens]:text-is('{action}')")
    if reason:
        page.fill("dialog[open] [name=reason]", reason)
    with page.expect_navigation():
        page.click("dialog[open] button.primary")


def test_a_failed_file_is_found_sent_and_replayed_and_its_markup_stays_text(project):
    name = f"invoice{MARKUP}.html"
    project.configure(extra="retain: 1d")
    project.write(f"in/{name}", "<script>alert(1)</script>")
    there = project.write(f"out/{name}", "in the way")
    assert project.ferrybus("run", "t").code == 1
    served = ServedConsole(project)
    with strictly(served.page("operator"), served.url) as page:

        def shows_as_text(path):
            page.goto(path)
            assert MARKUP in page.inner_text("main"), path
            assert page.locator("#planted").count() == 0, path

        shows_as_text("/")
        page.fill("[role=search] input", "invoice")
        with page.expect_navigation():
            page.press("[role=search] input", "Enter")
        reload_until(page, "a.file")
        page.click("a.file")
        expect(page.locator("h1")).to_have_text(name)
        expect(page.locator(".verdict > .notice")).to_contain_text("exists")
        file = page.url
        batch = page.get_attribute("a[href*='/batches/']", "href")
        search = "/events?" + urlencode({"filter": 'Type = "file.failed"'})
        for path in (file, batch, "/transfers", "/transfers/files", "/events", search):
            shows_as_text(path)
        shows_as_text(page.get_attribute("tbody a[href^='/events/']", "href"))

        there.unlink()
        page.goto(file)
        confirm(page, "Try again now")
        reload_until(page, "[data-opens]:text-is('Replay')")
        there.unlink()
        confirm(page, "Replay", reason=MARKUP)
        reload_until(page, "section:has(h2:text-is('Replays')) .state:text-is('delivered')")
        assert there.read_text() == "<script>alert(1)</script>"
        with page.expect_download() as content:
            page.click("a.download")
        assert (page.url, Path(content.value.path()).read_bytes()) == (file, there.read_bytes())
        page.click("section:has(h2:text-is('Replays')) a.file")
        expect(page.locator(".timeline")).to_contain_text(f"operator replays it: {MARKUP}")

        page.goto("/routines/t")
        confirm(page, "Pause", reason=MARKUP)
        shows_as_text("/routines/t")
        shows_as_text(page.get_attribute("tbody a[href*='/runs/']", "href"))

        page.goto("/events")
        exported = {}
        for kind in ("CSV", "JSON lines"):
            with page.expect_download() as export:
                page.click(f"text=Export {kind}")
            exported[kind] = Path(export.value.path()).read_text()
        assert name.replace('"', '""') in exported["CSV"]
        events = map(json.loads, exported["JSON lines"].splitlines())
        (replayed,) = (each["data"] for each in events if each["type"] == "file.replayed")
        assert (replayed["name"], replayed["by"], replayed["reason"]) == (name, "operator", MARKUP)
    served.stop()


@pytest.mark.slow
def test_the_demos_link_opens_every_section_on_its_failures_and_ctrl_c_cleans_up(project):
    (scratch := project / "scratch").mkdir()
    demo = project.start("demo", "--serve", env=os.environ | {"TMPDIR": str(scratch)})
    try:
        link = next(line for line in demo.stdout if line.startswith("Open ")).split()[1]
        url = link.partition("/login")[0]
        with strictly(browser_page(url, width=390), url) as page:
            page.goto(link)
            page.wait_for_url(url + "/")
            reload_until(page, ".alerts a:text-is('close-of-day')")
            for trouble in (
                "no file delivered for shop-harbour",
                "cannot be read as XML",
                "Connection refused",
            ):
                assert trouble in page.inner_text(".alerts")
            volume = page.evaluate("ferrybus.call('GET', '/api/overview')")["volume"]
            assert sum(hour["files"] > 0 for hour in volume) > 18
            sections = page.locator(".menu a").evaluate_all("links => links.map(each => each.href)")
            for address in (*sections, "/routines/close-of-day", "/configuration/transfers/orders"):
                assert page.goto(address).ok
                assert page.evaluate("document.documentElement.scrollWidth") == 390, address
            page.goto("/transfers/files?state=delivered&transfer=orders")
            page.click("a.file")
            expect(page.locator("[data-opens]:text-is('Replay')")).to_be_visible()
    finally:
        demo.send_signal(signal.SIGINT)
        complaints = demo.communicate()[1]
    assert (demo.returncode, complaints, project.names("scratch")) == (0, "", [])


@pytest.mark.slow
def test_a_scheduled_routine_made_in_the_form_comes_into_force(project):
    project.write("ferrybus.yaml", "# ours\n")
    served = ServedConsole(project)
    with strictly(served.page(), served.url) as page:
        page.goto("/configuration/routines/new")
        page.fill("#name", "ticker")
        page.click("text=Add a rule")
        page.fill("[id='schedule/0/every']", "soon")
        page.select_option("[id='tasks/task1/type']", "shell")
        page.fill("[id='tasks/task1/command']", "touch ticked")
        page.click("text=Check and review")
        assert "a number and a unit" in page.inner_text("[data-path='schedule/0/every'] .wrong")
        page.fill("[id='schedule/0/every']", "1s")
        page.wait_for_selector("#due time")
        page.click("text=Check and review")
        assert "+  ticker:" in page.inner_text("#review .diff")
        page.click("#confirm")
        page.wait_for_url("**/configuration/routines")
        eventually((project / "ticked").exists)
        page.goto("/configuration/versions")
        latest = page.inner_text("tbody tr")
        assert all(each in latest for each in ("in force", "admin", "created the routine 'ticker'"))
    served.stop()
    assert (project / "ferrybus.yaml").read_text().startswith("# ours\nroutines:\n  ticker:\n")
