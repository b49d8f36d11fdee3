"""The contract of a destination without folders, as tests. They need pytest and no plug-in of it.

class TestMine(SendingEndpointConformance):
    @pytest.fixture
    def endpoint(self):
        return Mine(MySettings(url=new_empty_inbox()))

    def received(self):
        return [(each.name, each.content) for each in inbox]
"""

import asyncio
import hashlib
import random
import uuid
from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from ferrybus.endpoints.sending import Outgoing, SendingEndpoint
from ferrybus.foundation.macros import MacroValues

_PIECE = 2**16


def outgoing(endpoint: SendingEndpoint, name: str, content: bytes) -> Outgoing:
    async def chunks() -> AsyncGenerator[bytes, None]:
        for start in range(0, len(content), _PIECE):
            yield content[start : start + _PIECE]

    fields = endpoint.fill(MacroValues(datetime.now(UTC), file_name=name))
    return Outgoing(uuid.uuid4().hex, name, len(content), hashlib.sha256(content).hexdigest(), chunks, fields)


def send(endpoint: SendingEndpoint, *files: Outgoing, probing: bool = False) -> None:
    """All at once."""

    async def submit(file: Outgoing) -> None:
        async with endpoint.turn_to_send():
            await endpoint.submit(file)

    async def play() -> None:
        try:
            if probing:
                await endpoint.probe_sending()
            await asyncio.gather(*map(submit, files))
        finally:
            await endpoint.close()

    asyncio.run(play())


class SendingEndpointConformance:
    """Subclass it, and give `received` and the fixture `endpoint`: a new one for each test."""

    def received(self) -> Sequence[tuple[str, bytes]]:
        """The name and content of each file that the receiver has taken in this test."""
        raise NotImplementedError

    def test_files_sent_at_once_each_arrive_once_as_sent(self, endpoint: SendingEndpoint) -> None:
        files = {
            "empty": b"",
            "ä & b%20+.txt": b"1\r\n.\n--\0",
            "large.bin": random.Random(1).randbytes(700_000),
        }
        files |= {f"{number}.txt": b"the same" for number in range(8)}
        send(endpoint, *(outgoing(endpoint, name, content) for name, content in files.items()))
        assert sorted(self.received()) == sorted(files.items())

    def test_probing_sends_nothing(self, endpoint: SendingEndpoint) -> None:
        send(endpoint, probing=True)
        assert not self.received()

    def test_a_repeated_id_is_dropped_or_else_is_another_file(self, endpoint: SendingEndpoint) -> None:
        file = outgoing(endpoint, "a.txt", b"1")
        send(endpoint, file)
        send(endpoint, file)
        assert list(self.received()) == [("a.txt", b"1")] * (1 if endpoint.repeat_window else 2)

    def test_a_file_that_cannot_be_read_to_its_end_does_not_arrive(self, endpoint: SendingEndpoint) -> None:
        async def broken() -> AsyncGenerator[bytes, None]:
            for _ in range(4):
                yield bytes(_PIECE)
            raise ZeroDivisionError

        with pytest.raises(ZeroDivisionError):
            send(endpoint, replace(outgoing(endpoint, "a.txt", bytes(5 * _PIECE)), chunks=broken))
        assert not self.received()
