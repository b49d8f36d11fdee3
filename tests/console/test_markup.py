"""What partners, gateways and people have typed stays text."""

import pytest

from ferrybus.service.gateway import board
from tests.support.console import open_console

pytestmark = pytest.mark.anyio

MARKUP = "<img src=x>"
CONFIG = f"""
# </textarea>{MARKUP}
connections:
  bank: {{type: file, path: "{MARKUP}"}}
transfers:
  t:
    source: {{type: file, path: in, after: delete, match: "{MARKUP}"}}
    destination: {{connection: bank}}
"""
PAGES = [
    "/connections",
    "/system",
    "/access",
    "/configuration",
    "/configuration/connections/bank",
    "/configuration/transfers/t",
]


async def test_markup_stays_text(project):
    project.write("ferrybus.yaml", CONFIG)
    async with open_console(project) as site:
        seen = {"name": "edge", "token": "", "state": "serving", "version": MARKUP, "capabilities": [MARKUP]}
        await site.log.append([], marks={f"{board.SEEN}edge/1": seen | {"seen": board.now()}})
        await site.with_token("metrics", name="robot")
        for name, mark in (await site.log.marks("")).items():
            if mark.get("name") == "robot":
                await site.log.append([], marks={name: {**mark, "name": MARKUP}})
        client = await site.client("admin")
        texts = {path: (await client.get(path)).raise_for_status().text for path in PAGES}
    assert [path for path, text in texts.items() if "<img src=x" in text] == []
    assert [path for path, text in texts.items() if "img src=x" not in text] == [
        "/configuration"
    ]  # only names
