"""A transfer's description, owner and `enabled`."""

import pytest

from tests.support.console import open_console
from tests.support.project import config, project  # noqa: F401

OFF = "enabled: false\n"
DYING = """
import os
from ferrybus.processing_steps import Step

class Dying(Step):
    def process(self, file, context):
        os._exit(9)
        yield file
"""
ROUTINE = "routines: {night: {tasks: {send: {type: transfer, transfer: t, in_core: true}}}}\n"


@pytest.mark.parametrize("timing", ["schedule: {every: 1m}\nexpect: {by: '09:00'}", "continuous: true"])
def test_it_is_not_scheduled_watched_or_expected(project, timing):  # noqa: F811
    assert "t" in project.load(config(extra=timing)).unattended(["scheduler", "continuous"])
    loaded = project.load(config(extra=OFF + timing))
    assert "t" not in loaded.unattended(["scheduler", "continuous"])
    assert not loaded.expectations


def test_commands_and_routines_say_so_and_its_files_stay_in_sight(project):  # noqa: F811
    project.configure()
    project.write("in/a.csv")
    project.write("out/a.csv", "older")
    assert project.ferrybus("run", "t").code == 1
    (project / "out/a.csv").unlink()
    project.write("ferrybus.yaml", config(source="quiet_for: 0", extra=OFF) + ROUTINE)
    for command in (
        "run t",
        "run t --even-if-paused",
        "run t --baseline",
        "run t --dry-run",
        "run night",
        "drill t --path scratch",
    ):
        outcome = project.ferrybus(*command.split())
        assert outcome.code == 1
        assert "t is disabled" in outcome.err
    assert project.names("out") == []
    status = project.ferrybus("status")
    assert "failed: t: a.csv" in status.out
    assert "disabled: t" in status.out
    check = project.ferrybus("check")
    assert check.code == 0
    assert "t: is disabled" in check.out
    assert "the routine night will fail" in check.err


@pytest.mark.slow
def test_a_file_that_it_has_left_half_way_needs_attention(project):  # noqa: F811
    project.write("in/a.csv")
    project.write("plugins/dying.py", DYING)
    project.configure(extra="steps: [{type: 'dying:Dying'}]")
    assert project.start("run", "t").wait(60) == 9
    assert project.ferrybus("status").code == 0
    project.write("ferrybus.yaml", config(extra=OFF))
    status = project.ferrybus("status")
    assert status.code == 1
    assert "unfinished: t: a.csv" in status.out
    assert "disabled: t" in status.out


def test_check_does_not_connect_to_what_only_it_uses(project):  # noqa: F811
    project.write(
        "ferrybus.yaml",
        "connections: {bank: {type: file, path: not-there}}\ntransfers:\n  t:\n    enabled: false\n"
        "    source: {type: file, path: in, after: delete}\n    destination: {connection: bank}\n",
    )
    outcome = project.ferrybus("check", "--connect", "--json")
    assert outcome.code == 0
    tried = [each for each in outcome.json if "subject" in each]
    assert tried == [{"subject": "t", "ok": True, "detail": "not tried, as it is disabled"}]


@pytest.mark.anyio
async def test_the_console_shows_all_three_and_refuses_a_run(project):  # noqa: F811
    project.write(
        "ferrybus.yaml", config(extra=OFF + "description: <b>SEPA</b>\nowner: Anna <anna@example.com>")
    )
    async with open_console(project) as site:
        client = await site.client("operator")
        (found,) = (await client.get("/api/routines?name=anna@")).json()["routines"]
        shown = [found[key] for key in ("state", "enabled", "description", "owner")]
        assert shown == ["disabled", False, "<b>SEPA</b>", ["anna@example.com"]]
        refusal = await client.post("/api/routines/t/run")
        assert refusal.status_code == 409
        assert "t is disabled" in refusal.text
        for path in ("/routines?name=sepa", "/routines/t"):
            page = (await client.get(path)).text
            assert "&lt;b&gt;SEPA" in page
            assert "Run now" not in page
        assert "anna@example.com" in page
