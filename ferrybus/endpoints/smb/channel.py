# mypy: disable-error-code="import-untyped"
"""Many requests under way on one session.

smbprotocol blocks. So one thread sends, which keeps the requests in order, and others wait for the answers.
"""

import asyncio
import time
from collections.abc import Coroutine, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from smbprotocol.connection import SMB2Echo

from ferrybus.endpoints.errors import Overreached, Passing
from ferrybus.endpoints.smb.refusals import BROKEN_COMPOUND, SHORT_OF_RESOURCES
from ferrybus.endpoints.smb.session import CREDIT, Answer, SmbSession
from ferrybus.endpoints.window import Window
from ferrybus.foundation.grouping import in_background
from ferrybus.foundation.threads import in_daemon_thread

_LARGEST_BLOCK = 512 * 1024
_LIGHT = 16 * 1024  # bytes that a request may carry or fetch without counting as a block
_CLOSE_SECONDS = 5
_FEW = 4  # blocks that the first credits must pay for
_WANTED_CREDITS = 640  # for both windows at their widest


class Channel:
    def __init__(self, session: SmbSession, *, takes_compounds: bool) -> None:
        self.session = session
        connection, credits = session.connection, session.credits
        self._requests, self._blocks = Window(64, 128), Window(8, 32)
        self.takes_compounds = takes_compounds and credits >= 2 * _FEW
        self.streams = 0  # files that share the window of blocks
        self.block: int = min(
            _LARGEST_BLOCK,
            max(credits // _FEW, 1) * CREDIT,
            connection.max_read_size,
            connection.max_write_size,
        )
        if not connection.supports_multi_credit:  # SMB 2.0.2, for which smbprotocol counts too many credits
            self.block = min(self.block, CREDIT)
            for window in (self._requests, self._blocks):
                window.settle_at(max(1, min(credits // 8, 16)))
        self._sender = ThreadPoolExecutor(1, "smb-send")
        self._waiters = ThreadPoolExecutor(self._requests.most + self._blocks.most, "smb-wait")
        self._unawaited: set[asyncio.Task[Any]] = set()
        self._is_closed = False

    @property
    def lost(self) -> bool:
        return self._is_closed or self.session.lost

    @property
    def blocks_for_a_file(self) -> int:
        return max(1, self._blocks.width // max(1, self.streams))

    @property
    def block_to_write(self) -> int:
        """Smaller when many files are under way, as each holds a few."""
        return self.block if self.streams <= self._blocks.start else min(self.block, _LARGEST_BLOCK // 2)

    def ask_for_credits(self) -> None:
        """Ahead of need. The server grants as many as it sees fit."""
        self.on_the_side(self.ask([SMB2Echo()], more_credits=_WANTED_CREDITS - self.session.credits))

    def on_the_side(self, work: Coroutine[Any, Any, object]) -> None:
        self._unawaited.add(task := in_background(work))
        task.add_done_callback(self._unawaited.discard)

    async def ask(self, requests: Sequence[Any], size: int = 0, *, more_credits: int = 0) -> list[Answer]:
        """Several go as a compound: in one round trip, and in order. `size` is the bytes that one of them moves."""
        async with (window := self._blocks if size > _LIGHT else self._requests):
            if self.lost:
                raise Passing("the connection was lost.")
            asked_at, outcome = time.monotonic(), Future[list[Answer]]()
            outcome.set_running_or_notify_cancel()
            self._sender.submit(self._send, requests, size, more_credits, outcome)
            answers = await asyncio.wrap_future(outcome)
            if any(each.status in SHORT_OF_RESOURCES for each in answers):
                window.overloaded(asked_at)
            else:
                window.answered(asked_at)
        return answers

    def refusal_of_compound(self, answers: Sequence[Answer]) -> Passing | None:
        """Some servers fail a compound if one of its first requests has to wait, as for another client's lease."""
        if len(answers) > 1 and any(each.status in BROKEN_COMPOUND for each in answers):
            self.takes_compounds = False
            return Overreached("the server failed a compound request")
        return None

    async def close(self) -> None:
        closing = in_daemon_thread(self.session.close)  # it waits for a send that hangs
        await asyncio.wait([closing, *self._unawaited], timeout=_CLOSE_SECONDS)
        self._is_closed = True
        for threads in (self._sender, self._waiters):
            threads.shutdown(wait=False)

    def _send(
        self, requests: Sequence[Any], size: int, more_credits: int, outcome: Future[list[Answer]]
    ) -> None:
        try:
            self._waiters.submit(self._wait, self.session.send(requests, size, more_credits), outcome)
        except Exception as error:
            outcome.set_exception(error)

    def _wait(self, sent: Sequence[Any], outcome: Future[list[Answer]]) -> None:
        try:
            # The last first, so that this thread is woken only once.
            outcome.set_result([self.session.answer_to(each) for each in reversed(sent)][::-1])
        except Exception as error:
            outcome.set_exception(error)
