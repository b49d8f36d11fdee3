import pytest

from tests.console.test_deliveries import DELIVERIES
from tests.console.test_transfers import FILES, files, get, work
from tests.support.console import open_console
from tests.support.project import project

__all__ = ["project"]

pytestmark = pytest.mark.anyio
ORDERS = """
transfers:
  single:
    source: {type: file, path: single, after: delete, quiet_for: 0}
    steps: [&extract {type: extract, values: {order: {regex: "No (.*)"}}}]
    destination: {type: file, path: out}
  parts:
    source: {type: file, path: parts, after: delete, quiet_for: 0}
    steps: [{type: split, format: lines, records: 1}, *extract]
    destination: {type: file, path: out, name: "part-%Value:order%"}
  zipped:
    source: {type: file, path: zipped, after: delete, quiet_for: 0, batch: {name: all.zip, after_step: 1}}
    steps: [*extract]
    destination: {type: file, path: out}
"""


async def test_files_and_deliveries_are_found_by_their_values(project):
    project.write("ferrybus.yaml", ORDERS)
    for name, content in {
        "single/a.txt": "No 17",
        "single/b.txt": "No 170",
        "single/c.txt": "No Ä/<b>1",
        "single/order=x.txt": "nothing",
        "parts/p.txt": "No 21\nNo 22\n",
        "zipped/z.txt": "No 31",
    }.items():
        project.write(name, content)
    async with open_console(project, background=True) as site:
        for name in site.config.transfers:
            await work(site, name, by="ann")
        client = await site.client("viewer")
        for typed, sources, sent in [
            ("order=17", ["a.txt"], ["a.txt"]),
            ("170", ["b.txt"], ["b.txt"]),
            ("order=17*", ["a.txt", "b.txt"], ["a.txt", "b.txt"]),
            ("order=ä/<B>1", ["c.txt"], ["c.txt"]),
            ("ä/<B>1", ["c.txt"], ["c.txt"]),
            ("order=22", ["p.txt"], ["part-22"]),
            ("order=31", ["z.txt"], ["all.zip"]),
            ("order=x", ["order=x.txt"], ["order=x.txt"]),
            ("shop=17", [], []),
        ]:
            assert sorted(await files(site, client, name=typed)) == sources, typed
            listed = (await get(site, client, DELIVERIES, name=typed)).json()["deliveries"]
            assert sorted(each["name"] for each in listed) == sent, typed
        assert not await files(site, client, name="order=17", transfer="parts")

        found = await files(site, client)
        assert (await client.get(f"{FILES}/{found['p.txt']['id']}")).json()["file"]["values"] == {
            "order": ["21", "22"]
        }
        for url in ("/transfers/files", f"/transfers/files/{found['c.txt']['id']}"):
            assert "Ä/&lt;b&gt;1" in (await client.get(url)).text
