import json

import pytest

from tests.console.test_transfers import get, work
from tests.support.console import open_console
from tests.support.ftp_servers import LOGIN, AioftpServer
from tests.support.project import project

__all__ = ["project"]

pytestmark = pytest.mark.anyio
LOCAL = {"type": "file", "path": "here"}
TAKEN = {"after": "delete", "quiet_for": 0}


def configure(project, connections, **transfers):
    project.write("ferrybus.yaml", json.dumps({"connections": connections, "transfers": transfers}))


async def healths(site, **query):
    found = (await get(site, await site.client(), "/api/connections", **query)).json()
    systems = {each["name"]: each["health"] for each in found["systems"] if each["name"] != "file://"}
    return systems | {each["transfer"]: each["health"] for each in found["routes"]}


def switch(server, *, is_up):
    server._server.user_manager.users[0].password = LOGIN["password"] if is_up else "another"


async def test_a_server_is_well_again_once_it_answers_although_its_file_still_fails(project):
    project.write("acme/a.xml", "<a")
    with AioftpServer(project / "acme") as server:
        route = {"source": {"connection": "acme", **TAKEN}, "destination": LOCAL}
        configure(
            project,
            {"acme": {"type": "ftp", **server.settings}},
            t=route | {"steps": [{"type": "validate", "xml": True}]},
        )
        async with open_console(project, background=True) as site:
            for is_up, health in ((True, "working"), (False, "failing"), (True, "working")):
                switch(server, is_up=is_up)
                await work(site, by="ann")
                assert await healths(site) == {"acme": health, "t": "failing"}


async def test_a_server_that_was_never_reached_is_failing_although_no_file_waits(project):
    with AioftpServer(project.folder) as server:
        switch(server, is_up=False)
        route = {"source": LOCAL | TAKEN, "destination": {"connection": "acme"}}
        configure(project, {"acme": {"type": "ftp", **server.settings}}, t=route)
        waiting = project.write("here/a.txt")
        async with open_console(project, background=True) as site:
            await work(site, by="ann")
            waiting.unlink()
            await work(site, by="ann")
            assert await healths(site) == {"acme": "failing", "t": "unused"}


async def test_a_transfer_is_unused_until_it_has_moved_a_file_and_a_whole_name_shows_only_its_own(project):
    names = {"first": "acme", "second": "acme", "third": "acme2"}
    configure(
        project,
        {each: {"type": "file", "path": each} for each in names.values()},
        **{
            name: {"source": {"type": "file", "path": name, **TAKEN}, "destination": {"connection": partner}}
            for name, partner in names.items()
        },
    )
    project.write("first/a.txt")
    async with open_console(project, background=True) as site:
        await work(site, "first", by="ann")
        assert await healths(site, name="Acme") == {"acme": "working", "first": "working", "second": "unused"}
        assert (await healths(site, name="acm")).keys() == {"acme", "acme2", *names}
