"""The gateway's own process: it asks the server for assignments, and lets go of them if it loses the server."""

import asyncio
import json
import random
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import pyrage  # type: ignore[import-untyped]

from ferrybus.bus.remote.link import Refused
from ferrybus.bus.store import LogError
from ferrybus.foundation.errors import UsageError, describe
from ferrybus.foundation.version import __version__
from ferrybus.foundation.waiting import back_off
from ferrybus.routines.tasks.base import TaskResult
from ferrybus.service.gateway import board
from ferrybus.service.gateway.session import GatewaySession
from ferrybus.service.gateway.workshop import Workshop

DRAIN_SECONDS = 60.0  # then what still runs is asked to stop
_TICK = 0.1
_LONGEST_PAUSE = 15.0


@dataclass
class _Held:
    kind: str
    doing: str
    stop: asyncio.Event = field(default_factory=asyncio.Event)
    task: "asyncio.Task[None] | None" = None
    is_cut_short: bool = False  # by this gateway, and not at the server's wish


class Agent:
    def __init__(
        self,
        session: GatewaySession,
        workshop: Workshop,
        room: int,
        stop: asyncio.Event,
        say: Callable[[str], None],
    ) -> None:
        self._session, self._workshop, self._room, self._stop, self._say = session, workshop, room, stop, say
        self._identity = pyrage.x25519.Identity.generate()
        self._held: dict[str, _Held] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._known: dict[str, str] | None = None
        self._heard: float | None = None

    async def run(self) -> None:
        """Until `stop`, and then until its work has ended."""
        polling, drain_until = asyncio.create_task(self._keep_polling()), None
        try:
            while not (self._stop.is_set() and not self._held):
                if (await asyncio.wait([polling], timeout=_TICK))[0]:
                    polling.result()
                if self._held and time.monotonic() - (self._heard or 0) > board.LOST_AFTER:
                    self._say(f"no word from the server for {board.LOST_AFTER:g} s, so all work is stopped")
                    self._let_go(list(self._held))
                if self._stop.is_set():
                    drain_until = drain_until or time.monotonic() + DRAIN_SECONDS
                    for each in self._held.values():
                        if each.kind == "continuous" or time.monotonic() > drain_until:
                            each.is_cut_short = True
                            each.stop.set()
                self._workshop.tidy()
        finally:
            polling.cancel()
            self._let_go(list(self._held))
            await asyncio.gather(polling, *self._tasks, return_exceptions=True)
            self._workshop.tidy(wholly=True)
        with suppress(LogError, TimeoutError):
            await asyncio.wait_for(self._poll("stopped"), board.POLL_SECONDS)

    async def _keep_polling(self) -> None:
        failures, told = 0, ""
        while True:
            try:
                async with asyncio.timeout(
                    2 * board.POLL_SECONDS + (board.LOST_AFTER if not self._held else 0)
                ):
                    work = await self._poll("draining" if self._stop.is_set() else "serving")
            except (LogError, TimeoutError) as error:
                self._give_up_if_final(error)
                if (why := str(error) or "the server does not answer") != told:
                    self._say(f"{why.rstrip('.')}. Trying again.")
                longest = 1 if self._held else _LONGEST_PAUSE
                await asyncio.sleep(back_off(failures, 0.2, longest) * random.uniform(0.7, 1))
                failures, told, self._known = failures + 1, why, None
                continue
            if told:
                self._say("connected")
            failures, told, self._heard = 0, "", time.monotonic()
            self._follow(work)

    def _give_up_if_final(self, error: Exception) -> None:
        """Once it has worked, other refusals may come from one node of several, as during an upgrade."""
        if isinstance(error, Refused) and error.status == 401:
            raise UsageError(
                "the server refuses the token: it is wrong, expired, revoked or not a gateway's. "
                "`ferrybus token create NAME --gateway --capability C` makes one."
            )
        if isinstance(error, Refused) and error.status < 500 and self._heard is None:
            raise UsageError(str(error))

    async def _poll(self, state: str) -> Any:
        facts = {"version": __version__, "recipient": str(self._identity.to_public()), "room": self._room}
        return await self._session.call(
            "poll", state=state, holding=list(self._held), known=self._known, **facts
        )

    def _follow(self, work: Sequence[Mapping[str, str]]) -> None:
        self._known = {each["id"]: each["state"] for each in work}
        self._let_go([id for id in self._held if id not in self._known])
        for each in work:
            has_room = (
                each["kind"] != "task" or sum(one.kind == "task" for one in self._held.values()) < self._room
            )
            if each["state"] == "offered" and has_room and not self._stop.is_set():
                self._held.setdefault(each["id"], _Held(each["kind"], each["doing"]))
            elif each["state"] != "offered" and (held := self._held.get(each["id"])):
                if each["state"] == "stop":
                    held.stop.set()
                if held.task is None:
                    held.task = asyncio.create_task(self._carry_out(each["id"], held))
                    self._tasks.add(held.task)
                    held.task.add_done_callback(self._tasks.discard)

    def _let_go(self, ids: Sequence[str]) -> None:
        """Kills their workers, which can record nothing any more."""
        for id in ids:
            if task := self._held.pop(id).task:
                task.cancel()

    async def _carry_out(self, id: str, held: _Held) -> None:
        link = self._session.patient_link
        try:
            sealed = await link.send("GET", f"orders/{id}")
            order = json.loads(pyrage.decrypt(sealed.content, [self._identity]))
            result = await self._workshop.carry_out(order, held.stop)
        except Exception as error:
            result = TaskResult("failed", f"its gateway failed: {describe(error)}", interrupted=True)
        if held.is_cut_short and result.state == "failed":
            result = replace(result, message=f"its gateway was stopped: {result.message}", interrupted=True)
        if result.state != "empty":
            self._say(f"{held.doing}: {result.state}{result.message and ': '}{result.message}")
        with suppress(LogError):  # the node then finds that it is no longer held
            await link.call(f"results/{id}", **asdict(result))
        self._held.pop(id, None)
