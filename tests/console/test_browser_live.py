"""A page is current or says that it is not, also behind TLS and a proxy."""

import json
import signal
from contextlib import ExitStack
from datetime import datetime, timedelta
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.certificates import Certificate
from tests.support.console import ServedConsole, log_in
from tests.support.nginx import nginx
from tests.support.servers import free_port
from tests.support.service import eventually


@pytest.fixture(autouse=True)
def patient():
    expect.set_options(timeout=30_000)


def refreshed(page, holds):
    """A page that comes into view refreshes at once, which spares its pause."""
    eventually(lambda: page.evaluate("document.dispatchEvent(new Event('visibilitychange'))") and holds())


@pytest.mark.slow
def test_a_page_stays_live_while_it_is_used_and_says_when_it_is_not(project):
    project.configure()
    served = ServedConsole(project)
    with served.page() as page:
        page.goto("/routines/t")
        page.click("[data-opens]:text-is('Pause')")
        page.keyboard.type("half a reason")
        refreshed(page, lambda: "wait for the open dialog" in page.inner_text("#stale"))
        page.keyboard.press("Escape")
        page.evaluate("document.getElementById('controls').append('outdated')")
        refreshed(page, lambda: "outdated" not in page.inner_text("#controls"))
        expect(page.locator("#stale")).to_be_hidden()
        expect(page.locator("[data-opens]:text-is('Pause')")).to_be_focused()
        expect(page.locator("[name=reason]")).to_have_value("half a reason")
        assert project.start("pause", "t").wait() == 0
        refreshed(page, lambda: "Resume" in page.inner_text("#controls"))

        page.evaluate("getSelection().selectAllChildren(document.getElementById('routine'))")
        refreshed(page, lambda: "text is selected" in page.inner_text("#stale"))
        page.evaluate("getSelection().empty()")

        def with_more(route):
            more = f"<details><summary>{len(answers)} more</summary>item {len(answers)}</details>"
            answers.append(
                route.fetch().text().replace('id="routine" data-live>', f'id="routine" data-live>{more}')
            )
            route.fulfill(body=answers[-1], content_type="text/html")

        answers = []
        page.route("**/routines/t", with_more)
        refreshed(page, lambda: page.locator("#routine > details").count())
        page.click("#routine > details > summary")
        shown = page.inner_text("#routine > details")
        refreshed(page, lambda: page.inner_text("#routine > details") != shown)
        assert "item" in page.inner_text("#routine > details")
        page.unroute_all(behavior="wait")

        good = (project / "ferrybus.yaml").read_text()
        version = page.evaluate("ferrybus.call('GET', '/api/configuration')")["in_force"]
        project.write("ferrybus.yaml", good + "nonsense: 1\n")
        served.process.send_signal(signal.SIGHUP)
        eventually(lambda: page.goto("/configuration") and "have mistakes" in page.inner_text("main"))
        other = page.context.new_page()
        other.goto(f"/configuration/versions/{version}")
        other.click("#restore")
        with other.expect_navigation():
            other.click("#confirm")
        for each in (other, page):
            refreshed(each, lambda each=each: each.locator("#standing .notice").count() == 0)

        page.goto("/routines/t")
        served.stop()
        refreshed(page, lambda: "does not answer. This page is as of 20" in page.inner_text("#stale"))


@pytest.mark.slow
@pytest.mark.parametrize("front", ["tls", "nginx"])
def test_the_console_works_behind(front, project, monkeypatch):
    """With the browser in another zone than the service, and a session that ends."""
    project.configure(extra="retain: 1d")
    project.write("in/Invoice (1).XML")
    assert project.ferrybus("run", "t").code == 0
    port = free_port()
    if front == "tls":
        Certificate(project.folder, "bus")
        section = "tls: {certificate: bus.pem, key: bus.key}"
    else:
        section = f"url: 'https://127.0.0.1:{port}', trusted_proxies: 127.0.0.1"
    project.write("ferrybus.yaml", (project / "ferrybus.yaml").read_text() + f"console: {{{section}}}\n")
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Kolkata")
        served = ServedConsole(project)
    with ExitStack() as stack:
        if front == "nginx":
            stack.enter_context(nginx(project / "nginx", port, [urlsplit(served.url).port]))
            served.url = f"https://127.0.0.1:{port}"
        options = {"ignore_https_errors": True, "timezone_id": "America/New_York"}
        page = stack.enter_context(served.page(**options))
        assert page.url.startswith("https://")
        assert all(each["secure"] for each in page.context.cookies())

        page.goto("/events")
        page.fill("[name=filter]", "invoice (1).xml")
        with page.expect_navigation():
            page.keyboard.press("Enter")
        searched = page.url
        row = page.locator("tbody tr", has_text="file.delivered")
        delivered = row.locator("time").inner_text()
        assert row.locator("time").get_attribute("title").endswith(" IST")
        assert "Times are in Asia/Kolkata." in page.inner_text("main")
        with page.expect_download() as export:
            page.click("text=Export CSV")
        assert "Invoice (1).XML" in Path(export.value.path()).read_text()
        page.click("text=Filter syntax")
        expect(page.locator("h1")).to_have_text("Filter syntax")

        time = datetime.fromisoformat(delivered)
        around = {"since": time - timedelta(minutes=5), "until": time + timedelta(minutes=5)}
        page.goto(
            "/transfers/files?" + urlencode({key: f"{each:%Y-%m-%dT%H:%M}" for key, each in around.items()})
        )
        refreshed(page, lambda: "Invoice (1).XML" in page.inner_text("main"))

        page.goto("/routines/t")
        page.click("[data-opens]:text-is('Run now')")
        project.write("in/second.xml")
        with page.expect_navigation():
            page.click("dialog[open] button.primary")
        eventually((project / "out/second.xml").exists)

        page.goto(searched)
        page.context.clear_cookies()
        page.click("text=Export CSV")
        expect(page.locator("h1")).to_have_text("Log in")
        log_in(page, "admin")
        assert page.url == searched
        page.goto("/account")
        page.context.clear_cookies()
        page.click("text=Log out")
        expect(page.locator("h1")).to_have_text("Log in")
    served.stop()


@pytest.mark.slow
def test_long_names_push_nothing_off_a_phones_screen(project):
    name = "Nordic_Wholesale_Cooperative_Production_SFTP_Gateway_Primary"
    tasks = {name: {"type": "transfer", "transfer": name}}
    source = {"type": "file", "path": "in", "after": "keep", "quiet_for": 0}
    config = {
        "connections": {name: {"type": "file", "path": "out"}},
        "groups": {"all": [name]},
        "transfers": {name: {"source": source, "destination": {"connection": name}}},
        "routines": {name.lower()[::-1]: {"tasks": tasks}},
        "addins": {name: {"type": "jsonl", "path": "events.jsonl"}},
    }
    (routine,) = config["routines"]
    project.write("ferrybus.yaml", json.dumps(config))
    project.write(f"in/{name * 3}")
    project.write(f"out/{name * 3}", "in the way")
    assert project.ferrybus("run", routine).code == 1
    served = ServedConsole(project)
    with served.page(width=390) as page:
        page.goto(f"/routines/{routine}")
        run = page.get_attribute("a[href*='/runs/']", "href")
        lists = ("/connections", "/transfers/deliveries", "/system", "/configuration/transfers")
        for path in ("/", run, f"/routines/{name}", *lists, "/configuration/groups/all"):
            assert page.goto(path).ok
            expect(page.locator("text=Loading the form")).to_have_count(0)
            too_wide = page.locator("html, .tabs, .scroll:has(table)").evaluate_all(
                "all => all.filter(each => each.scrollWidth > each.clientWidth).map(each => each.innerText)"
            )
            assert too_wide == [], path
    served.stop()
