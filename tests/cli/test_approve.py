"""Who counts as an approver, and what they are shown."""

import asyncio
import hashlib

import pytest

from ferrybus.config.loading import read_home
from ferrybus.service.accounts import users
from ferrybus.service.storage.opening import open_storage
from tests.support.approvals import EXTRACT, approve_step, payment


def test_a_file_goes_once_two_people_have_approved_it(treasury):
    treasury.put(payment("99.00"), "small.xml")
    id = treasury.hold()
    assert list(treasury.sent()) == ["small.xml"]
    status = treasury.must("status").out
    assert "awaiting approval: pay: p.xml" in status
    assert "It needs 2 approvals." in status
    assert treasury.must("fetch", id, "-o", "seen.xml")
    assert (treasury.project / "seen.xml").read_bytes() == payment()
    shown = treasury.must("approve", id, "--user", "dana", "--reason", "checked").out
    assert "total: 250000.00" in shown
    assert hashlib.sha256(payment()).hexdigest() in shown
    assert "Approved by dana. It needs 1 more approval." in treasury.must("status").out
    assert "p.xml" not in treasury.sent()
    treasury.approve(id, "sam")
    assert treasury.sent()["p.xml"] == payment()
    assert treasury.project.names("in") == treasury.status() == []
    assert treasury.project.files(".ferrybus/content/spool") == {}
    trace = treasury.must("trace", id).out
    assert "dana approves it: checked" in trace
    assert "sam approves it" in treasury.must("receipt", id).out


def test_waiting_is_no_failure(treasury):
    treasury.put()
    assert "1 awaiting approval" in treasury.must("run", "pay").out


@pytest.mark.parametrize("name", ["dana", "DANA", " dana", "\uff44ana"])
@pytest.mark.slow_except("DANA")
def test_one_person_counts_once(treasury, name):
    treasury.approve(id := treasury.hold(), "dana")
    assert "dana has already approved it" in treasury.command("approve", id, "--user", name).err
    assert treasury.sent() == {}


def test_a_name_or_a_variable_proves_nothing(treasury, monkeypatch):
    treasury.approve(id := treasury.hold(), "dana")
    for variable in ("USER", "LOGNAME", "SUDO_USER"):
        monkeypatch.setenv(variable, "sam")
    token = treasury.must("token", "create", "sams", "--role", "operator", "--owner", "sam").out.strip()
    for user, typed in [("sam", ""), ("sam", "not his password"), ("sam", token), ("nobody", "")]:
        for verb in ("approve", "decline"):
            assert "is wrong" in treasury.command(verb, id, "--user", user, typed=typed).err
    assert treasury.sent() == {}
    assert "failed to log in as sam" in treasury.must("events").out


def test_only_those_with_the_right_can_answer(treasury):
    treasury.add_user("vic", role="viewer")
    treasury.add_user("rita", "--team", "shops")
    treasury.add_user("finn", "--team", "finance")
    id = treasury.hold()
    for user in ("vic", "rita"):
        for verb in ("approve", "decline"):
            assert "only an operator or admin who can see" in treasury.command(verb, id, "--user", user).err
    treasury.approve(id, "finn", "dana")
    assert list(treasury.sent()) == ["p.xml"]


def test_by_names_the_only_approvers(treasury):
    treasury.configure(approve_step(by=["Dana", "sam"]))
    treasury.add_user("root", role="admin")
    id = treasury.hold()
    for verb in ("approve", "decline"):
        assert "is not among" in treasury.command(verb, id, "--user", "root").err
    treasury.approve(id, "dana")
    assert "1 more approval from sam." in treasury.must("status").out
    treasury.approve(id, "sam")
    assert list(treasury.sent()) == ["p.xml"]


@pytest.mark.parametrize(
    "change",
    [["remove", "dana"], ["role", "dana", "--role", "viewer"], ["team", "dana", "--team", "shops"]],
    ids=lambda each: each[0],
)
@pytest.mark.slow_except("role")
def test_an_approval_lapses_with_the_right(treasury, change):
    treasury.approve(id := treasury.hold(), "dana")
    treasury.must("user", *change)
    assert "the approval of dana no longer counts" in treasury.must("approve", id, "--user", "sam").out
    assert treasury.sent() == {}
    treasury.approve(id, "kim")
    assert list(treasury.sent()) == ["p.xml"]


def test_a_user_who_is_added_again_does_not_count_twice(treasury):
    treasury.approve(id := treasury.hold(), "dana")
    treasury.must("user", "remove", "dana")
    treasury.add_user("dana")
    treasury.approve(id, "dana")
    assert treasury.sent() == {}


def test_a_sign_on_user_is_sent_to_the_console(treasury):
    async def admit():
        async with open_storage(read_home(treasury.project / "ferrybus.yaml"), create=False) as storage:
            await users.admit(storage.log, ("https://idp.example", "17"), "olga", "operator")

    asyncio.run(admit())
    refusal = treasury.command("approve", treasury.hold(), "--user", "olga", typed="").err
    assert "only in the console" in refusal


def test_the_hash_can_be_pinned(treasury):
    id, sha256 = treasury.hold(), hashlib.sha256(payment()).hexdigest()
    for wrong in ("0" * 12, "", sha256[:3]):
        assert treasury.command("approve", id, "--user", "dana", "--sha256", wrong).code
    treasury.must("approve", id, "--user", "dana", "--sha256", sha256[:12].upper())


def test_two_steps_are_both_met(treasury):
    treasury.configure(approve_step(approvers=1), approve_step(approvers=1, by="kim"))
    treasury.approve(id := treasury.hold(), "dana")
    assert treasury.sent() == {}
    treasury.approve(id, "kim")
    assert list(treasury.sent()) == ["p.xml"]


def test_a_declined_file_stays_and_never_goes(treasury):
    treasury.approve(id := treasury.hold(), "dana")
    treasury.must("decline", id, "--user", "sam", "--reason", "wrong IBAN")
    treasury.configure(EXTRACT)
    for _ in range(2):  # before and after a run has carried it out
        for attempt in (["approve", id, "--user", "kim"], ["release", id], ["resolve", id, "--resend"]):
            assert treasury.command(*attempt).code
        assert "It was declined" in treasury.must("status").out
        assert treasury.sent() == {}
    assert treasury.project.files("in") == {"p.xml": payment()}
    assert "sam declines it: wrong IBAN" in treasury.must("trace", id).out
    assert "declined" in treasury.must("report", "--since", "2000-01-01", "--csv").out


@pytest.mark.parametrize(
    ("steps", "more", "words"),
    [
        ([approve_step(by=["dana", "Dana"])], {}, "2 different people are needed, but 'by' names only 1"),
        ([approve_step(by=2)], {}, "by"),
        ([approve_step(by="dana, sam")], {}, "Write a list of users"),
        ([approve_step(approvers=0)], {}, "approvers"),
        ([approve_step(notify="dana")], {}, "is not a mail address"),
        ([approve_step(when={"value": {"kind": "x"}})], {}, "no earlier step extracts 'kind'"),
        ([approve_step()], {"source": {"batch": {"name": "b.zip"}}}, "after_step: 1"),
        (
            [EXTRACT],
            {"routes": {"a": {"steps": [approve_step()], "destination": {"type": "file", "path": "out"}}}},
            "not one route",
        ),
        ([{"type": "pgp_encrypt", "recipients": "bank.asc"}, approve_step()], {}, "Put 'approve' before it"),
    ],
)
def test_check_catches_what_could_never_be_approved(treasury, steps, more, words):
    treasury.project.write("bank.asc")
    treasury.configure(*steps, **more)
    assert words in treasury.project.mistake()


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (approve_step(), None),
        (approve_step(approvers=4), "need 4 approvals, but 3 users can give one"),
        (approve_step(by=["dana", "rita", "smaa"]), "'by' names rita, smaa, but no such operator"),
    ],
)
def test_check_warns_of_too_few_people(treasury, step, words):
    treasury.add_user("rita", "--team", "shops")
    treasury.configure(step)
    warning = treasury.must("check").err
    assert words in warning if words else not warning
