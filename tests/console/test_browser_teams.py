import pytest
import yaml
from playwright.sync_api import expect

from tests.console.test_browser import confirm, reload_until, strictly
from tests.support.console import PASSWORD, ServedConsole, log_in
from tests.support.teams import SECRET, settings, write_files


@pytest.mark.slow
def test_an_admin_makes_a_member_who_sees_and_replays_only_their_own(project):
    project.write("ferrybus.yaml", yaml.safe_dump(settings()))
    write_files(project)
    for name in ("closing", "secret-night"):
        project.ferrybus("run", name)
    served = ServedConsole(project)
    with strictly(served.page("admin"), served.url) as page:
        page.goto("/access")
        expect(page.locator("#teams")).to_contain_text("orders, closing")
        page.click("[data-opens]:text-is('Add user')")
        page.fill("dialog[open] [name=name]", "sam")
        page.select_option("dialog[open] [name=role]", "operator")
        page.check("dialog[open] [value=sales]")
        for field in page.locator("dialog[open] [type=password]").all():
            field.fill(PASSWORD)
        with page.expect_navigation():
            page.click("dialog[open] button.primary")
        expect(page.locator("#users tr", has_text="sam")).to_contain_text("sales")
        page.context.clear_cookies()
        page.goto("/login")
        log_in(page, "sam")

        links = {each.inner_text(): each.get_attribute("href") for each in page.locator(".menu nav a").all()}
        assert list(links) == ["Overview", "Connections", "Transfers", "Routines", "Events"]
        page.goto("/transfers/files?state=delivered")
        reload_until(page, "a.file")
        for path in links.values():
            page.goto(path)
            assert ("orders" in page.inner_text("main"), SECRET in page.content()) == (True, False), path

        page.check("#follow")
        for name in ("secret-pay", "orders"):
            project.write(f"in/{name}/{name}-new.txt")
            project.start("run", name).communicate()
        expect(page.locator("#found")).to_contain_text("orders-new.txt")
        assert SECRET not in page.content()

        page.goto("/transfers/files?name=orders-0")
        page.click("a.file")
        (project / "out/orders/orders-0.txt").unlink()
        confirm(page, "Replay", "the partner lost it")
        reload_until(page, "text=the partner lost it")
    assert "Traceback" not in served.stop()
