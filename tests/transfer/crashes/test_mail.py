"""The crash and fault sweeps, from Dovecot and to an SMTP server."""

from functools import partial

import pytest

from tests.support.dovecot import dovecot, mail
from tests.support.smtp import MailServer
from tests.support.world import Folder
from tests.transfer.scenarios import OTHER, PAYMENT
from tests.transfer.sweeps import fail_each_operation, kill_at_each_step

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def imap():
    with dovecot() as server:
        yield server


@pytest.fixture(scope="module")
def smtp(tmp_path_factory):
    server = MailServer(tmp_path_factory.mktemp("smtp")).start()
    yield server
    server.stop()


def from_a_mail_folder(world):
    world.produced = [("a.txt", PAYMENT), ("b.txt", OTHER)]
    world.source.add(mail(*world.produced))
    world.eager_receiver = True

    def check():
        world.assert_each_arrived_once()
        assert world.source.count("Done") == 1

    return check


def to_an_address(server, world):
    """A doubt is allowed, and a person settles it truthfully."""
    server.mails.clear()
    world.destination.settings = {"type": "mail", "to": "audit@example.com", "smtp": server.settings}
    world.configure().will_produce("a.txt", PAYMENT)

    def check():
        if world.concerns():
            assert (len(world.events("file.in_doubt")), world.source.names()) == (1, ["a.txt"]), (
                world.account()
            )
            world.resolve("delivered" if server.mails else "resend")
            world.drain()
        got = [part.get_content() for each in server.mails for part in each.message.iter_attachments()]
        assert (got, world.source.names()) == ([PAYMENT], []), world.account()
        world.assert_tidy()

    return check


@pytest.fixture(params=["imap", "mail"])
def sweep(request, new_world):
    if request.param == "imap":
        return partial(new_world, (request.getfixturevalue("imap").new_mailbox, Folder)), from_a_mail_folder
    return new_world, partial(to_an_address, request.getfixturevalue("smtp"))


def test_a_kill_at_any_step_loses_and_doubles_nothing(nursery, sweep):
    kill_at_each_step(nursery, *sweep)


def test_a_lost_reply_at_any_operation_loses_and_doubles_nothing(sweep):
    fail_each_operation(*sweep, "reply_lost")
