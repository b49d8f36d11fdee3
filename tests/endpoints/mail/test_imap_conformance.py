"""The contract of a queue, on Dovecot. A mail program does the sending."""

import asyncio

import pytest

from ferrybus.endpoints.imap.endpoint import ImapEndpoint
from ferrybus.endpoints.imap.settings import ImapSettings
from ferrybus.endpoints.queue_conformance import QueueEndpointConformance, drain, new, scenario
from tests.support.dovecot import dovecot, mail


class WithSender(ImapEndpoint):
    async def send(self, message):
        self.mailbox.add(mail((message.name, message.body)))


@pytest.fixture(scope="module")
def server():
    with dovecot() as server:
        yield server


class TestImap(QueueEndpointConformance):
    @pytest.fixture
    def endpoint(self, server, tmp_path):
        mailbox = server.new_mailbox()
        values = mailbox.settings | {"reject_to": "Rejected", "max_message_size": 100_000}
        del values["type"]
        endpoint = WithSender(ImapSettings.parse(values, tmp_path))
        endpoint.mailbox = mailbox
        return endpoint

    # The three tests that take it for a destination too.

    def test_it_describes_itself_for_the_log(self, endpoint, tmp_path):
        values = {
            "host": "h",
            "user": "u",
            "password": "${PASSWORD}",
            "from": ["a@b"],
            "after": {"move_to": "x"},
        }
        assert ImapEndpoint(ImapSettings.parse(values, tmp_path)).settings_for_recovery() == values

    @scenario
    async def test_messages_sent_at_once_each_come_back_once_as_sent(self, endpoint):
        sent = [new("empty", b""), new("Åland €日本😀 %41+#&;"), *(new(f"{n}", b"%d" % n) for n in range(9))]
        await asyncio.gather(*map(endpoint.send, sent))
        assert [(m.name, m.body) for m in await drain(endpoint)] == [(m.name, m.body) for m in sent]

    @scenario
    async def test_too_large_a_message_is_refused_for_good(self, endpoint):
        await endpoint.send(new("large", bytes(endpoint.largest_body)))
        (message,) = await endpoint.receive(8)
        assert "'max_message_size' is 100,000" in message.refusal
