import asyncio

import pytest

pytestmark = pytest.mark.anyio
CONFIG = """
connections:
  north: {type: file, path: north, data: {id: n}}
groups:
  shops: [north]
transfers:
  inbound:
    needs: dmz
    source: {type: file, path: in, after: delete, quiet_for: 0}
    routes:
      data:
        when: {xpath: /Order}
        steps: [{type: zip, name: "{CP:/id}.zip"}]
        destination: {connection: shops, name: "%Sequence%-*"}
      copy:
        steps: [{type: validate, xsd: order.xsd}]
        destination: {type: file, path: "${COPIES}"}
"""


@pytest.mark.slow
async def test_a_gateway_gets_all_that_the_routes_need(farm, monkeypatch):
    monkeypatch.setenv("COPIES", "copies")
    farm.project.write(
        "order.xsd", '<schema xmlns="http://www.w3.org/2001/XMLSchema"><element name="Order"/></schema>'
    )
    farm.configure(CONFIG)
    (farm.dmz / "in/a.xml").write_text("<Order/>")
    farm.gateway((await farm.token())[1])
    result = await asyncio.wait_for(farm.perform("inbound"), 60)
    assert result.state == "succeeded", result
    assert [
        [each.name for each in (farm.dmz / folder).iterdir()] for folder in ("north", "copies", "in")
    ] == [
        ["1-n.zip"],
        ["a.xml"],
        [],
    ]
