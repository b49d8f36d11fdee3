"""The console's pages, API and forms for a transfer with routes."""

import pytest
from playwright.sync_api import expect

from tests.console.test_browser_editing import field, save
from tests.console.test_deliveries import DELIVERIES
from tests.console.test_transfers import FILES, files, get, work
from tests.support.console import ServedConsole, open_console
from tests.support.project import project

__all__ = ["project"]

INBOUND = """
connections:
  erp: {type: file, path: erp}
  north: {type: file, path: north}
  south: {type: file, path: south}
groups: {stores: [north, south]}
transfers:
  inbound:
    source: {type: file, path: in, after: delete, quiet_for: 0}
    retain: true
    steps:
      - {type: extract, values: {order: {xpath: //Id}, account: {name: '^([a-z]+)_'}}}
    routes:
      orders:
        when: {xpath: /Order}
        steps: [{type: convert, from: xml, to: json}]
        destination: {connection: erp, name: "%Value:order%_%Sequence:5%.json"}
      picking:
        when: {match: "*.xml", value: {account: [acme, "<b>"]}}
        destination: {connection: stores}
      rest: {when: otherwise, destination: {type: file, path: unknown}}
"""


def with_one_store_blocked(project):
    project.write("ferrybus.yaml", INBOUND)
    project.write("in/acme_1.xml", "<Order><Id>0017</Id></Order>")
    project.write("in/notes.txt", "hello")
    project.write("south/acme_1.xml", "in the way")


@pytest.mark.anyio
async def test_each_route_has_its_own_state_on_every_page(project):
    with_one_store_blocked(project)
    async with open_console(project, background=True) as site:
        await work(site, "inbound", by="ann")
        client = await site.client()

        async def listed(**query):
            found = (await get(site, client, DELIVERIES, **query)).json()["deliveries"]
            return sorted((each["route"], each["partner"], each["name"], each["state"]) for each in found)

        assert await listed() == [
            ("orders", "erp", "0017_00001.json", "delivered"),
            ("picking", "north", "acme_1.xml", "delivered"),
            ("picking", "south", "acme_1.xml", "failed"),
            ("rest", "file://", "notes.txt", "delivered"),
        ]
        assert await listed(route="Picking") == await listed(partner="stores") == (await listed())[1:3]
        assert await listed(name="order=0017") == (await listed())[:3]
        assert (await client.get(f"{DELIVERIES}/export?route=rest")).text.strip().endswith(",rest")

        drawn = (await client.get("/api/connections")).json()["routes"]
        assert {each["route"]: (each["destination"], each["health"] == "failing") for each in drawn} == {
            "orders": ("erp", False),
            "picking": ("stores", True),
            "rest": ("file://", False),
        }
        assert "inbound: picking" in (await client.get("/connections")).text
        orders, picking, rest = (await client.get("/api/routines/inbound")).json()["routes"]
        assert (orders["steps"], rest["when"]) == (["convert"], ["no other route's condition fits"])
        assert (picking["when"], picking["files_at_fault"]) == (
            ["the name matches *.xml", "account is acme or <b>"],
            1,
        )
        assert "acme or &lt;b&gt;" in (await client.get("/routines/inbound")).text

        url = f"{FILES}/{(await files(site, client))['acme_1.xml']['id']}"
        assert list((await client.get(url)).json()["member_choices"]) == ["picking/south"]
        ruling = {"decision": "discard", "member": "picking/south"}
        (await client.post(f"{url}/resolve", json=ruling)).raise_for_status()
        await work(site, "inbound", by="ann")
        assert (await get(site, client, url)).json()["can_replay"]
        (project / "north/acme_1.xml").unlink()
        (await client.post(f"{url}/replay", json={"reason": "lost", "member": "picking"})).raise_for_status()
        await work(site, "inbound")
        assert (project.names("north"), project.names("erp")) == (["acme_1.xml"], ["0017_00001.json"])


OWN_STEPS = """
transfers:
  t:
    source: {type: file, path: in, after: delete, quiet_for: 0}
    routes:
      one:
        steps: [{type: extract, values: {order: {regex: "No (.*)"}}}]
        destination: {type: file, path: one, name: "%Value:order%"}
      two: {when: {match: b}, destination: {type: file, path: two}}
"""


@pytest.mark.anyio
async def test_a_file_that_goes_without_a_plan_still_shows_its_route_and_values(project):
    project.write("ferrybus.yaml", OWN_STEPS)
    for name, content in {"in/a": "No 1", "in/b": "No 2", "in/c": "No 3", "one/3": "in the way"}.items():
        project.write(name, content)
    async with open_console(project, background=True) as site:
        await work(site, by="ann")
        client = await site.client()

        async def listed(name):
            found = (await get(site, client, DELIVERIES, name=name)).json()["deliveries"]
            return [(each["route"], each["partner"], each["state"]) for each in found]

        assert await listed("order=1") == await listed("order=2") == [("one", "file://", "delivered")]
        assert await listed("order=3") == [("one", "file://", "failed")]
        drawn = (await client.get("/api/connections")).json()["routes"]
        assert [each["route"] for each in drawn if each["health"] == "failing"] == ["one"]

        project.write("ferrybus.yaml", OWN_STEPS.replace("one", "new"))
        site.reload()
        await work(site, by="ann")
        assert await listed("order=3") == [("new", "file://", "delivered")]
        assert (await files(site, client))["c"]["state"] == "delivered"


@pytest.mark.slow
def test_routes_and_values_are_set_up_and_settled_in_the_browser(project):
    expect.set_options(timeout=30_000)
    project.configure()
    project.write("in/a.csv", "Order;Shop\n007;north\n008;west\n")
    project.write("out/007.json", "in the way")
    served = ServedConsole(project)
    with served.page() as page:
        page.goto("/configuration/transfers/t")
        for number, kind in enumerate(("split", "extract")):
            page.click("[data-path=steps] > button:text('Add a step')")
            field(page, f"steps/{number}/type").select_option(kind)
        field(page, "steps/0/format").select_option("csv")
        field(page, "steps/0/records").fill("1")
        for name, column in (("order", "Order"), ("account", "Shop")):
            page.click("[data-path='steps/1/values'] > button")
            field(page, "steps/1/values/value1/column").fill(column)
            field(page, "name:steps/1/values/value1").fill(name)
            page.keyboard.press("Tab")
            expect(field(page, f"steps/1/values/{name}/column")).to_have_value(column)

        page.click("text=Add a route")
        expect(field(page, "routes/route1/destination/path")).to_have_value("out")
        expect(page.locator("[data-path=destination]")).to_have_count(0)
        field(page, "routes/route1/destination/name").fill("%Value:order%.json")
        field(page, "routes/route1/when").select_option("files that fit a condition")
        page.click(".save-bar .primary")
        expect(page.locator("#editor")).to_contain_text("say what must hold")
        page.click("[data-path='routes/route1/when/value'] >> text=Add a value")
        field(page, "routes/route1/when/value/name1").fill("[north, south]")
        field(page, "name:routes/route1/when/value/name1").fill("account")
        page.click("[data-path='routes/route1/steps'] > button")
        for key, choice in (("type", "convert"), ("from", "csv"), ("to", "json")):
            field(page, f"routes/route1/steps/0/{key}").select_option(choice)
        page.click("text=Add a route")
        field(page, "routes/route2/when").select_option("files that fit no other route")
        field(page, "routes/route2/destination/type").select_option("file")
        field(page, "routes/route2/destination/path").fill("rest")
        save(page)
        page.goto("/configuration/transfers/t")
        expect(field(page, "steps/1/values/account/column")).to_have_value("Shop")
        expect(field(page, "routes/route1/when/value/account/1")).to_have_value("south")

        assert project.start("run", "t").wait() == 1
        assert list(project.files("rest").values()) == [b"Order;Shop\n008;west\n"]
        page.goto("/transfers/files")
        page.fill("input[name=name]", "order=007")
        page.keyboard.press("Enter")
        page.click("a.file")
        expect(page.locator("#values")).to_contain_text("007, 008")
        failed = page.locator("#deliveries-of-file tr", has_text="route1")
        expect(failed.locator(".state")).to_have_text("failed")
        failed.get_by_role("button", name="Resolve").first.click()
        page.check("dialog[open] >> text=Stop trying this route")
        page.click("dialog[open] button.primary")
        expect(failed.locator(".state")).to_have_text("set aside")
    served.stop()
