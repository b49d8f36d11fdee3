import pytest
from playwright.sync_api import expect

from tests.console.test_browser import confirm, reload_until, strictly
from tests.support.approvals import payment
from tests.support.console import ServedConsole, browser_page, log_in


@pytest.mark.slow
def test_two_approvers_send_one_file_and_decline_another(treasury):
    treasury.hold(payment(message="&lt;b id='planted'&gt;M1"))
    treasury.hold(payment("990000.00", "M2"), "wrong.xml")
    served = ServedConsole(treasury.project)

    def open_waiting(name):
        page.goto("/transfers/approvals")
        page.click(f"#mine a.file:text-is('{name}')")

    with strictly(browser_page(served.url, "dana"), served.url) as page:
        open_waiting("p.xml")
        expect(page.locator("#to-approve")).to_contain_text("<b id='planted'>M1")
        with page.expect_download() as download:
            page.click("#review")
        assert b"250000.00" in download.value.path().read_bytes()
        confirm(page, "Approve", "matches the invoice")
        expect(page.locator(".verdict")).to_contain_text("Approved by dana. It needs 1 more approval.")
        assert page.locator("[data-opens]:text-is('Approve')").count() == 0
        page.goto("/transfers/approvals")
        expect(page.locator("#others")).to_contain_text("p.xml")

        page.context.clear_cookies()
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto("/login")
        log_in(page, "sam")
        open_waiting("wrong.xml")
        page.wait_for_load_state()  # the text can be there before its stylesheets
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        confirm(page, "Decline", "one zero too many")
        expect(page.locator(".verdict")).to_contain_text("sam declines it: one zero too many")
        assert treasury.project.names("out") == []
        open_waiting("p.xml")
        confirm(page, "Approve")
        reload_until(page, "text=It was delivered")
    assert "Traceback" not in served.stop()
    assert list(treasury.sent()) == ["p.xml"]
    assert treasury.project.names("in") == ["wrong.xml"]
