import hashlib
import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from ferrybus.foundation import clock
from tests.support.servers import free_port


def test_a_run_prints_a_line_for_each_file_and_a_summary(project):
    project.configure()
    project.write("in/a.txt")
    outcome = project.ferrybus("run", "t")
    assert (outcome.code, outcome.err) == (0, "")
    assert re.fullmatch(
        rf"a.txt: delivered to {project / 'out/a.txt'}\nt: 1 delivered \(.* s\)\n", outcome.out
    )
    assert project.ferrybus("run", "t") == (0, "t: nothing to do\n", "")
    project.write("in/b.txt")
    assert "b.txt: the source is deleted" in project.ferrybus("run", "t", "--verbose").out


def test_the_json_result_names_each_file_and_one_failure_exits_with_1(project):
    project.configure()
    for name, content in {"in/a": "1", "in/b": "2", "out/b": "taken"}.items():
        project.write(name, content)
    outcome = project.ferrybus("run", "t", "--json")
    (result,) = outcome.json
    assert (outcome.code, result["state"]) == (1, "failed")
    assert [(f["name"], f["sha256"]) for f in result["delivered"]] == [
        ("a", hashlib.sha256(b"1").hexdigest())
    ]
    assert [file["source_name"] for file in result["failed"]] == ["b"]
    assert result["failed"][0]["error"] in outcome.err


@pytest.mark.parametrize(
    ("if_none", "code", "said"), [("ignore", 0, False), ("info", 0, True), ("error", 1, True)]
)
def test_if_none_decides_what_an_empty_source_means(project, if_none, code, said):
    project.configure(source=f"if_none: {if_none}")
    outcome = project.ferrybus("run", "t")
    assert (outcome.code, "no files to transfer" in outcome.out + outcome.err) == (code, said)


def test_names_use_the_time_zone_of_the_transfer(project, monkeypatch):
    monkeypatch.setattr(clock, "now", lambda: datetime(2008, 8, 25, 23, 30, tzinfo=ZoneInfo("UTC")))
    name = "name: '%DateTime%_%Sequence%_%TransferGroupName%_*'"
    project.configure(to="out/%Year%", destination=name, extra="timezone: Europe/Helsinki\ngroup: g")
    project.write("in/a")
    project.ferrybus("run", "t")
    assert list(project.files("out")) == ["2008/2008-08-26-02-30-00_1_g_a"]


def test_a_dry_run_shows_the_plan_and_changes_nothing(project):
    project.configure(destination="name: '%Sequence%_*'", extra="steps: [{type: backup, path: backup}]")
    for number in (1, 2):  # before there is a log, and with one
        project.write("in/a", "12345")
        before = project.files(), project.names(".")
        outcome = project.ferrybus("run", "t", "--dry-run", "--json")
        target = str(project / f"out/{number}_a")
        assert outcome.json == [{"source_name": "a", "size": 5, "destinations": [target], "error": None}]
        assert (
            f"a -> {target}\nt: would take 1 file, 5 bytes" in project.ferrybus("run", "t", "--dry-run").out
        )
        assert (project.files(), project.names(".")) == before
        assert target in project.ferrybus("run", "t").out


def test_after_a_baseline_only_new_files_go(project):
    project.configure()
    project.write("in/old")
    assert project.ferrybus("run", "t", "--baseline")[:2] == (0, "t: 1 file recorded as already sent\n")
    project.write("in/new")
    project.ferrybus("run", "t")
    assert (project.names("in"), project.names("out")) == (["old"], ["new"])


@pytest.mark.parametrize(("options", "minutes_later"), [([], 0), (["--backoff"], 1)])
def test_backoff_leaves_a_failed_file_until_it_is_due(project, monkeypatch, options, minutes_later):
    now = clock.now()
    monkeypatch.setattr(clock, "now", lambda: now)
    project.configure()
    project.write("in/a")
    in_the_way = project.write("out/a", "taken")
    assert project.ferrybus("run", "t").code == 1
    in_the_way.unlink()
    outcome = project.ferrybus("run", "t", "--backoff", "--json")
    assert (outcome.code, outcome.json[0]["waiting"], project.names("out")) == (0, 1, [])
    now += timedelta(minutes=minutes_later)
    assert project.ferrybus("run", "t", *options).code == 0
    assert project.names("out") == ["a"]


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_a_missing_source_folder_is_a_failure_that_names_it(project, options):
    project.configure(path="absent")
    outcome = project.ferrybus("run", "t", *options)
    assert outcome.code == 1
    assert str(project / "absent") in outcome.err


def test_nothing_moves_if_the_log_cannot_be_opened(project):
    project.configure()
    project.write("in/a")
    project.write(".ferrybus", "a file")
    outcome = project.ferrybus("run", "t")
    assert (outcome.code, project.names("in")) == (1, ["a"])
    assert "cannot open the log" in outcome.err


@pytest.mark.parametrize("password", ["hunter2", "${BANK_PASSWORD}", "${file:secret}"])
def test_a_password_reaches_neither_the_output_nor_the_log(project, monkeypatch, password):
    monkeypatch.setenv("BANK_PASSWORD", "hunter2")
    project.write("secret", "hunter2")
    project.write("in/a")
    bank = f"type: sftp, host: 127.0.0.1, port: {free_port()}, user: u, password: '{password}'"
    bank += ", host_key: 'MD5:" + "ab" * 16 + "'"
    source = "type: file, path: in, quiet_for: 0, after: keep"
    project.write(
        "ferrybus.yaml", f"transfers:\n  t: {{retries: 0, source: {{{source}}}, destination: {{{bank}}}}}"
    )
    outcomes = [project.ferrybus(*each.split()) for each in ("run t -v", "events --json", "status", "check")]
    assert [each.code for each in outcomes] == [1, 0, 1, 0]
    assert "hunter2" not in repr([outcomes, project.files(".ferrybus")])


def test_hostile_names_travel_unchanged_and_are_shown_safely(project):
    project.configure()
    names = ["\x1b[2Jwipe", "latin\udce4", "gpj.\u202eexe", "[red]x", "bell\x07\x9b"]
    for name in [*names, "forged\nerror: line"]:
        project.write(f"in/{name}")
    for command in ("run t --dry-run", "run t -v", "events", "events --json", "trace *", "status"):
        outcome = project.ferrybus(*command.split())
        assert "forged\\nerror" in outcome.out + outcome.err
        assert (outcome.out + outcome.err).replace("\n", "").isprintable()
    assert project.names("out") == sorted(names)
    assert project.ferrybus("trace", names[1], "--json").json[0]["data"]["name"] == names[1]
