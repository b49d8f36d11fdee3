"""Sent files and their replies, through the commands."""

import itertools
import json
import shutil

import pytest

from ferrybus.bus.store import LogError
from ferrybus.endpoints import EndpointError
from tests.support import postgres_log
from tests.support import project as projects
from tests.support import replies as support
from tests.support.acts import failing, watching
from tests.support.replies import extract, folder, source
from tests.support.smtp import MailServer

project, bank = projects.project, support.bank  # the fixtures
WAITING = [("awaiting_reply", "pay")]


@pytest.mark.parametrize("log", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def test_each_file_is_accepted_refused_or_overdue(bank, log):
    if log == "postgresql":
        bank.config["log"] = postgres_log.empty_log()
    bank.send("A", "B", "C")
    assert (bank("status").code, bank.standing()) == (0, WAITING)
    assert "p1.txt: accepted" in bank.answer("id=A code=ACCP").out
    assert "code=RJCT, reason=AC04" in bank.answer("id=B code=RJCT reason=AC04").err
    bank.answer("id=C code=PDNG")
    bank.wait(hours=2, seconds=1)
    assert bank("status").code == 1
    assert bank.standing() == [("overdue", "p3.txt"), ("refused", "p2.txt")]
    assert [bank.story(f"p{n}.txt") for n in (1, 2, 3)] == [["accepted"], ["refused"], ["overdue"]]
    assert bank("settle", bank.id_of("p2.txt"), "--dismiss", "--reason", "corrected").code == 0
    assert "it came late" in bank.answer("id=C code=ACCP").out
    assert bank("status").out == "Nothing needs attention.\n"
    assert bank("verify").code == 0


@pytest.mark.slow_except("replies0-story0")
@pytest.mark.parametrize(
    ("replies", "story"),
    [
        ([("ACCP", 1), ("ACCP", 1), ("ACCP", 2), ("ACSC", 3), ("PDNG", 4)], ["accepted"]),
        ([("RJCT", 1), ("RJCT", 2)], ["refused"]),
        ([("ACCP", 1), ("RJCT", 2)], ["accepted", "refused"]),
        ([("RJCT", 1), ("ACCP", 2)], ["refused", "unclear"]),
        ([("RJCT", 1), ("ACCP", 2), ("ACSC", 3)], ["refused", "unclear"]),
        ([("RJCT", 1), ("BLCK", 2), ("ACSC", 3)], ["refused", "unclear", "unclear"]),
        ([("RJCT", 2), ("ACCP", 1)], ["refused"]),
        ([("ACCP", 2), ("RJCT", 1)], ["accepted", "unclear"]),
        ([("ACCP", 1), ("ACSC", 3), ("RJCT", 2)], ["accepted", "unclear"]),
        ([("RJCT", 1), ("ACCP", 1)], ["refused"]),
        ([("ACCP", 1), ("RJCT", 1)], ["accepted", "refused"]),
        ([("ACCP", 1), ("RJCT", 2), ("ACCP", 3)], ["accepted", "refused"]),
        ([("RJCT", 1), ("ACCP", 2), ("RJCT", 3)], ["refused", "unclear", "unclear"]),
        ([("ACWC", 1)], ["unclear"]),
        ([("accp", 1)], ["unclear"]),
        ([("", 1)], ["unclear"]),
        ([("ACCP", 1), ("BLCK", 2), ("ACSC", 3)], ["accepted", "unclear", "accepted"]),
    ],
)
def test_the_latest_reply_counts_and_in_doubt_the_worse(bank, replies, story):
    bank.send("A")
    for code, at in replies:
        bank.answer(f"id=A code={code}", at)
    assert bank.story("p1.txt") == story
    assert bank.standing() == ([] if story[-1] == "accepted" else [(story[-1], "p1.txt")])


@pytest.mark.parametrize(
    ("first", "second"), [("9", "10"), ("2027-01-01T09:00:00Z", "2027-01-01T05:00:00-05:00")]
)
def test_a_value_can_say_which_reply_is_the_later(bank, first, second):
    bank.reply["order_by"] = "made"
    bank.send("A")
    bank.answer(f"id=A code=RJCT made={second}")
    bank.answer(f"id=A code=ACCP made={first}")
    bank.answer("id=A code=ACSC")
    assert bank.story("p1.txt") == ["refused"]


def test_one_reply_answers_several_keys_each_with_its_own_status(bank):
    bank.fetch["steps"].insert(0, {"type": "split", "format": "lines", "records": 1})
    bank.send("A", "B", "C")
    bank.answer(
        "id=A code=ACCP\nid=B code=RJCT\nid=C code=ACCP\nid=C code=RJCT\nid=C code=RJCT reason=more\nid=Z code=ACCP"
    )
    assert [bank.story(f"p{n}.txt") for n in (1, 2, 3)] == [["accepted"], ["refused"], ["refused"]]
    assert ("unmatched", "r4.txt") in bank.standing()


def test_a_reply_answers_every_file_that_waits_with_its_key(bank):
    bank.send("A", "A")
    bank.answer("id=A code=RJCT")
    assert bank.standing() == [("refused", "p1.txt"), ("refused", "p2.txt")]
    bank.answer("id=A code=ACCP")
    assert bank.standing() == [("unclear", "p1.txt"), ("unclear", "p2.txt")]


def test_a_key_that_is_used_again_stands_for_the_new_file(bank):
    bank.send("A")
    bank.answer("id=A code=ACCP", at=1)
    bank.send("A")
    bank.answer("id=A code=ACCP", at=1)  # the same file once more
    assert bank.standing() == WAITING
    bank.answer("id=A code=RJCT reason=duplicate")
    bank.answer("id=A code=RJCT reason=again")
    assert (bank.story("p1.txt"), bank.story("p3.txt")) == (["accepted"], ["refused", "refused"])


@pytest.mark.parametrize(
    ("order_by", "stale", "at"),
    [("made", "code=ACCP made=1", 30), ("made", "code=RJCT made=2", 30), (None, "code=ACCP made=1", 10)],
)
def test_an_old_reply_to_a_refused_file_does_not_answer_its_correction(bank, order_by, stale, at):
    if order_by:
        bank.reply["order_by"] = order_by
    bank.send("A")
    bank.answer("id=A code=RJCT made=2", at=20)
    bank.send("A")
    bank.answer(f"id=A {stale}", at=at)
    assert (bank.story("p1.txt"), bank.story("p3.txt")) == (["refused"], [])
    bank.answer("id=A code=ACCP made=3", at=40)
    assert (bank.story("p1.txt"), bank.story("p3.txt")) == (["refused"], ["accepted"])


def test_a_reply_that_came_before_the_file_was_sent_is_not_its_answer(bank):
    bank.answer("id=A code=ACCP")
    bank.answer("code=RJCT reason=unreadable")
    bank.send("A")
    assert bank.standing() == [*WAITING, ("unmatched", "r1.txt"), ("unmatched", "r2.txt")]
    assert "it has no value for 'id'; it says code=RJCT, reason=unreadable" in bank("status").out
    assert len(bank("settle", "--all", "status", "--dismiss", "--json").json) == 2
    assert bank.standing() == WAITING


def test_when_leaves_out_the_files_that_are_no_replies(bank):
    bank.reply["when"] = {"regex": "code="}
    bank.answer("a statement")
    assert bank.standing() == []


def test_a_file_without_its_key_is_not_sent(bank):
    bank.project.write("out/p.txt", "no key")
    outcome = bank("run", "pay")
    assert (outcome.code, bank.project.names("bank/in")) == (1, [])
    assert "it has no value for 'id', by which its reply is matched" in outcome.err
    bank.pay["steps"][0]["values"]["id"] = {"name": "(.+)"}
    bank.send()
    assert bank.standing() == WAITING


def test_a_reply_that_comes_before_the_delivery_is_recorded_counts_afterwards(bank):
    bank.send("A")
    bank.answer("id=A code=ACCP")
    bank.project.write("out/again.txt", "id=A")
    with watching(failing("before commit file.delivered", LogError("the disk is gone"))):
        assert bank("run", "pay").code
    bank.answer("id=A code=RJCT")
    assert (bank.story("p1.txt"), bank.story("again.txt")) == (["accepted"], [])
    bank.send()
    assert (bank.story("p1.txt"), bank.story("again.txt")) == (["accepted"], ["refused"])


def test_a_reply_goes_to_the_earlier_file_if_the_later_one_never_went(bank):
    bank.pay["retries"] = 0
    bank.send("A")
    bank.answer("id=A code=ACCP")
    bank.project.write("out/again.txt", "id=A")
    with watching(failing("after commit file.staged", LogError("the disk is gone"))):
        assert bank("run", "pay").code
    bank.answer("id=A code=RJCT")
    with watching(failing("before rename again.txt", EndpointError("refused"), always=True)):
        assert bank("run", "pay").code
    assert bank("resolve", bank.id_of("again.txt"), "--discard").code == 0
    assert ("refused", "p1.txt") in bank.standing()


@pytest.mark.slow
@pytest.mark.parametrize("when", ["before", "after"])
def test_each_reply_counts_once_whichever_commit_is_the_last(bank, when):
    for nth in itertools.count(1):
        commits = itertools.count(1)

        def cut(moment, nth=nth, commits=commits):
            if moment.matches(f"{when} commit") and next(commits) >= nth:
                raise LogError("the disk is gone")

        bank.project.write(f"out/k{nth}.txt", f"id=K{nth}")
        bank.send()
        bank.offer(f"id=K{nth} code=RJCT")
        with watching(cut):
            is_whole = bank("run", "status").code == 0
        assert bank("run", "status").code == 0
        assert bank.story(f"k{nth}.txt") == ["refused"]
        if is_whole:
            break
    assert [state for state, _ in bank.standing()] == ["refused"] * nth
    assert nth > 5


def test_a_refusal_is_known_while_its_reply_cannot_be_delivered_and_is_told_once(bank):
    bank.fetch["retries"] = 0
    bank.send("A")
    bank.offer("id=A code=RJCT")
    with watching(failing("before write", EndpointError("the ERP is down"), always=True)):
        assert bank("run", "status").code == 1
    assert bank("settle", bank.id_of("p1.txt"), "--dismiss").code == 0
    assert bank("run", "status").code == 0
    assert bank.story("p1.txt") == ["refused", "settled"]


def test_overdue_is_mailed_although_the_fetching_transfer_is_broken(bank, tmp_path):
    server = MailServer(tmp_path)
    server.start()
    try:
        bank.config |= {"smtp": server.settings, "monitors": {"ops": {"to": "ops@example.com"}}}
        bank.send("A", "B")
        bank.answer("id=B code=RJCT reason=AC04")
        assert "pay needs a decision: 1 file refused" in server.mails[-1].message["Subject"]
        assert "reason=AC04" in server.mails[-1].text
        shutil.rmtree(bank.project / "bank/out")
        bank.wait(hours=3)
        assert "p1.txt: overdue" in bank("monitor").out
        assert "1 file with an overdue reply" in server.mails[-1].text
    finally:
        server.stop()


def test_a_refusal_that_an_acceptance_has_overtaken_is_mailed(bank, tmp_path):
    server = MailServer(tmp_path)
    server.start()
    try:
        bank.config |= {"smtp": server.settings, "monitors": {"ops": {"to": "ops@example.com"}}}
        bank.send("A")
        bank.answer("id=A code=ACSC", at=20)
        bank.answer("id=A code=RJCT reason=AC04", at=10)
        (mail,) = server.mails
        assert "reason=AC04" in mail.text
    finally:
        server.stop()


def test_a_persons_word_does_not_hide_a_reply(bank):
    bank.send("A", "B")
    bank.wait(hours=3)
    assert bank("settle", bank.id_of("p1.txt"), "--accepted").code == 0
    bank.answer("id=A code=RJCT")
    bank.answer("id=B code=RJCT")
    assert bank.story("p1.txt") == ["overdue", "settled", "refused"]
    outcome = bank("settle", bank.id_of("p2.txt"), "--accepted")
    assert (outcome.code, "it takes only --dismiss" in outcome.err) == (2, True)


def test_the_acceptance_of_a_file_that_was_given_up_is_an_error(bank):
    bank.send("A")
    bank.wait(hours=3)
    assert bank("settle", bank.id_of("p1.txt"), "--refused").code == 0
    assert "someone had settled the file as refused" in bank.answer("id=A code=ACCP").err


def test_a_further_refusal_is_told_after_the_first_was_settled(bank):
    bank.send("A")
    bank.answer("id=A code=RJCT reason=first")
    assert bank("settle", bank.id_of("p1.txt"), "--dismiss").code == 0
    bank.answer("id=A code=RJCT reason=second")
    (concern,) = bank.concerns()
    assert "reason=second" in concern["detail"]
    assert "error: p1.txt: unclear" in bank.answer("id=A code=ACCP").err


def test_a_replay_waits_for_a_reply_of_its_own(bank):
    bank.pay["retain"] = True
    bank.send("A")
    first = bank.id_of("p1.txt")
    bank.answer("id=A code=RJCT")
    assert bank("replay", first, "--reason", "funds are there now").code == 0
    assert bank.standing() == [*WAITING, ("refused", "p1.txt")]
    bank.answer("id=A code=ACCP")
    assert (bank.story(first), bank.standing()) == (["refused"], [("refused", "p1.txt")])


def test_each_part_of_a_split_file_waits_with_its_own_key(bank):
    bank.pay["steps"].insert(0, {"type": "split", "format": "lines", "records": 1})
    bank.send("A\nid=B\nid=C")
    bank.answer("id=B code=ACCP")
    bank.wait(hours=3)
    assert sorted(each["detail"][-6:] for each in bank.concerns()) == ["(id=A)", "(id=C)"]
    assert bank("settle", f"{bank.id_of('p1.txt')}/1", "--accepted").code == 0
    assert [each["detail"][-6:] for each in bank.concerns()] == ["(id=C)"]


def test_only_the_route_with_reply_waits_also_under_a_new_name(bank):
    routes = {
        "bank": {
            "when": {"value": {"id": "A"}},
            "destination": bank.pay.pop("destination"),
            "reply": bank.reply,
        },
        "copy": {"destination": folder("copies")},
    }
    bank.pay["routes"] = routes
    assert "each route has its own 'reply'" in bank("check").err
    del bank.pay["reply"]
    bank.send("A", "B")
    routes["nordea"] = routes.pop("bank")
    bank.answer("id=A code=ACCP")
    bank.wait(hours=3)
    assert (bank.story("p1.txt"), bank.standing()) == (["accepted"], [])


def test_each_member_of_a_group_answers_for_itself(bank):
    shops = ["north", "south", "west"]
    bank.config |= {"connections": {each: folder(each) for each in shops}, "groups": {"shops": shops}}
    bank.pay["destination"] = {"connection": "shops", "path": "in"}
    assert "does not collect from north, south, west" in bank("check").err
    bank.fetch["source"] = {"connection": "shops", "path": "out", "after": "delete", "quiet_for": 0}
    for each in shops:
        (bank.project / each / "out").mkdir(parents=True)
    bank.send("A")
    bank.offer("id=A code=ACCP", to="south/out")
    assert bank("run", "status").code == 0
    bank.wait(hours=3)
    assert sorted(each["detail"].rpartition(" ")[2] for each in bank.concerns()) == ["north)", "west)"]
    assert "open for several receivers" in bank("settle", bank.id_of("p1.txt"), "--accepted").err


def test_two_transfers_share_the_one_that_fetches_their_replies(bank):
    other = {"source": source("salaries"), "destination": folder("bank/salaries")}
    bank.config["transfers"]["salaries"] = bank.pay | other
    bank.project.write("salaries/s.txt", "id=S")
    bank.send("A")
    bank.send(transfer="salaries")
    bank.answer("id=S code=RJCT")
    assert bank.standing() == [*WAITING, ("refused", "s.txt")]


@pytest.mark.parametrize("with_id", [False, True])
def test_both_transfers_can_be_renamed_while_a_file_waits(bank, with_id):
    bank.send("A")
    bank.reply["from"] = "acks"
    bank.config["transfers"] = {
        "sepa": bank.pay | ({"id": "pay"} if with_id else {}),
        "acks": bank.fetch | ({"id": "status"} if with_id else {}),
    }
    bank.answer("id=A code=RJCT", transfer="acks")
    assert bank.standing() == [("refused", "p1.txt")]
    assert bank("settle", bank.id_of("p1.txt"), "--dismiss").code == 0


def test_a_change_counts_after_the_log_was_cleaned_until_the_file_is_forgotten(bank):
    bank.wait(days=-100)  # the cleaner has a process of its own, with the true time
    for key in "BA":
        bank.send(key)
        bank.answer(f"id={key} code=ACCP")
        bank.wait(days=50)
    assert bank("run", "housekeeping:log").code == 0
    assert bank("trace", "p3.txt").code == 1
    bank.answer("id=A code=RJCT")
    bank.answer("id=B code=RJCT")
    assert bank.story("p3.txt") == bank.story("id=A") == ["refused"]
    assert bank.standing() == [("refused", "p3.txt"), ("unmatched", "r6.txt")]
    assert bank("verify").code == 0


def test_the_report_lists_the_answers_under_the_partner(bank):
    bank.config["connections"] = {"nordea": folder("bank")}
    bank.pay["destination"] = {"connection": "nordea", "path": "in"}
    bank.send("A", "B")
    bank.answer("id=A code=ACCP")
    bank.answer("id=B code=RJCT reason=AC04")
    rows = bank("report", "--since", "2020-01-01", "--partner", "nordea", "--csv").out.splitlines()
    assert [row.split(",")[2] for row in rows[1:]] == ["delivered", "delivered", "accepted", "refused"]
    assert "AC04" in rows[-1]


def test_a_transfer_without_reply_records_nothing_of_replies(bank):
    del bank.pay["reply"]
    bank.send("A")
    bank.answer("id=A code=RJCT")
    assert "reply" not in json.dumps([each["type"] for each in bank("events", "--json").json])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"from": "statsu"}, "from: there is no transfer 'statsu'. Did you mean 'status'?"),
        ({"from": "pay"}, "from: a file cannot be its own reply."),
        ({"key": "code"}, "key: no earlier step extracts 'code'."),
        ({"key": "own"}, "key: no step of 'status' extracts 'own'."),
        ({"order_by": "mode"}, "order_by: no step of 'status' extracts 'mode'."),
        ({"refused_if": {"value": {"cdoe": "RJCT"}}}, "no step of 'status' extracts 'cdoe'."),
        ({"accepted_if": None}, "'accepted_if' is missing, and a status that you have not thought of"),
    ],
)
def test_check_finds_a_reply_that_could_never_come(bank, change, message):
    bank.pay["steps"] = [extract("id", "own")]
    bank.pay["reply"] = {key: value for key, value in (bank.reply | change).items() if value}
    bank.save()
    assert message in bank.project.mistake()
