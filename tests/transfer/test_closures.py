"""Files wait while a connection is closed or paused, without an alert and without a doubt."""

import itertools
import json
from datetime import UTC, datetime, timedelta

import pytest

from ferrybus.foundation import clock
from tests.support.acts import watching
from tests.support.broker import Broker
from tests.support.replies import Bank

NIGHT = "closed: {between: 01:00-05:00, timezone: UTC}"
SOURCE = "source: {connection: erp, path: in, after: delete, quiet_for: 0}"
ROUTES = "routes: {a: {destination: {connection: bank}}, b: {destination: {connection: shop}}}"


@pytest.fixture
def set_time(monkeypatch):
    day = datetime.now(UTC).date() + timedelta(days=1)

    def set_to(time):
        monkeypatch.setattr(clock, "now", lambda: datetime.fromisoformat(f"{day}T{time}Z"))

    set_to("02:00")
    return set_to


def configure(project, rest="destination: {connection: bank}", *, bank="", erp="", source=SOURCE, more=""):
    for folder in ("erp/in", "bank", "shop"):
        (project / folder).mkdir(parents=True, exist_ok=True)
    project.write(
        "ferrybus.yaml",
        f"""
connections:
  erp: {{type: file, path: erp, {erp}}}
  bank: {{type: file, path: bank, {bank}}}
  shop: {{type: file, path: shop}}
groups: {{both: [bank, shop]}}
transfers:
  t: {{group: treasury, timezone: UTC, {source}, {rest}}}
{more}""",
    )


def run(project, *, untouched=None):
    touched = []
    with watching(lambda each: each.when == "after" and touched.append(each.subject)):
        outcome = project.ferrybus("run", "t")
    assert (outcome.code, outcome.err) == (0, "")
    assert not [each for each in touched if untouched and str(project / untouched) in each]
    return outcome.out


def events(project):
    return project.ferrybus("events", "--json").json


def test_files_wait_for_a_closed_destination_and_all_commands_say_so(project, set_time):
    configure(project, bank=NIGHT)
    project.write("erp/in/a.txt")
    assert "t: 1 waiting; bank is closed until" in run(project, untouched="bank")
    status = project.ferrybus("status")
    assert status.code == 0
    assert "waiting: t: a.txt" in status.out
    assert "05:00 UTC" in status.out
    assert "it waits, because bank is closed until" in project.ferrybus("trace", "a.txt").out
    before = events(project)
    (result,) = project.ferrybus("run", "t", "--json").json
    assert [(each["connection"], each["until"][11:16]) for each in result["waits_for"]] == [("bank", "05:00")]
    assert (result["waiting"], result["retry_at"]) == (1, None)
    assert events(project) == before
    assert {each["level"] for each in before} == {"info"}
    set_time("05:00")
    run(project)
    assert project.names("bank") == ["a.txt"]
    assert project.ferrybus("status").out == "Nothing needs attention.\n"


def test_a_closed_source_is_not_listed(project, set_time):
    configure(project, erp=NIGHT)
    project.write("erp/in/a.txt")
    assert "nothing was done; erp is closed until" in run(project, untouched="erp")
    assert "erp was closed until" in project.ferrybus("status").out
    set_time("05:00")
    run(project)
    assert project.names("bank") == ["a.txt"]


@pytest.mark.parametrize("rest", [ROUTES, "destination: {connection: both}"])
def test_other_routes_and_members_go_on(project, rest):
    configure(project, rest)
    project.write("erp/in/a.txt")
    project.ferrybus("pause", "bank", "--reason", "new keys")
    assert "1 delivered, 1 waiting; bank is paused by" in run(project, untouched="bank")
    assert project.names("shop") == project.names("erp/in") == ["a.txt"]
    assert "paused: connection bank" in project.ferrybus("status").out
    (project / "shop/a.txt").unlink()
    project.ferrybus("resume", "bank")
    run(project)
    assert (project.names("bank"), project.names("shop"), project.names("erp/in")) == (["a.txt"], [], [])


def test_a_cut_off_counts_meanwhile(project, set_time):
    configure(project, "not_after: '03:00', destination: {connection: bank}", bank=NIGHT)
    project.write("erp/in/a.txt")
    assert project.ferrybus("run", "t", "--json").json[0]["retry_at"][11:16] == "03:00"
    set_time("03:01")
    assert "it is late" in project.ferrybus("run", "t").err
    set_time("05:00")
    assert project.ferrybus("run", "t").code == 1
    assert project.names("bank") == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("side", "publish"), [("bank", "witness: false"), ("bank", "publish: direct"), ("erp", "")]
)
def test_closing_at_any_moment_of_a_run_causes_no_failure_and_no_doubt(project, set_time, side, publish):
    configure(project, f"destination: {{connection: bank, {publish}}}", **{side: NIGHT})
    for nth in itertools.count():
        project.write("erp/in/a.txt", f"file {nth}")
        set_time("00:30")
        moments, taken = itertools.count(), []

        def take():
            if (file := project / "bank/a.txt").exists():
                taken.append(file.read_text())  # noqa: B023
                file.unlink()

        def close_at_nth(moment):
            if moment.when != "before" and next(moments) == nth:  # noqa: B023
                set_time("02:00")

        with watching(close_at_nth):
            outcome = project.ferrybus("run", "t")
        assert (outcome.code, outcome.err) == (0, "")
        take()
        set_time("05:00")
        run(project)
        take()
        assert (taken, project.files("bank"), project.files("erp")) == ([f"file {nth}"], {}, {})
        if next(moments) <= nth:
            break
    assert nth > 10


def test_a_pause_ends_by_itself_at_its_time(project, set_time):
    configure(project)
    project.write("erp/in/a.txt")
    for name in ("t", "bank"):
        assert " until " in project.ferrybus("pause", name, "--until", {"t": "1h", "bank": "2h"}[name]).out
    assert "t is paused" in project.ferrybus("run", "t").err
    set_time("03:00")
    assert "bank is paused" in run(project, untouched="bank")
    set_time("04:00")
    run(project)
    assert project.names("bank") == ["a.txt"]
    assert project.ferrybus("status").out == "Nothing needs attention.\n"


@pytest.mark.parametrize(
    "until", ["tomorrow", "2020-01-01", "5", "25:00", "9999-12-31T23:59-12:00", "-1h", ""]
)
def test_an_unusable_end_pauses_nothing(project, until):
    configure(project)
    outcome = project.ferrybus("pause", "bank", f"--until={until}")
    assert (outcome.code, "until: " in outcome.err) == (2, True)
    assert "paused" not in project.ferrybus("status").out


@pytest.mark.parametrize(
    ("group", "member", "kind"), [("both", "bank", "connection"), ("treasury", "t", "routine")]
)
def test_resuming_a_group_leaves_a_members_own_pause(project, group, member, kind):
    def paused():
        return {each[kind] for each in project.ferrybus("status", "--json").json if each["state"] == "paused"}

    configure(project, more=f"  u: {{group: treasury, {SOURCE.replace('path: in', 'path: u')}, {ROUTES}}}")
    project.ferrybus("pause", member)
    project.ferrybus("pause", group, "--until", "1h")
    assert len(paused()) == 2
    assert f"Still, {member} is paused" in project.ferrybus("resume", group).err
    assert paused() == {member}
    project.ferrybus("resume", "--all")
    assert paused() == set()


def test_a_name_that_is_both_means_the_transfer_unless_told(project):
    configure(project, more=f"  shop: {{{SOURCE.replace('path: in', 'path: u')}, {ROUTES}}}")
    assert "add --connection" in project.ferrybus("pause", "shop").err
    assert project.ferrybus("pause", "--connection", "shop", "--json").json[0]["type"] == "connection.paused"


def test_a_replay_waits_too(project):
    configure(project, "retain: 1d, destination: {connection: bank}")
    project.write("erp/in/a.txt")
    file_id = project.ferrybus("run", "t", "--json").json[0]["delivered"][0]["id"]
    (project / "bank/a.txt").unlink()
    project.ferrybus("pause", "bank")
    assert "bank is paused" in project.ferrybus("replay", file_id, "--reason", "lost").out
    assert project.names("bank") == []
    project.ferrybus("resume", "bank")
    run(project)
    assert project.names("bank") == ["a.txt"]


@pytest.mark.slow
def test_messages_stay_in_their_queue_while_they_have_nowhere_to_go(project, tmp_path):
    with Broker(tmp_path) as broker:
        broker.create_queue("q")
        broker.put("q", b"order", name="a.txt")
        source = {"type": "servicebus", **broker.settings(queue="q", wait="20ms")}
        configure(project, source=f"source: {json.dumps(source)}")
        project.ferrybus("pause", "bank")
        assert "bank is paused" in run(project)
        assert [each.deliveries for each in broker.messages("q")] == [0]
        project.ferrybus("resume", "bank")
        run(project)
        assert (project.files("bank"), broker.messages("q")) == ({"a.txt": b"order"}, [])


def edit(project, old, new):
    project.write("ferrybus.yaml", (project / "ferrybus.yaml").read_text().replace(old, new))


@pytest.mark.parametrize("resumed", ["bank", "nordea"])
def test_a_renamed_connection_stays_paused_and_its_neighbour_does_not_become_so(project, resumed):
    configure(project)
    edit(project, "  shop: {", "  twin: {type: file, path: bank}\n  shop: {")
    project.write("erp/in/a.txt")
    project.ferrybus("pause", "bank")
    for old in ("  bank: {", "connection: bank", "[bank"):
        edit(project, old, old.replace("bank", "nordea"))
    assert "not tried, as nordea is paused" in project.ferrybus("check", "--connect").out
    assert "under the name bank" in run(project, untouched="bank")
    assert "twin" not in project.ferrybus("status").out
    project.ferrybus("resume", resumed)
    run(project)
    assert project.names("bank") == ["a.txt"]
    assert project.ferrybus("status").out == "Nothing needs attention.\n"


def test_a_connection_that_joins_a_paused_group_is_paused_until_it_is_resumed(project):
    configure(project)
    edit(project, "[bank, shop]", "[shop]")
    project.write("erp/in/a.txt")
    project.ferrybus("pause", "both")
    edit(project, "[shop]", "[bank, shop]")
    assert "with the group both" in run(project, untouched="bank")
    project.ferrybus("resume", "bank")
    run(project)
    assert project.names("bank") == ["a.txt"]


def test_a_transfer_that_joins_a_paused_group_is_paused(project):
    configure(project)
    project.ferrybus("pause", "treasury")
    configure(project, more=f"  u: {{group: treasury, {SOURCE.replace('path: in', 'path: u')}, {ROUTES}}}")
    project.write("erp/u/a.txt")
    assert "u is paused" in project.ferrybus("run", "u").err
    project.ferrybus("resume", "treasury")
    assert project.ferrybus("run", "u").code == 0


@pytest.mark.parametrize("window", [NIGHT, ""])
def test_checks_drills_and_addins_stay_away_and_do_not_fail(project, set_time, window):
    addin = "addins: {lake: {type: bulk_log, connection: bank, path: lake}}"
    configure(project, bank=window, more=addin)
    if not window:
        project.ferrybus("pause", "bank", "--until", "3h")
        assert "not tried" not in project.ferrybus("check", "--connect", "--even-if-paused").out
    checked = project.ferrybus("check", "--connect")
    assert (checked.code, "t destination: not tried, as bank is " in checked.out) == (0, True)
    drilled = project.ferrybus("drill", "t", "--path", "scratch")
    assert (drilled.code, "bank is " in drilled.err) == (2, True)
    project.write("erp/in/a.txt")
    run(project, untouched="bank")
    assert (project.names("bank"), project.ferrybus("status").code) == ([], 0)
    set_time("05:00")
    run(project)
    assert project.names("bank") == ["a.txt", "lake"]


@pytest.mark.slow
def test_a_routine_from_cron_does_not_block_and_its_next_run_goes_on(project):
    tasks = (
        "{send: {type: transfer, transfer: t}, then: {type: transfer, transfer: t, after: {send: succeeded}}}"
    )
    configure(project, more=f"routines: {{night: {{tasks: {tasks}}}}}")
    project.write("erp/in/a.txt")
    project.ferrybus("pause", "bank")
    outcome = project.ferrybus("run", "night")
    assert (outcome.code, "night: it waits, because bank is paused" in outcome.err) == (1, True)
    assert "its process has ended; it waits, because bank is paused" in project.ferrybus("status").out
    project.ferrybus("resume", "bank")
    (result,) = (each for each in project.ferrybus("run", "night", "--json").json if "tasks" in each)
    assert [each["state"] for each in result["tasks"].values()] == ["succeeded", "empty"]
    assert project.names("bank") == ["a.txt"]


def test_a_deadline_counts_meanwhile(project, set_time):
    configure(project, "expect: {by: '03:00', timezone: UTC}, destination: {connection: bank}", bank=NIGHT)
    project.write("erp/in/a.txt")
    run(project)
    project.ferrybus("monitor")
    set_time("03:05")
    project.ferrybus("monitor")
    assert [each["level"] for each in events(project) if each["type"] == "file.missing"] == ["error"]
    assert project.ferrybus("status").code == 1
    set_time("05:00")
    run(project)
    project.ferrybus("monitor")
    assert project.ferrybus("status").code == 0


def test_a_reply_becomes_overdue_while_its_source_is_paused(project, monkeypatch):
    bank = Bank(project, monkeypatch)
    bank.config["connections"] = {"theirs": {"type": "file", "path": "bank"}}
    bank.fetch["source"] = {"connection": "theirs", "path": "out", "after": "delete", "quiet_for": 0}
    bank.send("A")
    bank("pause", "theirs")
    bank.offer("id=A code=ACCP")
    bank.wait(hours=3)
    bank("run", "status")
    assert bank.story("p1.txt") == ["overdue"]
    bank("resume", "theirs")
    bank("run", "status")
    assert bank.story("p1.txt") == ["overdue", "accepted"]
