"""A mail folder as the source, on Dovecot."""

import json
import re
import subprocess
from datetime import timedelta

import pytest
from imapclient import IMAPClient

from ferrybus.endpoints.imap import session
from ferrybus.foundation import clock
from ferrybus.transfer.continuous.watching import _Watch
from ferrybus.transfer.source import queue
from tests.support.acts import once
from tests.support.dovecot import dovecot, mail
from tests.support.servers import wait_until
from tests.support.token_issuer import TokenIssuer
from tests.support.world import Folder
from tests.transfer.continuous.test_continuous import watched

A, B = ("a.pdf", b"first"), ("b.pdf", b"second")


def cut_off():
    return bytes(mail(A))[:-20]


@pytest.fixture(scope="module")
def server():
    with dovecot() as server:
        yield server


@pytest.fixture
def world(new_world, server):
    return new_world((server.new_mailbox, Folder))


def deliver_only_a(world):
    """The name of the other file is taken, until the receiver is let at it."""
    world.source.add(mail(A, B))
    world.destination.put("b.pdf", b"older")
    world.run()
    assert (world.destination.take("a.pdf"), world.source.count()) == (A[1], 1)
    assert [each.name for each in world.concerns() if each.is_fault] == ["b.pdf"]
    world.destination.take("b.pdf")


@pytest.mark.parametrize("parallel", [1, 8])
def test_only_chosen_mail_is_touched_and_nothing_stays_open(world, parallel):
    world.source.add(
        mail(A, B, ("terms.txt", b"x")),
        mail(("c.pdf", b"x"), sender="x@other.example"),
        mail(("d.pdf", b"x"), subject="Lunch"),
    )
    world.configure(
        source={"from": "*@acme.example", "subject": "invoice*", "match": "*.PDF"}, parallel=parallel
    )
    world.run()
    assert world.destination.files() == dict([A, B])
    assert (world.source.count(kind="UNSEEN"), world.source.count("Done")) == (2, 1)
    assert "(the mail 'Invoices' from billing@acme.example)" in world.events("file.found")[0].message
    assert len(world.events("file.disposed")) == 2
    world.assert_tidy()


def test_one_name_in_many_mails_replaces_nothing(world):
    world.source.add(*(mail(("a.pdf", b"%d" % number)) for number in range(5)))
    world.run()
    assert (len(world.destination.files()), world.source.count(), len(world.concerns())) == (1, 4, 4)
    world.configure(destination={"if_exists": "number"}).run()
    assert sorted(world.destination.files().values()) == [b"%d" % number for number in range(5)]


def move_away_and_back(world):
    world.source.move_all("INBOX", "Later")
    world.run()
    world.source.move_all("Later", "INBOX")


def renumber(world):
    """As after a restore: other UIDs, under another UIDVALIDITY."""
    root = world.source.server.folder / world.source.user / "mail"
    for each in [*root.glob("dovecot-uidlist"), *root.glob("dovecot*.index*")]:
        each.unlink()


@pytest.mark.parametrize("meanwhile", [lambda world: None, move_away_and_back, renumber])
def test_a_mail_stays_until_its_last_file_is_delivered_and_none_goes_twice(world, meanwhile):
    deliver_only_a(world)
    meanwhile(world)
    world.run()
    assert (world.destination.files(), world.source.count(), world.source.count("Done")) == (dict([B]), 0, 1)
    world.assert_tidy()


def test_a_mail_that_has_waited_for_weeks_is_still_known_after_a_moment_away(world, monkeypatch):
    deliver_only_a(world)
    world.destination.put("b.pdf", b"older")
    later = clock.now() + timedelta(days=20)
    monkeypatch.setattr(clock, "now", lambda: later)
    world.run()
    move_away_and_back(world)
    world.run()
    assert world.destination.visible() == ["b.pdf"]


def test_a_uid_that_has_come_to_mean_another_mail_is_not_deleted(world):
    def replace_folder():
        with world.source.opened("Other") as client:
            client.rename_folder("Bills", "Old")
            client.create_folder("Bills")
            client.append("Bills", bytes(mail(B, sender="x@other.example")))

    world.source.add(mail(A))
    world.source.move_all("INBOX", "Bills")
    world.configure(source={"folder": "Bills", "from": "*@acme.example", "after": "delete"})
    world.run(once("before settle", replace_folder))
    assert (world.destination.files(), world.source.count("Bills")) == (dict([A]), 1)


def test_a_mail_that_a_person_moves_during_its_delivery_is_known_when_it_is_back(world):
    world.source.add(mail(A))
    world.run(once("before settle", lambda: world.source.move_all("INBOX", "Later")))
    assert world.destination.take("a.pdf") == A[1]
    world.source.move_all("Later", "INBOX")
    world.run()
    assert (world.destination.files(), world.source.count("Done")) == ({}, 1)


def test_a_reply_is_left_alone_and_a_damaged_mail_is_named_until_both_are_rejected(world):
    damaged = bytes(mail(A, B, ("c.pdf", b"second"))).replace(b"c2Vjb25k", b"c2Vjb25")
    world.source.add(mail(subject="Thanks"), damaged)
    world.configure(source={"after": "delete"}).run()
    told = {each.name: each.detail for each in world.concerns() if each.is_fault}
    assert (sorted(told), world.source.count()) == (["b.pdf", "c.pdf"], 2)
    assert world.destination.take("a.pdf") == A[1]
    world.configure(source={"after": "delete", "reject_to": "Böse"}).run()
    assert (world.source.count(), world.source.count("Böse"), world.destination.files()) == (0, 2, {})
    world.assert_tidy()


@pytest.mark.parametrize("beyond", [-1, 0, 1])
def test_a_large_mail_is_fetched_in_pieces(world, monkeypatch, beyond):
    file = ("a.pdf", bytes(range(256)) * 20)
    raw = bytes(mail(file))
    monkeypatch.setattr(session, "PIECE", len(raw) + beyond)
    world.source.add(raw)
    world.run()
    assert world.destination.files() == dict([file])


def test_a_mail_that_the_server_refuses_to_hand_out_is_named_and_the_others_go(world, monkeypatch):
    def fetch(client, uids, items):
        if 1 in uids and items[0].startswith("BODY.PEEK[]"):
            raise IMAPClient.Error("The requested message could not be converted")
        return real(client, uids, items)

    real = IMAPClient.fetch
    monkeypatch.setattr(IMAPClient, "fetch", fetch)
    world.source.add(mail(A), mail(B))
    world.run()
    assert (world.destination.files(), world.source.count()) == (dict([B]), 1), world.account()
    assert "does not hand it out" in world.concerns()[0].detail


def test_a_discarded_mail_is_not_deleted(world):
    world.source.add(cut_off())
    world.configure(source={"after": "delete"}).run()
    world.resolve("discard")
    assert not world.run().failed
    assert (world.source.count(), [each for each in world.concerns() if each.is_fault]) == (1, [])


def test_failing_mail_does_not_keep_later_mail_waiting(world, monkeypatch):
    monkeypatch.setattr(queue, "_MOST_HELD", 2)
    world.source.add(cut_off(), cut_off(), cut_off(), mail(A))
    world.configure(parallel=1).run()
    assert (world.destination.files(), len(world.concerns())) == (dict([A]), 3)


@pytest.mark.slow
@pytest.mark.parametrize(("capabilities", "left"), [("IMAP4rev1 UIDPLUS", 1), ("IMAP4rev1", 2)])
def test_an_old_server_keeps_what_other_people_have_marked_as_deleted(new_world, capabilities, left):
    with dovecot(capabilities) as server:
        world = new_world((server.new_mailbox, Folder))
        world.source.add(mail(B), flags=[r"\Deleted"])
        world.source.add(mail(A))
        world.run()
        world.run()
        assert (world.source.count(kind="DELETED"), world.source.count(), world.source.count("Done")) == (
            left,
            0,
            1,
        )
        assert (world.destination.files(), world.concerns()) == (dict([A]), [])


@pytest.mark.slow
def test_a_limit_on_connections_is_not_taken_for_a_wrong_password(new_world):
    with dovecot(most_connections=1) as server:
        world = new_world((server.new_mailbox, Folder)).configure(retries=0)
        with world.source.opened():
            world.run()
        assert "limit an account's connections" in world.concerns()[0].detail


def configure(project, settings, **more):
    transfer = {
        "source": {"connection": "box", "after": "delete"},
        "destination": {"type": "file", "path": "out"},
    }
    settings = {key: value for key, value in settings.items() if value and key != "after"}
    project.write(
        "ferrybus.yaml", json.dumps({"connections": {"box": settings}, "transfers": {"t": transfer | more}})
    )


def test_mail_that_was_there_at_a_restore_is_held(project, server, tmp_path):
    def ferrybus(*words):
        return project.ferrybus(*words, "-c", str(restored / "ferrybus.yaml"))

    mailbox, restored = server.new_mailbox(), tmp_path / "restored"
    configure(project, mailbox.settings)
    assert (project.ferrybus("run", "t").code, project.ferrybus("backup").code) == (0, 0)
    mailbox.add(mail(A, B))
    project.write("out/b.pdf", "older")
    assert (project.ferrybus("run", "t").code, project.names("out")) == (1, ["a.pdf", "b.pdf"])

    (backup,) = (project / ".ferrybus/backups").glob("*.tar.gz")
    assert project.ferrybus("restore", str(backup), "--to", str(restored)).code == 0
    assert ferrybus("resume", "t").code == 0
    for _ in range(2):
        assert (ferrybus("run", "t").code, list(restored.glob("out/*"))) == (1, [])
    held = dict(re.findall(r"held: t: (\S+) +\(id (\w+)", ferrybus("status").out))
    assert (ferrybus("drop", held["a.pdf"]).code, ferrybus("release", held["b.pdf"]).code) == (0, 0)
    mailbox.add(mail(("c.pdf", b"third")))
    assert (ferrybus("run", "t").code, ferrybus("status").code, mailbox.count()) == (0, 0, 0)
    assert sorted(each.name for each in restored.glob("out/*.pdf")) == ["b.pdf", "c.pdf"]


def test_checks_and_a_dry_run_change_nothing(project, server):
    mailbox = server.new_mailbox()
    mailbox.add(mail(A))
    configure(project, mailbox.settings | {"tls": "starttls", "port": server.plain_port})
    checked = project.ferrybus("check", "--connect")
    assert (checked.code, "no other program takes the same mail" in " ".join(checked.out.split())) == (
        0,
        True,
    )
    assert "a.pdf" in project.ferrybus("run", "t", "--dry-run").out
    assert mailbox.count(kind="UNSEEN") == 1


@pytest.mark.parametrize(
    ("wrong", "told"),
    [
        ({"password": "not-that"}, "refused the login"),
        ({"ca_file": None}, "certificate was refused"),
        ({"folder": "Nowhere"}, "Check 'folder'"),
    ],
)
def test_a_wrong_setting_is_named(project, server, wrong, told):
    configure(project, server.new_mailbox().settings | wrong)
    outcome = project.ferrybus("run", "t")
    assert (outcome.code, told in " ".join((outcome.out + outcome.err).split())) == (1, True), outcome
    assert "not-that" not in outcome.out + outcome.err


def test_a_path_is_not_passed_over_as_if_it_named_the_mail_folder(project, server):
    settings = server.new_mailbox().settings | {"path": "Invoices"}
    configure(project, settings, source={"connection": "box", "after": "delete"})
    assert "path: this is for folders" in project.mistake()


def test_a_source_must_say_what_becomes_of_the_mail(project, server):
    configure(project, server.new_mailbox().settings, source={"connection": "box"})
    assert "delete or {move_to: FOLDER}" in project.mistake()


@pytest.mark.parametrize("choice", [{"match": "*.pdf"}, {"exclude": "*.txt"}])
def test_attachments_that_are_left_out_cannot_be_deleted(project, server, choice):
    configure(
        project, server.new_mailbox().settings, source={"connection": "box", "after": "delete"} | choice
    )
    assert "would delete the attachments" in project.mistake()


def share(project, mailbox, *choices):
    transfers = {
        f"t{number}": {
            "source": mailbox.settings | choice,
            "destination": {"type": "file", "path": f"{number}"},
        }
        for number, choice in enumerate(choices)
    }
    project.write("ferrybus.yaml", json.dumps({"transfers": transfers}))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"match": "*.pdf"}, {"match": "*.xml"}),
        ({"from": "*@acme.example"}, {"from": ["x@y.example", "Billing@*"]}),
        ({"from": "*@acme.example"}, {"subject": "Order"}),
        ({"subject": "*invoice*"}, {"subject": "[EXT]*order*"}),
    ],
)
def test_two_transfers_cannot_take_the_same_mail(project, server, one, other):
    share(project, server.new_mailbox(), one, other)
    assert "would both take a mail such as" in project.mistake()


def test_transfers_for_different_senders_or_subjects_share_a_folder(project, server):
    mailbox, acme = server.new_mailbox(), {"from": "*@acme.example"}
    mailbox.add(mail(A), mail(B, subject="Order 1"), mail(("c.pdf", b""), sender="x@y.example"))
    share(
        project,
        mailbox,
        acme | {"subject": "invoice*"},
        acme | {"subject": "order*"},
        {"from": "*@y.example"},
    )
    assert [project.ferrybus("run", f"t{number}").code for number in range(3)] == [0] * 3
    assert [project.names(f"{number}") for number in range(3)] == [["a.pdf"], ["b.pdf"], ["c.pdf"]]


@pytest.mark.slow
def test_more_failing_mail_than_can_be_held_is_not_fetched_without_a_pause(world, monkeypatch):
    async def sleep(watch, seconds):
        pauses.append(len(downloads))
        await real_sleep(watch, seconds)

    def download(*arguments):
        downloads.append(arguments)
        return real_download(*arguments)

    pauses, downloads, real_sleep, real_download = [], [], _Watch._sleep, session.Session.download
    monkeypatch.setattr(_Watch, "_sleep", sleep)
    monkeypatch.setattr(session.Session, "download", download)
    monkeypatch.setattr(queue, "_MOST_HELD", 1)
    world.source.add(cut_off())
    world.configure(continuous=True)
    with watched(world):
        wait_until(lambda: pauses or len(downloads) > 3, "a pause")
    assert pauses[0] <= 2


def test_a_token_logs_in(project, server, tmp_path):
    # Dovecot passes an XOAUTH2 token to its password database, as it does a password.
    with TokenIssuer(tmp_path) as issuer:
        mailbox = server.new_mailbox()
        mailbox.add(mail(A))
        oauth2 = {"token_url": issuer.url, "client_id": "bus", "ca_file": issuer.certificate.file}
        configure(project, mailbox.settings | {"password": None, "oauth2": oauth2})
        assert project.ferrybus("run", "t").code == 0
        assert project.names("out") == ["a.pdf"]


@pytest.mark.slow
def test_a_continuous_transfer_takes_new_mail_past_a_failing_one_and_a_lost_connection(world, server):
    world.configure(source={"poll_every": "0.05s"}, continuous=True)
    world.source.add(cut_off(), mail(), mail(A))
    with watched(world):
        wait_until(lambda: world.source.count("Done") == 1, "the first mail")
        kick = ["doveadm", "-c", server.folder / "dovecot.conf", "kick", world.source.user]
        subprocess.run(kick, check=True, capture_output=True)
        world.source.add(mail(B, ("c.pdf", b"third")))
        wait_until(lambda: world.source.count("Done") == 2, "the next mail")
    assert (world.destination.visible(), world.source.count()) == (["a.pdf", "b.pdf", "c.pdf"], 2)
    assert [each.name for each in world.concerns() if each.name and each.is_fault] == ["mail"]
