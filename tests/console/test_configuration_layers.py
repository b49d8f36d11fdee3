"""The editor leaves templates and environments as they are."""

import pytest
from playwright.sync_api import expect

from tests.console.test_browser_editing import field, save
from tests.console.test_configuration import API, change
from tests.support.console import ServedConsole, open_console

pytestmark = pytest.mark.anyio

CONFIG = """\
connections:
  bank: {type: ftp, host: bank.example, user: acme, password: hunter2}
templates:
  feed:
    retain: 90d
    schedule: {at: "06:00", from: 2090-01-01}
    duplicates: 7d
    source: {type: file, path: "${FERRYBUS_ENV}/in", after: keep}
    destination: {connection: bank}
transfers:
  pay:
    like: feed
    duplicates: null
environments:
  live:
    shares: [bank]
    transfers: {pay: {parallel: 2}}
  test:
    connections:
      bank: {host: test.example, password: hunter3}
    transfers:
      pay: {like: feed, parallel: 1}
"""


@pytest.fixture
def path(project, monkeypatch):
    monkeypatch.setenv("FERRYBUS_ENV", "test")
    return project.write("ferrybus.yaml", CONFIG)


@pytest.mark.slow
async def test_a_form_saves_only_the_items_own_values(project, path):
    async with open_console(project) as site:
        admin = await site.client()
        item = (await admin.get(f"{API}/transfers/pay")).json()
        assert item["value"] == {"like": "feed", "duplicates": None}
        sources = {
            ".".join(each["keys"]): (each["template"], each["environment"]) for each in item["in_force"]
        }
        assert (sources["retain"], sources["parallel"]) == (("feed", None), (None, "test"))
        saved = (await change(admin, "transfers", "pay", parallel=4, retain=None, steps=[])).json()
        assert any("steps replace" in each for each in saved["notes"])
        assert any("'test' has its own parallel" in each for each in saved["notes"])
        assert path.read_text() == CONFIG.replace(
            ": null\n", ": null\n    parallel: 4\n    retain: null\n    steps: []\n"
        )
        assert site.config.transfers["pay"].settings.parallel == 1

        addresses = ("connections/bank", "templates", "templates/feed", "transfers", "transfers/pay")
        shown = [await admin.get(f"{top}/{each}") for top in (API, "/configuration") for each in addresses]
        assert {each.status_code for each in shown} == {200}
        assert (shown[0].json()["value"]["host"], shown[1].json()[0]["about"]) == ("bank.example", "pay")
        assert 'title="Environment">test<' in shown[-1].text
        assert not any("hunter" in each.text for each in shown)


@pytest.mark.slow
async def test_a_new_name_reaches_every_environment_and_a_used_template_stays(project, path):
    async with open_console(project) as site:
        admin = await site.client()

        async def post(kind, name, **more):
            item = (await admin.get(f"{API}/{kind}/{name}")).json()
            body = {"name": name, "revision": item["revision"], "value": item["value"], "save": True}
            return (await admin.post(f"{API}/{kind}", json=body | more)).json()

        assert "uses it in 'like'" in (await post("templates", "feed", delete=True))["mistakes"][0]["message"]
        assert (await post("templates", "feed", new_name="base"))["saved"]
        assert (await post("connections", "bank", new_name="other"))["saved"]
        expected = (
            CONFIG.replace("feed", "base").replace("bank", "other").replace("other.example", "bank.example")
        )
        assert path.read_text() == expected


@pytest.mark.slow
async def test_a_change_may_not_add_a_mistake_to_another_environment(project, path):
    project.write("ferrybus.yaml", CONFIG.replace("parallel: 2", "order: sideways"))
    async with open_console(project) as site:
        admin = await site.client()
        refused = (await change(admin, "transfers", "pay", parallel="many")).json()
        assert [each["field"] for each in refused["mistakes"]] == [["parallel"]]
        assert refused["mistakes"][0]["message"].endswith("(in the environment 'live')")
        assert (await change(admin, "transfers", "pay", parallel=3)).json()["saved"]


@pytest.mark.slow
def test_in_a_browser_inherited_values_are_hints_and_are_not_saved(project, path):
    console = ServedConsole(project)
    with console.page() as page:
        page.goto(f"{console.url}/configuration/transfers/pay")
        expect(field(page, "source/path")).to_have_attribute(
            "placeholder", "'${FERRYBUS_ENV}/in' (from feed)"
        )
        expect(page.locator("section", has_text="When it starts by itself").last).to_contain_text(
            "from: 2090-01-01 (from feed)"
        )
        field(page, "source/match").fill("*.xml")
        save(page)
    console.stop()
    assert path.read_text() == CONFIG.replace(": null\n", ": null\n    source:\n      match: '*.xml'\n")
