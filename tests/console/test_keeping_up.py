import asyncio
from datetime import timedelta
from unittest.mock import AsyncMock

import pytest

from ferrybus.console import concerns, right_of_way
from ferrybus.console.areas import configuration
from ferrybus.foundation import clock
from ferrybus.service.editing import document, snapshot
from ferrybus.transfer.actions.status import find_concerns
from ferrybus.transfer.group_run import run_parts
from ferrybus.transfer.run import run_transfer
from tests.support.console import open_console

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("pruned", [False, True])
async def test_concerns_follow_the_log_without_reading_kept_files_again(project, monkeypatch, pruned):
    project.configure(after="keep")
    for name in ("in/kept", "in/a", "in/b", "out/a", "out/b"):
        project.write(name, name)
    async with open_console(project) as site:
        open_streams, read = site.log.open_streams, []

        async def noting(*arguments, **options):
            streams = await open_streams(*arguments, **options)
            read.extend(events[0].data.get("name") for events in streams.values())
            return streams

        async def failing_after_a_run():
            await run_parts(site.config.parts("t"), site.storage)
            if pruned:
                tomorrow = clock.now() + timedelta(days=1)
                await site.log.prune(dict.fromkeys(("info", "warning", "error"), tomorrow))
                await site.console.record("housekeeping", "log.message", "pruned")
            with monkeypatch.context() as patch:
                patch.setattr(site.log, "open_streams", noting)
                found, _ = await site.console.concerns.recent(wait=True)
            assert set(found) == set(await find_concerns(site.log))
            return sorted(each.name for each in found)

        assert await failing_after_a_run() == ["a", "b"]
        assert "kept" in read
        read.clear()
        (project / "out/a").unlink()
        assert await failing_after_a_run() == ["b"]
        (project / "in/b").unlink()
        assert await failing_after_a_run() == []
        assert "kept" not in read


async def test_the_overview_does_not_say_that_all_is_well_before_it_knows(project, monkeypatch):
    project.configure()
    async with open_console(project) as site:
        client, look, go_on = await site.client("viewer"), concerns.KnownConcerns._look, asyncio.Event()

        async def slowly(*arguments):
            await go_on.wait()
            await look(*arguments)

        monkeypatch.setattr(concerns.KnownConcerns, "_look", slowly)
        text = (await client.get("/")).text
        assert ("still being read" in text, "Nothing needs attention" in text) == (True, False)
        go_on.set()
        await site.console.concerns.recent(wait=True)
        assert (await client.get("/api/overview")).json()["alerts"] == []


async def test_the_editor_is_warmed_once_for_each_configuration(project, monkeypatch):
    monkeypatch.setattr(configuration, "_LOOK_SECONDS", 0.01)
    project.configure()
    async with open_console(project, background=True) as site:
        warm_up, warmed = site.console.editor.warm_up, asyncio.Queue()

        async def noting():
            warmed.put_nowait(await warm_up())

        monkeypatch.setattr(site.console.editor, "warm_up", noting)
        client = await site.client()
        await warmed.get()
        project.configure(extra="retain: 3d")
        site.reload()
        await warmed.get()
        monkeypatch.delattr(document, "checked_events")
        monkeypatch.delattr(snapshot, "ask")
        assert (await client.get("/api/configuration/transfers/t")).json()["value"]["retain"] == "3d"
        assert warmed.empty()


async def test_a_transfer_has_failed_while_one_of_its_sources_is_down(project):
    project.write(
        "ferrybus.yaml",
        "connections: {a: {type: file, path: a}, b: {type: file, path: b}}\ngroups: {shops: [a, b]}\ntransfers:\n"
        "  t: {source: {connection: shops, after: delete, quiet_for: 0}, destination: {type: file, path: out}}",
    )
    project.write("b/x.txt")
    project.write("a", "not a folder")
    async with open_console(project) as site:
        for part in site.config.parts("t"):  # the one that works ends last
            await run_transfer(part, site.storage)
        await site.console.concerns.recent(wait=True)
        answer = await (await site.client("viewer")).get("/api/routines/t")
        assert answer.json()["routine"]["state"] == "failed"


@pytest.mark.parametrize("is_answered", [True, False])
async def test_long_work_waits_for_a_page_but_not_for_ever(project, monkeypatch, is_answered):
    monkeypatch.setattr(right_of_way, "_MOST_SECONDS", 60 if is_answered else 0.01)
    project.configure()
    async with open_console(project) as site:
        with site.console.right_of_way.going_first():
            work = asyncio.create_task(site.console.right_of_way.give_way())
            await asyncio.sleep(0)
            assert not work.done()
            if not is_answered:
                await work
        await work


async def test_the_editor_is_warmed_for_a_token_that_may_configure_and_for_no_other(project, monkeypatch):
    project.configure()
    async with open_console(project) as site:
        editor = site.console.editor
        monkeypatch.setattr(editor, "warm_up", warm_up := AsyncMock())
        for scope, times in (("read", 0), ("configure", 1)):
            await site.with_token(scope, name=scope)
            await editor.get_ready()
            assert warm_up.await_count == times
