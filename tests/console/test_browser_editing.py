"""An admin's jobs in the forms, from start to end."""

import getpass

import pytest
from playwright.sync_api import expect
from ruamel.yaml import YAML

from tests.support.console import ServedConsole, log_in
from tests.support.sshd import Sshd, fingerprint

CONFIG = """\
x-local: &local {type: file}
connections:
  bank:
    type: ftp
    host: 127.0.0.1
    user: acme
    password: former-secret
transfers:
  t:
    source: {<<: *local, path: in, after: keep}
    destination: {type: file, path: out}
routines:
  night:
    tasks:
      work: {type: shell, command: "true"}
      alarm: {type: shell, command: "true", after: {work: failed}}
      other: {type: shell, command: "true"}
"""


@pytest.fixture(autouse=True)
def patient():
    expect.set_options(timeout=30_000)


def field(page, path):
    return page.locator(f"[id='{path}']")


def save(page):
    page.click(".save-bar .primary")
    page.wait_for_selector("#review[open] #confirm, #mistakes > *")
    assert page.inner_text("#mistakes") == "", page.locator(".wrong").all_inner_texts()
    with page.expect_navigation():
        page.click("#confirm")


def switch(page, view):
    page.click(f"a[data-view={view}]")
    expect(page.locator(f"a[data-view={view}]")).to_have_attribute("aria-current", "page")


@pytest.mark.slow
def test_a_partner_is_taken_on_without_leaving_the_browser(project, tmp_path):
    assert project.ferrybus("init").code == 0
    starter = (project / "ferrybus.yaml").read_text()
    project.write("orders/<b>1.xml")
    served = ServedConsole(project)
    with Sshd(tmp_path / "sshd") as server, served.page() as page:
        page.goto("/configuration/transfers/new")
        page.fill("#name", "orders")
        field(page, "source/type").select_option("file")
        field(page, "source/path").fill("orders")
        field(page, "source/after").select_option("delete")
        page.click("[data-path=source] > .grid > details > summary")
        field(page, "source/quiet_for").fill("0")
        page.click("text=Add a rule")
        field(page, "schedule/0/at").fill('["06:30", "18:00"]')
        field(page, "schedule/0/weekdays").fill("[mon, wed]")
        expect(page.locator("#due")).to_contain_text("Next, in ")

        with page.context.expect_page() as opened:
            page.click("[data-path='destination/connection'] >> text=New connection")
        tab = opened.value
        tab.fill("#name", "partner")
        field(tab, "type").select_option("sftp")
        login = {
            "host": "127.0.0.1 ",
            "port": server.port,
            "user": getpass.getuser(),
            "key_file": server.key_file,
        }
        for key, value in login.items():
            field(tab, key).fill(str(value))
        tab.click("#try")
        shown = fingerprint(server.host_key_files["ed25519"])
        expect(tab.locator("#trial pre")).to_have_text(shown)
        assert "Accepted" not in server.log
        assert "add this line" not in tab.inner_text("#trial")
        tab.click("#trust")
        expect(tab.locator("#trial .good")).to_contain_text("lists 0 items")
        expect(field(tab, "host_key")).to_have_value(shown)
        field(tab, "path").fill(".")
        expect(tab.locator("#trial")).to_be_empty()
        save(tab)

        page.evaluate("dispatchEvent(new Event('focus'))")
        field(page, "destination/connection").select_option("partner")
        field(page, "destination/name").fill("acme_*")
        page.click("#try")
        expect(page.locator("#trial tbody")).to_contain_text("/acme_<b>1.xml")
        assert (project.names("orders"), list(server.home.iterdir())) == (["<b>1.xml"], [])
        save(page)
        assert project.start("run", "orders").wait() == 0
        assert [each.name for each in server.home.iterdir()] == ["acme_<b>1.xml"]
    served.stop()
    text = (project / "ferrybus.yaml").read_text()
    assert text.startswith(starter)
    assert "host: 127.0.0.1\n" in text
    assert "weekdays: [mon, wed]\n" in text


@pytest.mark.slow
def test_a_side_offers_the_settings_of_its_connections_type(project):
    connections = """\
connections:
  inbox: {type: imap, host: 127.0.0.1, user: ap, password: some-secret}
  api: {type: http, url: "https://127.0.0.1/orders"}
"""
    path = project.write("ferrybus.yaml", connections)
    served = ServedConsole(project)
    with served.page() as page:
        page.goto("/configuration/transfers/new")
        page.fill("#name", "invoices")
        field(page, "source/connection").select_option("inbox")
        field(page, "source/from").fill("*@acme.example")
        field(page, "source/folder").fill("Acme")
        field(page, "source/after").select_option("delete")
        field(page, "destination/connection").select_option("api")
        for key in ("source/path", "source/quiet_for", "destination/path", "destination/if_exists"):
            expect(field(page, key)).to_have_count(0)
        save(page)
    served.stop()
    source = {"connection": "inbox", "from": "*@acme.example", "folder": "Acme", "after": "delete"}
    assert YAML(typ="safe").load(path)["transfers"]["invoices"]["source"] == source


@pytest.mark.slow
def test_typed_work_outlasts_switches_a_conflict_and_an_ended_session(project):
    path = project.write("ferrybus.yaml", CONFIG)
    password = "Ab1${XY:-q}\"z'z$&9"
    served = ServedConsole(project)
    with served.page() as page:
        page.goto("/configuration/connections/bank")
        field(page, "user").fill("mine")
        page.click("[data-path=password] >> text=Replace")
        field(page, "password").fill(password)
        switch(page, "yaml")
        text = page.input_value("#yaml")
        assert "user: mine" in text
        assert "Ab1" not in text
        page.fill("#yaml", text + "  timeout: 9s  # they are slow\n  port: [\n")
        page.click("a[data-view=form]")
        expect(page.locator("#mistakes")).to_contain_text("Line ")
        page.fill("#yaml", text + "  timeout: 9s  # they are slow\n  port: many\n")
        page.click(".save-bar .primary")
        expect(page.locator("#lines .bad")).to_have_text("7")
        switch(page, "form")
        expect(field(page, "password")).to_have_value(password)
        field(page, "port").fill("2121")

        path.write_text(CONFIG.replace("user: acme", "user: theirs\n    tls: none"))
        page.click(".save-bar .primary")
        expect(page.locator("#mistakes")).to_contain_text(
            "user: was acme, and is now theirs. Saving replaces"
        )
        expect(field(page, "tls")).to_have_value("none")

        page.context.clear_cookies()
        page.click(".save-bar .primary")
        with page.context.expect_page() as opened:
            page.click("#logged-out a")
        log_in(opened.value, "admin")
        page.evaluate("dispatchEvent(new Event('focus'))")
        expect(page.locator("#logged-out")).to_be_hidden()
        save(page)

        page.goto("/configuration/routines/night")
        page.click("[data-path='tasks/work'] > header button")
        expect(page.locator("#review")).to_contain_text("alarm runs only if work ends as failed")
        page.click("#review >> text=Back")
        expect(page.locator("[data-path='tasks/work']")).to_be_visible()
        page.click("[data-path='tasks/work'] > header button")
        page.click("text=Remove work, alarm")
        page.click("text=Add a task")
        field(page, "tasks/task1/type").select_option("mail")
        field(page, "tasks/task1/to").fill("ops@example.com")
        field(page, "tasks/task1/subject").fill("Done")
        page.click(".save-bar .primary")
        with page.context.expect_page() as opened:
            page.click("text=Set up the mail server")
        field(opened.value, "host").fill("127.0.0.1")
        field(opened.value, "from").fill("bus@example.com")
        save(opened.value)
        save(page)
    served.stop()
    config = project.load()
    bank = config.connections["bank"].settings
    assert (bank.user, bank.port, bank.tls, bank.password.reveal()) == ("mine", 2121, "none", password)
    assert "timeout: 9s  # they are slow\n" in path.read_text()
    assert list(config.written["routines"]["night"]["tasks"]) == ["other", "task1"]
