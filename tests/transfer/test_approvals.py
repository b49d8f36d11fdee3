"""No other action gets round approval."""

import gzip
import io
import os
import zipfile

import pytest

from ferrybus.endpoints import Unreachable
from tests.support.acts import failing, watching
from tests.support.approvals import EXTRACT, approve_step, payment

NUMBERED = {"destination": {"type": "file", "path": "out", "if_exists": "number"}}


def zipped(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(f"{name}.xml", content)
    return buffer.getvalue()


def test_no_decision_sends_it(treasury):
    id = treasury.hold()
    for attempt in (
        ["release", id],
        ["release", "--all", "pay"],
        ["resolve", id, "--resend"],
        ["resolve", id, "--resend", "--route", "a"],
        ["replay", id, "--reason", "now"],
    ):
        assert treasury.command(*attempt).code == 2
    treasury.must("run", "pay", "--even-if-paused")
    assert "it lacks 2 approvals" in treasury.command("run", "pay", "--dry-run").out
    assert treasury.sent() == {}


@pytest.mark.parametrize("attempt", [["drop"], ["resolve", "--delivered"]], ids=lambda each: each[0])
@pytest.mark.slow
def test_it_can_be_dropped_and_then_cannot_be_replayed(treasury, attempt):
    treasury.configure(approve_step(), retain="1d", source={"after": {"move_to": "../done"}})
    treasury.must(*attempt, id := treasury.hold())
    assert treasury.sent() == {}
    assert treasury.command("replay", id, "--reason", "now").code == 2
    assert treasury.sent() == {}


@pytest.mark.slow
def test_setting_it_aside_and_sending_it_after_all_asks_again(treasury):
    treasury.approve(id := treasury.hold(), "dana")
    treasury.must("resolve", id, "--discard")
    treasury.run()
    treasury.must("resolve", id, "--resend")
    assert treasury.sent() == {}
    assert "It needs 2 approvals." in treasury.status()[0]["advice"]


def test_a_copy_that_a_step_retained_cannot_be_sent(treasury):
    treasury.configure({"type": "bulk_log"}, approve_step(), retain="1d")
    assert "has not been delivered" in treasury.command("replay", treasury.hold(), "--reason", "now").err
    assert treasury.sent() == {}


@pytest.mark.parametrize("steps_now", [[], [EXTRACT]], ids=["with the step", "without it"])
@pytest.mark.slow_except("with the step")
def test_a_replay_needs_approvals_of_its_own(treasury, steps_now):
    treasury.configure(retain="1d", **NUMBERED)
    treasury.approve(id := treasury.hold())
    treasury.run()
    treasury.configure(*steps_now, retain="1d", **NUMBERED)
    treasury.must("replay", id, "--reason", "lost")
    assert len(treasury.sent()) == 1
    (replay,) = treasury.status()
    assert treasury.command("release", replay["id"]).code == 2
    treasury.approve(replay["id"])
    assert list(treasury.sent().values()) == [payment()] * 2


@pytest.mark.slow
def test_so_does_the_replay_of_a_file_that_went_before_the_step_was_added(treasury):
    treasury.configure(EXTRACT, retain="1d", **NUMBERED)
    treasury.put()
    treasury.run()
    treasury.configure(retain="1d", **NUMBERED)
    treasury.must("replay", "p.xml", "--reason", "lost")
    treasury.must("decline", treasury.status()[0]["id"], "--user", "sam")
    assert len(treasury.sent()) == 1


@pytest.mark.slow_except("False")
@pytest.mark.parametrize("keeps_time", [False, True])
def test_a_changed_source_is_not_approved(treasury, keeps_time):
    id = treasury.hold()
    before = os.stat(treasury.project / "in/p.xml")
    treasury.approve(id)
    path = treasury.put(payment("950000.00"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns + (0 if keeps_time else 10**9)))
    assert treasury.sent() == {}
    (waiting,) = treasury.status()
    assert "total: 950000.00" in treasury.must("approve", waiting["id"], "--user", "dana").out
    assert treasury.sent() == {}
    treasury.approve(waiting["id"], "sam")
    assert treasury.sent() == {"p.xml": payment("950000.00")}


@pytest.mark.slow
def test_an_edited_earlier_step_makes_other_bytes(treasury):
    treasury.approve(treasury.hold())
    treasury.configure({"type": "encoding", "from": "utf-8", "to": "utf-16"}, approve_step())
    assert treasury.sent() == {}
    assert "not the bytes that were approved" in treasury.status()[0]["detail"]


def test_the_same_bytes_a_second_time_ask_again(treasury):
    treasury.configure(**NUMBERED)
    treasury.approve(treasury.hold())
    treasury.put(name="twin.xml")
    assert list(treasury.sent()) == ["p.xml"]
    treasury.put()
    assert list(treasury.sent()) == ["p.xml"]
    assert [each["state"] for each in treasury.status()] == ["awaiting_approval"] * 2


@pytest.mark.parametrize(
    "step",
    [EXTRACT, approve_step(approvers=1), approve_step(when={"xpath": "//CtrlSum > 9000000"})],
    ids=["removed", "fewer approvers", "higher limit"],
)
@pytest.mark.slow_except("removed")
def test_editing_the_step_frees_no_waiting_file(treasury, step):
    treasury.approve(id := treasury.hold(), "dana")
    treasury.configure(step)
    os.chmod(treasury.project / "in/p.xml", 0o600)
    assert treasury.sent() == {}
    treasury.approve(id, "sam")
    assert list(treasury.sent()) == ["p.xml"]


@pytest.mark.parametrize("step", [approve_step(approvers=3), approve_step(by=["dana", "kim"])])
@pytest.mark.slow
def test_a_stricter_step_counts_too(treasury, step):
    id = treasury.hold()
    treasury.configure(step)
    treasury.approve(id)
    assert treasury.sent() == {}
    treasury.approve(id, "kim")
    assert list(treasury.sent()) == ["p.xml"]


@pytest.mark.slow
def test_a_lowered_limit_catches_a_file_whose_outputs_are_stored(treasury):
    blocker = treasury.project.write("out")
    treasury.configure(approve_step(), retain="1d", retries=0)
    treasury.put(payment("500"))
    assert treasury.run()["failed"]
    blocker.unlink()
    treasury.configure(approve_step(when={"xpath": "//CtrlSum > 100"}), retain="1d")
    assert treasury.sent() == {}
    assert treasury.status()[0]["state"] == "awaiting_approval"


@pytest.mark.slow
def test_a_file_that_leaves_and_comes_back_still_waits_and_can_be_seen(treasury):
    id, path = treasury.hold(), treasury.project / "in/p.xml"
    path.rename(away := treasury.project / "away")
    treasury.run()
    assert "no longer in its source" in treasury.command("approve", id, "--user", "dana").err
    away.rename(path)
    assert treasury.sent() == {}
    treasury.must("fetch", id, "-o", "seen.xml")


def test_the_cut_off_applies_afterwards(treasury, set_time):
    treasury.configure(not_after="15:30", timezone="UTC")
    set_time("2027-06-01 15:00Z")
    id = treasury.hold()
    set_time("2027-06-01 16:00Z")
    treasury.approve(id)
    assert "it is late" in treasury.run()["held"][0]["reason"]
    treasury.must("release", id)
    assert list(treasury.sent()) == ["p.xml"]


def test_so_does_the_duplicate_check(treasury):
    treasury.configure(duplicates="7d")
    for id in [treasury.hold(), treasury.hold(name="twin.xml")]:
        treasury.approve(id)
    assert len(treasury.sent()) == 1
    assert "the same content" in treasury.status()[0]["detail"]


@pytest.mark.slow
def test_a_release_waives_only_its_own_reason(treasury):
    treasury.configure(duplicates="7d")
    treasury.approve(treasury.hold())
    treasury.run()
    treasury.put(name="twin.xml")
    treasury.must("release", treasury.run()["held"][0]["id"])
    assert list(treasury.sent()) == ["p.xml"]


def test_no_route_gets_it_before(treasury):
    routes = {name: {"destination": {"type": "file", "path": f"out/{name}"}} for name in ("bank", "copy")}
    treasury.configure(routes=routes)
    id = treasury.hold()
    assert treasury.command("resolve", id, "--route", "copy", "--discard").code == 2
    assert treasury.sent() == {}
    treasury.approve(id)
    assert sorted(treasury.sent()) == ["bank/p.xml", "copy/p.xml"]


@pytest.mark.slow
def test_a_batch_goes_without_it(treasury):
    def members():
        archives = (zipfile.ZipFile(io.BytesIO(each)) for each in treasury.sent().values())
        return sorted(each.namelist() for each in archives)

    treasury.configure(source={"batch": {"name": "b%Sequence%.zip", "after_step": 2}})
    treasury.put(payment("5"), "small.xml")
    id = treasury.hold()
    assert members() == [["small.xml"]]
    treasury.approve(id)
    assert members() == [["p.xml"], ["small.xml"]]


@pytest.mark.parametrize("verb", ["approve", "decline"])
@pytest.mark.slow
def test_a_set_waits_as_a_whole(treasury, verb):
    step = approve_step(approvers=1, when={"match": "*.xml", "xpath": "//CtrlSum > 100000"})
    treasury.configure(step, source={"set": {"manifest": "*.lst"}})
    treasury.put(payment("5"), "small.xml")
    treasury.put(b"small.xml\np.xml\n", "day.lst")
    id = treasury.hold()
    assert treasury.sent() == {}
    treasury.must(verb, id, "--user", "dana")
    treasury.run()
    assert len(treasury.sent()) == (3 if verb == "approve" else 0)
    assert len(treasury.project.names("in")) == (0 if verb == "approve" else 3)


@pytest.mark.slow
def test_no_part_goes_before_all_are_approved(treasury):
    treasury.configure({"type": "unzip"}, EXTRACT, approve_step())
    id = treasury.hold(zipped(a=payment("5"), b=payment(), c=payment("300000")), "all.zip")
    assert treasury.sent() == {}
    assert "choose one of its parts" in treasury.command("fetch", id, "-o", "seen").err
    shown = treasury.must("approve", id, "--user", "dana").out
    assert ["a.xml" in shown, "b.xml" in shown, "c.xml" in shown] == [False, True, True]
    treasury.approve(id, "sam")
    assert sorted(treasury.sent()) == ["a.xml", "b.xml", "c.xml"]


@pytest.mark.parametrize(
    "before",
    [
        [{"type": "split", "format": "csv", "records": 1}],
        [{"type": "convert", "from": "csv", "to": "xlsx"}],
        [{"type": "zip"}],
        [{"type": "gzip"}],
    ],
    ids=lambda steps: steps[0]["type"],
)
@pytest.mark.slow
def test_steps_before_it_make_the_same_bytes_later(treasury, set_time, before):
    treasury.configure(*before, {"type": "approve"})
    set_time("2027-06-01 15:00Z")
    id = treasury.hold(b"to,amount\na,1\nb,2\n", "p.csv")
    assert treasury.sent() == {}
    set_time("2027-06-03 09:00Z")
    treasury.approve(id, "dana")
    assert treasury.sent()


@pytest.mark.parametrize("content", [gzip.compress(payment()), payment("250.000,00"), b"<Document/>", b""])
@pytest.mark.slow
def test_what_the_condition_cannot_judge_waits(treasury, content):
    treasury.configure(approve_step())
    treasury.hold(content)
    assert "cannot be tested" in treasury.status()[0]["detail"]


@pytest.mark.parametrize("content", [payment()[:-3], payment("5") + b" " * 1000], ids=["broken", "too large"])
def test_what_the_condition_cannot_read_fails(treasury, content):
    treasury.configure(approve_step(when={"xpath": "//CtrlSum > 100000", "max_size": 1000}))
    treasury.put(content)
    assert treasury.sent() == {}
    assert treasury.status()[0]["state"] == "failed"


@pytest.mark.parametrize("approved_by", [["dana"], ["dana", "sam"]], ids=["one", "both"])
@pytest.mark.slow
def test_a_restore_voids_approvals(treasury, approved_by):
    project = treasury.project
    treasury.approve(id := treasury.hold(), *approved_by)
    treasury.must("backup")
    (backup,) = (project / ".ferrybus/backups").glob("*.tar*")
    treasury.must("restore", backup, "--to", "restored")
    (project / ".ferrybus").rename(project / "lost")
    (project / "restored/.ferrybus").rename(project / ".ferrybus")
    treasury.must("resume", "--all")
    assert "unconfirmed" in treasury.command("approve", id, "--user", "kim").err
    treasury.must("user", "confirm", "--all")
    assert "once it is approved" in treasury.must("release", id).out
    treasury.approve(id, "kim")
    assert treasury.sent() == {}
    treasury.must("fetch", id, "-o", "seen.xml")
    treasury.approve(id, "sam")
    assert list(treasury.sent()) == ["p.xml"]


@pytest.mark.slow
def test_a_resend_after_doubt_sends_only_the_approved_bytes(treasury):
    treasury.approve(id := treasury.hold())
    with watching(failing("before rename .tmp>", Unreachable("lost"), always=True)):
        treasury.configure(retries=0, destination={"type": "file", "path": "out", "witness": False})
        treasury.run()
    for hidden in (treasury.project / "out").iterdir():
        hidden.unlink()
    assert treasury.run()["in_doubt"]
    treasury.put(payment("950000.00"))
    treasury.must("resolve", id, "--resend")
    assert treasury.sent() == {"p.xml": payment()}
    assert [each["state"] for each in treasury.status()] == ["awaiting_approval"]
