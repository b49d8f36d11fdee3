"""Handing a task or a continuous transfer to a gateway, on the node that runs its routine."""

import asyncio
import json
import random
import secrets
import time
from collections.abc import AsyncIterator, Collection
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from typing import Any

from ferrybus.bus.events import new_event_id
from ferrybus.bus.store import LogError, LogStore, Mark
from ferrybus.config.model import Config
from ferrybus.foundation import clock
from ferrybus.foundation.errors import FerrybusError, Stopped, describe
from ferrybus.foundation.threads import in_thread
from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.routines.definition import Assignment, Begin, Node
from ferrybus.routines.tasks.base import TaskResult
from ferrybus.service.accounts.records import digest
from ferrybus.service.accounts.tokens import live_token
from ferrybus.service.gateway import board
from ferrybus.service.gateway.board import RESULTS, SEEN, GatewayReport, Reach, Work, state_of
from ferrybus.service.gateway.cutting import Cut
from ferrybus.service.storage.opening import admit_transfer
from ferrybus.service.workers.task_runner import Performer
from ferrybus.transfer.context import Storage
from ferrybus.transfer.run import STOP_GRACE

_OFFER_SECONDS = 2.0  # then another gateway may get it
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.03, 0.5
_SHOWN = {"kind", "doing", "since", "config_version"}


async def gateways(log: LogStore) -> list[GatewayReport]:
    """One that was stopped is gone. One that was killed stays, as silent, until it is back or its token is revoked."""
    reports = []
    for name, seen in (await log.marks(SEEN)).items():
        if state_of(seen) in ("silent", "refused") and not await live_token(log, seen["token"]):
            continue
        state, work = state_of(seen), await board.work_at(log, name.removeprefix(SEEN))
        reports.append(
            GatewayReport(
                seen["name"],
                state,
                seen["version"],
                seen["capabilities"],
                state in ("serving", "draining"),
                clock.timestamp(datetime.fromtimestamp(seen["seen"], UTC)),
                [each.model_dump(include=_SHOWN) for each in work if each.state != "offered"],
            )
        )
    return reports


def stays_on_node(node: Node) -> bool:
    """Mail and monitors work on the outbox and the whole log, which no gateway gets."""
    sections = {each.section for task in node.instances.values() for each in task.references()}
    return node.type == "monitor" or bool(sections & {"smtp", "monitors"})


async def perform_on_gateway(
    config: Config,
    storage: Storage,
    needs: Collection[str],
    assignment: Assignment,
    stop: asyncio.Event,
    begin: Begin,
) -> TaskResult:
    """A `Perform`. It waits until a gateway with all of `needs` has room, but not for long if there is none."""
    node = config.routines[assignment.routine].nodes[assignment.task]
    if stays_on_node(node):
        return await Performer(config, storage).perform(assignment, stop, begin)
    cut = Cut(config)
    cut.add_task(assignment.routine, assignment.task, assignment.member)
    headers = {"routine": assignment.routine, "routine_run": assignment.run_id, "task": assignment.task}
    headers |= {"member": assignment.member} if assignment.member else {}
    doing = " ".join(filter(None, dict.fromkeys((assignment.routine, assignment.task, assignment.member))))
    order = {"assignment": asdict(assignment)}
    handover = _Handover(config, storage, cut, order, node.instances[assignment.member].grace, stop)
    return await handover.run(_work(config, cut, needs, "task", doing, headers), begin)


async def watch_on_gateway(
    config: Config, storage: Storage, needs: Collection[str], transfer: str, stop: asyncio.Event
) -> str:
    """Run a continuous transfer. Returns why it ended, which matters unless `stop` is set."""

    async def begin(executor: str) -> None:
        """Its runs are its record."""

    cut = Cut(config)
    cut.add_transfer(transfer)
    handover = _Handover(config, storage, cut, {"continuous": transfer}, STOP_GRACE + 2, stop)
    try:
        result = await handover.run(_work(config, cut, needs, "continuous", transfer, {}), begin)
    except Stopped as error:
        return str(error)
    return result.message or "its gateway has stopped"


def _work(config: Config, cut: Cut, needs: Collection[str], kind: Any, doing: str, headers: Any) -> Work:
    if not needs:
        raise ValueError("a gateway gets only what has 'needs'")
    transfer_id = config.transfers[cut.transfer].id if cut.transfer else ""
    return Work(
        id="",
        place="",
        kind=kind,
        doing=doing,
        needs=sorted(needs),
        reach=Reach(
            transfer=cut.transfer, transfer_id=transfer_id, headers=headers, connections=cut.connections
        ),
        config_version=config.version,
        since=clock.timestamp(clock.now()),
    )


class _Handover:
    _work: Work

    def __init__(
        self,
        config: Config,
        storage: Storage,
        cut: Cut,
        order: dict[str, Any],
        grace: float,
        stop: asyncio.Event,
    ) -> None:
        self._config, self._storage, self._log = config, storage, storage.log
        self._cut, self._order, self._grace, self._stop = cut, order, grace, stop

    async def run(self, work: Work, begin: Begin) -> TaskResult:
        self._work = work
        try:
            seen = await self._find_taker()
            await begin(f"the gateway {seen['name']}")
            try:
                order = await self._seal(seen)
            except FerrybusError as error:
                return TaskResult("failed", f"it cannot be given to a gateway: {describe(error)}")
            return await self._follow(order)
        finally:
            await asyncio.shield(self._withdraw())

    async def _find_taker(self) -> Mark:
        """Without any that fits, the run is left open, so that it is reported, and another node can take it."""
        had_one_at = time.monotonic()
        while not self._stop.is_set():
            with suppress(LogError):
                if fitting := await self._fitting():
                    had_one_at = time.monotonic()
                elif time.monotonic() - had_one_at > board.SILENT_AFTER:
                    raise Stopped("no gateway has what it needs")
                if place := await self._choose(fitting):
                    await self._post(id=new_event_id(), place=place)
                    until = time.monotonic() + _OFFER_SECONDS
                    while time.monotonic() < until and not self._stop.is_set():
                        await asyncio.sleep(_SHORTEST_PAUSE)
                        if (seen := await self._log.mark(SEEN + place)) and self._work.id in seen["holding"]:
                            return seen
            await self._withdraw()
            await wait_for_stop(self._stop, _LONGEST_PAUSE * random.uniform(0.5, 1))
        raise Stopped("stopped before it began")

    async def _fitting(self) -> dict[str, Mark]:
        return {
            name.removeprefix(SEEN): seen
            for name, seen in (await self._log.marks(SEEN)).items()
            if state_of(seen) == "serving" and set(self._work.needs) <= set(seen["capabilities"])
        }

    async def _choose(self, fitting: dict[str, Mark]) -> str | None:
        able = []
        for place, seen in fitting.items():
            work = await board.work_at(self._log, place)
            if self._work.kind != "task" or sum(each.kind == "task" for each in work) < seen["room"]:
                is_late = board.now() - seen["seen"] > 1.5 * board.POLL_SECONDS
                able.append((is_late, len(work), random.random(), place))
        return min(able)[-1] if able else None

    async def _seal(self, seen: Mark) -> dict[str, str]:
        """Only that process can open it: not the content store's readers, nor a proxy that ends TLS."""
        import pyrage  # type: ignore[import-untyped]

        if self._cut.transfer:  # the gateway cannot see the other transfers, which this check needs
            await admit_transfer(self._config, self._log, self._cut.transfer)
        key = f"fbr_{secrets.token_hex(24)}_{self._work.place}/{self._work.id}"
        contents = {"order": self._order, "grace": self._grace, "key": key, "log_id": self._log.log_id}

        def seal() -> bytes:
            text = json.dumps(contents | {"parcel": self._cut.parcel()})
            return bytes(pyrage.encrypt(text.encode(), [pyrage.x25519.Recipient.from_str(seen["recipient"])]))

        async def chunks() -> AsyncIterator[bytes]:
            yield await in_thread(seal)

        return {
            "order": await self._storage.content.put(self._work.name, chunks()),
            "key_digest": digest(key),
        }

    async def _follow(self, order: dict[str, str]) -> TaskResult:
        began = heard = time.monotonic()
        give_up_at, gateway = None, f"the gateway {self._work.gateway}"
        lost = partial(TaskResult, "failed", interrupted=True)
        while True:
            with suppress(LogError):
                state = "stop" if self._stop.is_set() else "go"
                if self._work.state != "offered" and not board.is_fresh(self._work.seen):
                    return lost(f"this node was held up for so long that {gateway} has given it up")
                if state != self._work.state or board.now() - self._work.seen > board.POLL_SECONDS:
                    await self._post(state=state, **order)
                seen = await self._log.mark(
                    SEEN + self._work.place
                )  # first: a result comes before it lets go
                if result := await self._log.mark(RESULTS + self._work.id):
                    return TaskResult(**result)
                if seen is None or state_of(seen) == "silent":
                    return lost(f"{gateway} has died, lost its connection or had its token revoked")
                if self._work.id not in seen["holding"]:
                    return lost(f"{gateway} has given it up, having lost its connection")
                heard = time.monotonic()
            if time.monotonic() - heard > board.SILENT_AFTER:
                return lost(f"the log could not be used, so {gateway} has given it up")
            if self._stop.is_set():
                give_up_at = give_up_at or time.monotonic() + self._grace + board.POLL_SECONDS
                if time.monotonic() > give_up_at:
                    return lost(f"{gateway} did not stop it when asked")
            await asyncio.sleep(min(_SHORTEST_PAUSE + (time.monotonic() - began) / 20, _LONGEST_PAUSE))

    async def _post(self, **changes: Any) -> None:
        work = self._work.model_copy(update={**changes, "seen": board.now()})
        self._work = work.model_copy(update={"seen": self._work.seen})  # to be withdrawn even if this fails
        await self._log.append([], marks={work.name: work.model_dump()})
        self._work = work

    async def _withdraw(self) -> None:
        if self._work.id:
            with suppress(FerrybusError):  # then it goes stale, which ends the access too
                await board.withdraw(self._storage, self._work)
            self._work = self._work.model_copy(update={"id": ""})
