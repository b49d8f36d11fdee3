"""Pausing connections and groups in the console."""

import pytest

from ferrybus.routines import controls
from tests.support.teams import open_teams, work

pytestmark = pytest.mark.anyio


async def test_a_team_pauses_what_only_it_uses_and_sees_what_holds_up_its_files(project):
    async with open_teams(project) as site:
        assert (await site.finance.post("/api/connections/shared/pause")).status_code == 403
        assert (
            await site.finance.post("/api/connections/secret-bank/pause", json={"until": "x"})
        ).status_code == 400
        answer = await site.finance.post("/api/connections/secret-bank/pause", json={"until": "2h"})
        assert answer.json()["message"].startswith("secret-bank is paused by fay until")
        await site.admin.post("/api/connections/shared/pause", json={"reason": "<b>moving</b>", "until": ""})
        assert (await site.sales.post("/api/connections/shared/resume")).status_code == 403

        project.write("in/orders/new.txt", "new")
        await work(site, "orders")
        systems = {
            each["name"]: each for each in (await site.sales.get("/api/connections")).json()["systems"]
        }
        assert (systems["shared"]["health"], systems["shared"]["paused"]) == ("paused", True)
        (file,) = (await site.sales.get("/api/transfers/files?name=new.txt")).json()["files"]
        for path in ("/", "/connections", f"/transfers/files/{file['id']}", "/routines/orders"):
            page = (await site.sales.get(path)).text
            assert "(&lt;b&gt;moving&lt;/b&gt;)" in page, path
            assert "secret" not in page
        assert "POST /api/connections/shared/resume" in (await site.admin.get("/connections")).text

        await site.finance.post("/api/groups/treasury/pause")
        assert set(await controls.pauses(site.log)) == {"secret-pay", "secret-tax", "secret-night"}
        assert [each["paused"] for each in (await site.finance.get("/api/groups")).json()] == [True]
        await site.finance.post("/api/groups/treasury/resume")
        assert await controls.pauses(site.log) == {}
        acts = [each.entry.text for each in await site.log.trail.page(0)]
        assert any("connection.paused" in each and '"fay"' in each for each in acts)
