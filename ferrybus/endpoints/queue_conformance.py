"""The contract of a queue endpoint, as tests. They need pytest and no plug-in of it.

    class TestMine(QueueEndpointConformance):
        @pytest.fixture
        def endpoint(self):
            return Mine(MySettings(host="127.0.0.1", queue=new_empty_queue()))

The endpoint must receive what it sends. The tests remove the messages of its queue.
"""

import asyncio
import json
import random
import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

import pytest

from ferrybus.endpoints.conformance import refused
from ferrybus.endpoints.errors import EndpointError, Missing
from ferrybus.endpoints.queue import Message, QueueEndpoint

Scenario = Callable[[Any, QueueEndpoint], Awaitable[None]]


def new(name: str, body: bytes = b"1", **more: Any) -> Message:
    return Message(uuid.uuid4().hex, name, body, **more)


async def hold(endpoint: QueueEndpoint, count: int) -> list[Message]:
    """Receive exactly so many, in the order of their names."""
    held: list[Message] = []
    while (wanted := count - len(held)) > 0:
        messages = await endpoint.receive(wanted)
        assert 0 < len(messages) <= wanted, f"asked for {wanted}, got {len(messages)}"
        held += messages
    return sorted(held, key=lambda message: message.name)


async def drain(endpoint: QueueEndpoint) -> list[Message]:
    taken: list[Message] = []
    while messages := await endpoint.receive(8):
        await asyncio.gather(*(endpoint.settle(message, "complete") for message in messages))
        taken += messages
    return taken


def names(messages: Sequence[Message]) -> list[str]:
    return [message.name for message in messages]


def _play(suite: "QueueEndpointConformance", endpoint: QueueEndpoint, steps: Scenario) -> None:
    async def play() -> None:
        try:
            await asyncio.wait_for(steps(suite, endpoint), suite.seconds_per_test)
        finally:
            await endpoint.close()

    asyncio.run(play())


def scenario(steps: Scenario) -> Callable[[Any, QueueEndpoint], None]:
    """Make a plain test of a coroutine. Subclasses may use it for tests of their own."""
    return lambda self, endpoint: _play(self, endpoint, steps)


def session_scenario(steps: Scenario) -> Callable[[Any, QueueEndpoint], None]:
    return lambda self, session_endpoint: _play(self, session_endpoint, steps)


class QueueEndpointConformance:
    """Subclass it, and give the fixture `endpoint`: a new one, on an empty queue, for each test."""

    seconds_per_test = 120

    @pytest.fixture
    def session_endpoint(self) -> QueueEndpoint:
        """Override it if the system has sessions."""
        pytest.skip("the endpoint has no sessions")

    @scenario
    async def test_it_describes_itself_for_the_log(self, endpoint: QueueEndpoint) -> None:
        assert endpoint.address
        assert endpoint.largest_body > 0
        assert endpoint.repeat_window >= 0
        endpoint.check_use("source")
        endpoint.check_use("destination")
        if (values := endpoint.settings_for_recovery()) is not None:
            type(endpoint.settings).parse(json.loads(json.dumps(values)), endpoint.settings.config_folder)

    @scenario
    async def test_messages_sent_at_once_each_come_back_once_as_sent(self, endpoint: QueueEndpoint) -> None:
        sent = [
            new("empty", b""),
            new("large", random.Random(0).randbytes(min(endpoint.largest_body // 2, 2**20))),
            new(" Åland €日本😀 %41+#&;", headers={"batch": "0042", "note": "Å\n😀", "none": ""}),
            *(new(f"{number}", b"%d" % number) for number in range(20)),
        ]
        await asyncio.gather(*map(endpoint.send, sent))
        taken = await drain(endpoint)
        assert len({message.id for message in taken}) == len(taken) == len(sent)
        assert {m.name: (m.body, dict(m.headers)) for m in taken} == {
            m.name: (m.body, m.headers) for m in sent
        }

    @scenario
    async def test_a_message_is_held_until_it_is_settled(self, endpoint: QueueEndpoint) -> None:
        for name in "abc":
            await endpoint.send(new(name))
        a, b, c = await hold(endpoint, 3)
        assert not await endpoint.receive(8)
        await endpoint.settle(a, "complete")
        await endpoint.settle(b, "dead_letter", "for a test")
        await endpoint.settle(c, "abandon")
        with refused(Missing):
            await endpoint.settle(a, "complete")
        assert await drain(endpoint) == [c]

    @scenario
    async def test_looking_and_probing_change_nothing(self, endpoint: QueueEndpoint) -> None:
        await endpoint.probe_sending()
        assert not await endpoint.peek(8)
        for name in "abc":
            await endpoint.send(new(name))
        assert len(await endpoint.peek(2)) == 2
        seen = sorted(await endpoint.peek(8), key=lambda message: message.name)
        assert await hold(endpoint, 3) == seen

    @scenario
    async def test_a_repeated_id_is_dropped_or_else_is_another_message(self, endpoint: QueueEndpoint) -> None:
        message = new("a")
        await endpoint.send(message)
        await endpoint.send(replace(message, name="b"))
        taken = await drain(endpoint)
        assert sorted(names(taken)) == (["a"] if endpoint.repeat_window else ["a", "b"])
        assert len({message.id for message in taken}) == len(taken)

    @scenario
    async def test_too_large_a_message_is_refused_for_good(self, endpoint: QueueEndpoint) -> None:
        with refused(EndpointError):
            await endpoint.send(new("large", bytes(endpoint.largest_body + 1)))
        await endpoint.send(new("small"))
        assert names(await drain(endpoint)) == ["small"]

    @scenario
    async def test_closing_gives_back_what_is_held_and_it_can_be_used_again(
        self, endpoint: QueueEndpoint
    ) -> None:
        await endpoint.send(new("a"))
        held = await hold(endpoint, 1)
        await endpoint.close()
        await endpoint.close()
        assert await drain(endpoint) == held

    @session_scenario
    async def test_each_session_comes_in_order_one_message_at_a_time(self, endpoint: QueueEndpoint) -> None:
        for name in ("a1", "b1", "a2", "b2", "a3"):
            await endpoint.send(new(name, session=name[0]))
        a1, b1 = await hold(endpoint, 2)
        assert [(m.name, m.session) for m in (a1, b1)] == [("a1", "a"), ("b1", "b")]
        assert not await endpoint.receive(8)
        await endpoint.settle(a1, "abandon")
        await endpoint.settle(b1, "complete")
        rest = sorted(await drain(endpoint), key=lambda message: message.session or "")
        assert names(rest) == ["a1", "a2", "a3", "b2"]
