import pytest
from playwright.sync_api import expect

from tests.console.test_browser import confirm, reload_until, strictly
from tests.support import project as projects
from tests.support import replies as support
from tests.support.console import ServedConsole

project, bank = projects.project, support.bank  # the fixtures


@pytest.mark.slow
def test_a_refusal_is_found_from_the_overview_and_settled(bank):
    bank.fetch["continuous"] = True
    bank.send("A", "B")
    served = ServedConsole(bank.project)
    bank.offer("id=A code=RJCT reason=AC04")
    with strictly(served.page(), served.url) as page:
        page.goto("/")
        reload_until(page, "text=reason=AC04")
        page.click("a:has-text('p1.txt')")
        expect(page.locator(".verdict")).to_contain_text("the receiver has refused it")
        confirm(page, "Settle", "paid to the new account")
        expect(page.locator(".verdict")).to_contain_text("dealt with: paid to the new account")

        # The watch of the fetching transfer follows a change to the other transfer's conditions.
        bank.reply["accepted_if"] = {"value": {"code": "OK"}}
        bank.save()
        page.goto("/events")
        reload_until(page, "text=config.loaded >> nth=1")
        bank.offer("id=B code=OK")
        page.goto("/transfers/files?state=accepted")
        reload_until(page, "text=p2.txt")
        page.goto("/configuration/transfers/pay")
        expect(page.get_by_text("Refused if", exact=True)).to_be_visible()
    assert "Traceback" not in served.stop()
