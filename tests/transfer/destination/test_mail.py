"""Mail addresses as the destination, on a real SMTP server."""

import asyncio
import json
import random

import pytest
from aiosmtplib.protocol import SMTPProtocol

from ferrybus.endpoints.mail.destination import MailEndpoint, MailSettings
from ferrybus.endpoints.sending_conformance import SendingEndpointConformance
from tests.support.smtp import STALL, MailServer

TO = ["audit@example.com", "books@example.com"]


@pytest.fixture
def server(tmp_path):
    server = MailServer(tmp_path, "starttls", login=("bus", "sesame")).start()
    yield server
    server.stop()


@pytest.fixture
def configure(project, server):
    def configure(smtp=None, **destination):
        source = {"type": "file", "path": "in", "after": "delete", "quiet_for": 0, "reject_to": "rejected"}
        transfer = {"source": source, "destination": {"type": "mail", "to": TO} | destination, "retries": 1}
        whole = {"smtp": server.settings | (smtp or {}), "transfers": {"t": transfer}}
        project.write("ferrybus.yaml", json.dumps(whole))

    configure()
    return configure


def attached(server):
    return {
        part.get_filename(): part.get_payload(decode=True)
        for each in server.mails
        for part in each.message.iter_attachments()
    }


def said(outcome):
    return " ".join((outcome.out + outcome.err).split())


class TestConformance(SendingEndpointConformance):
    @pytest.fixture
    def endpoint(self, server, tmp_path):
        self.server = server
        return MailEndpoint(MailSettings.parse({"to": TO, "smtp": server.settings}, tmp_path))

    def received(self):
        parts = [part for each in self.server.mails for part in each.message.iter_attachments()]
        return [(part.get_filename(), part.get_payload(decode=True)) for part in parts]


def test_a_connection_lost_within_the_text_is_no_doubt(project, server, configure, monkeypatch):
    def write(protocol, data):
        if b"--=_ferrybus--" in data:
            protocol.transport.abort()
        real(protocol, data)

    real = SMTPProtocol.write
    project.write("in/a.txt")
    with monkeypatch.context() as patch:
        patch.setattr(SMTPProtocol, "write", write)
        assert (project.ferrybus("run", "t").code, server.mails) == (1, [])
    assert (project.ferrybus("run", "t").code, len(server.mails)) == (0, 1)


def test_each_file_arrives_byte_for_byte_under_its_name(project, server, configure):
    files = {
        "lines.txt": b"\xef\xbb\xbfa\nb\r\n.\r\nFrom c\r",
        "empty.eml": b"",
        'März "1"; 100%.csv': b"\0\xff",
        "ä" * 125 + ".pdf": random.Random(0).randbytes(2**20 + 1),
    }
    for name, content in files.items():
        project.write(f"in/{name}", content)
    assert project.ferrybus("run", "t").code == 0
    assert attached(server) == files
    assert {each.subject for each in server.mails} == set(files)
    assert [each.recipients for each in server.mails] == [TO] * 4
    assert (len({each.id for each in server.mails}), len(server.logins), project.names("in")) == (4, 1, [])
    assert max(len(line) for each in server.mails for line in each.raw.splitlines()) < 998


def test_a_name_stays_text_in_the_subject_and_the_body(project, server, configure):
    name = "=?utf-8?q?=0D=0ABcc:_x@example.com?= %Date% <b>"
    configure(
        subject="New:\n%SourceFileName%%SourceFileExtension%",
        body="See %SourceFileName%%SourceFileExtension%\n.\n--=_ferrybus--\nin %TransferName%",
    )
    project.write(f"in/{name}")
    assert project.ferrybus("run", "t").code == 0
    (mail,) = server.mails
    assert (mail.subject, mail.message["Bcc"]) == (f"New: {name.replace('=?', '= ?')}", None)
    assert (mail.text.strip(), list(attached(server).values())) == (
        f"See {name}\n.\n--=_ferrybus--\nin t",
        [b"content"],
    )


@pytest.mark.parametrize(
    ("step", "answer"),
    [
        (TO[1], "550 5.1.1 No such user"),
        (TO[1], "450 Greylisted"),
        (TO[1], "552 Mailbox is full"),
        ("DATA", "552 5.2.2 Over quota"),
        ("DATA", "554 No"),
        ("DATA", "421 Closing"),
    ],
)
def test_after_a_refusal_nobody_has_the_mail_and_it_goes_later(project, server, configure, step, answer):
    project.write("in/a.txt")
    server.answers[step] = answer
    outcome = project.ferrybus("run", "t")
    assert (outcome.code, answer in said(outcome), server.mails) == (1, True, [])
    server.answers.clear()
    assert project.ferrybus("run", "t").code == 0
    assert [each.recipients for each in server.mails] == [TO]


def test_a_lost_answer_is_a_doubt_and_a_resend_has_the_same_id(project, server, configure):
    def hang_up(step):
        if step == "QUEUED":
            raise asyncio.CancelledError  # on which the server closes the connection

    project.write("in/a.txt")
    server.on_step = hang_up
    assert [project.ferrybus("run", "t").code for _ in range(2)] == [1, 1]
    (doubt,) = project.ferrybus("status", "--json").json
    assert (doubt["state"], len(server.mails), project.names("in")) == ("in_doubt", 1, ["a.txt"])
    server.on_step = lambda step: None
    project.ferrybus("resolve", doubt["id"], "--resend")
    assert project.ferrybus("run", "t").code == 0
    assert [each.id for each in server.mails] == [server.mails[0].id] * 2


@pytest.mark.slow
def test_silence_before_the_mail_is_no_doubt(project, server, configure):
    configure(smtp={"timeout": "1s"})
    project.write("in/a.txt")
    server.answers[TO[0]] = STALL
    assert "did not answer" in said(project.ferrybus("run", "t"))
    assert {each["state"] for each in project.ferrybus("status", "--json").json} == {"failed"}


def test_too_large_a_file_fails_alone(project, server, configure):
    configure(max_size=10)
    project.write("in/large", bytes(11))
    project.write("in/small", bytes(10))
    assert "takes at most 10" in said(project.ferrybus("run", "t"))
    assert (list(attached(server)), project.names("in")) == (["small"], ["large"])


def test_a_file_too_large_for_the_server_is_rejected_unsent(project, server, configure):
    server._controller.SMTP_kwargs["data_size_limit"] = 2000
    project.write("in/large", bytes(2000))
    assert "the server takes 2,000" in said(project.ferrybus("run", "t"))
    assert (server.mails, "large" in project.names("rejected")) == ([], True)


def test_a_refused_login_is_tried_once(project, server, configure):
    configure(smtp={"password": "not-that"})
    for name in "abc":
        project.write(f"in/{name}")
    told = said(project.ferrybus("run", "t"))
    assert ("refused the login" in told, "not-that" in told, len(server.greetings)) == (True, False, 2)


def test_check_states_the_doubt_and_tries_each_recipient_without_sending(project, server, configure):
    project.write("in/a.txt")
    checked = project.ferrybus("check", "--connect")
    assert (checked.code, "a lost answer is held in doubt" in said(checked)) == (0, True)
    server.answers[TO[1]] = "550 No such user"
    assert f"refuses {TO[1]}: 550 No such user" in said(project.ferrybus("check", "--connect"))
    assert server.mails == []


def test_it_needs_the_section_smtp_or_a_server_of_its_own(project, server):
    source = {"type": "file", "path": "in", "after": "delete", "quiet_for": 0}
    transfer = {"source": source, "destination": {"type": "mail", "to": TO}}
    assert "needs a mail server" in project.mistake(json.dumps({"transfers": {"t": transfer}}))
    transfer["destination"]["smtp"] = server.settings
    project.load(json.dumps({"transfers": {"t": transfer}}))
    project.write("in/a.txt")
    assert (project.ferrybus("run", "t").code, list(attached(server))) == (0, ["a.txt"])


def test_a_missing_secret_of_the_mail_server_is_named_unless_secrets_are_left_out(project, configure):
    configure(smtp={"password": "${NOT_SET}", "ca_file": "/absent/ca.pem"})
    project.write("in/a.txt")
    assert "NOT_SET" in said(project.ferrybus("check"))
    assert project.ferrybus("check", "--no-secrets").code == 0
