"""Names as people have them, in accounts and in the search for events."""

import pytest

from ferrybus.bus.events import Event
from ferrybus.service.accounts import users
from tests.support.console import PASSWORD, open_console

pytestmark = pytest.mark.anyio


@pytest.mark.slow
async def test_user_names_of_any_script_and_with_an_apostrophe(project):
    project.configure()
    async with open_console(project) as site:
        admin = await site.client()

        async def add(name):
            return await admin.post("/api/users", json={"name": name, "role": "viewer", "password": PASSWORD})

        for name in ("sean.o'neil@example.com", "प्रिया", "สมศักดิ์"):
            (await add(name)).raise_for_status()
            (await admin.put(f"/api/users/{name}/role", json={"role": "operator"})).raise_for_status()
            assert (await users.find_user(site.log, name)).role == "operator"
        assert await users.find_user(site.log, "Sean.O\u2019Neil@example.com")
        for name in ("'x", "a b", "a/b", "a\u202eb", "\u093fa"):
            assert (await add(name)).status_code == 400, name
        assert (await users.admit(site.log, ("issuer", "1"), "प्रिया शर्मा", "viewer")).name == "प्रिया_शर्मा"


async def test_text_that_is_no_filter_is_searched_for(project):
    project.configure()
    async with open_console(project) as site:
        names = ["Report (1).CSV", "o'neil.txt", "20270101", "Message.txt", "a=b.csv"]
        await site.log.append([Event(type="log.message", message=f"took {each}!") for each in names])
        client = await site.client("viewer")

        async def search(text):
            answer = await client.get("/events", params={"filter": text})
            shown = answer.text.replace("&#39;", "'")
            return answer.status_code, [each for each in names if f"took {each}!" in shown]

        for name in names[:-1]:
            for typed in (name, f' "{name.upper()}" '):
                assert await search(typed) == (200, [name])
        assert await search("rep*.csv") == (200, names[:1])
        for mistake in ('Tpye = "x"', "Message.Contain(x) > 1", "Message.Contains(x)", "a=b.csv"):
            assert await search(mistake) == (400, [])
        assert (await client.get("/api/events", params={"filter": "Message.txt"})).status_code == 400
        assert "file.delivered" in (await client.get("/events/syntax")).text
