import pytest

from tests.support.approvals import EXTRACT, approve_step, payment
from tests.support.console import ServedConsole
from tests.support.service import eventually
from tests.support.smtp import MailServer


@pytest.fixture
def server(treasury):
    server = MailServer(treasury.project.folder).start()
    yield server
    server.stop()


def configure(treasury, server, step, **settings):
    top = {"smtp": server.settings, "console": {"url": "https://bus.example.com"}}
    treasury.configure(EXTRACT, step, top=top, **settings)


def test_approvers_are_told_once_with_a_link(treasury, server):
    configure(treasury, server, approve_step(notify="treasury@example.com"))
    treasury.add_user("finn@example.com", "--team", "finance")
    treasury.add_user("rita@example.com", "--team", "shops")
    treasury.add_user("vic@example.com", role="viewer")
    treasury.put(payment("5"), "small.xml")
    treasury.put(payment("700000"), "q.xml")
    treasury.approve(id := treasury.hold(), "dana")
    treasury.run()
    (mail,) = server.mails
    assert sorted(mail.recipients) == ["finn@example.com", "treasury@example.com"]
    assert mail.subject.startswith("pay: 2 files wait for approval")
    assert f"https://bus.example.com/transfers/files/{id}" in mail.text
    assert "700000" not in mail.text
    treasury.hold(name="r.xml")
    assert [each.subject.partition(" [")[0] for each in server.mails[1:]] == ["pay: r.xml waits for approval"]


def test_the_mail_waits_in_the_outbox_while_the_server_is_down(treasury, server):
    configure(treasury, server, approve_step(notify="treasury@example.com"))
    server.stop()
    treasury.hold()
    treasury.run()
    server.start()
    treasury.must("monitor")
    assert len(server.mails) == 1


@pytest.mark.slow
def test_the_service_tells_them_and_a_watch_sends_what_is_approved(treasury, server):
    configure(treasury, server, approve_step(notify="treasury@example.com"), continuous=True)
    served = ServedConsole(treasury.project)
    treasury.put()
    eventually(lambda: server.mails)
    treasury.approve(treasury.status()[0]["id"])
    eventually(lambda: "p.xml" in treasury.project.names("out"))
    assert "Traceback" not in served.stop()
    assert len(server.mails) == 1
