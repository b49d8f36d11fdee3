"""Choosing a file's routes, and taking its stored bytes through a route's own steps.

The plan has a delivery for each destination of each chosen route. Where the route has steps, that delivery awaits
them, and `file.prepared` later replaces it by their outputs. So one route's steps can fail, or be cut off by a
kill, while the other routes go on.
"""

import asyncio
import hashlib
import uuid
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from ferrybus.foundation.grouping import once
from ferrybus.foundation.text import count
from ferrybus.processing_steps import BadContent, File, StepError
from ferrybus.transfer.content import payload
from ferrybus.transfer.content.plans import store
from ferrybus.transfer.content.reading import SourceReader
from ferrybus.transfer.content.scratch import Scratch
from ferrybus.transfer.content.sequences import number_routes
from ferrybus.transfer.content.steps import Branch, through_steps
from ferrybus.transfer.context import Run
from ferrybus.transfer.definition import Destination
from ferrybus.transfer.faults import FileFault, Unfit
from ferrybus.transfer.record.intake_events import file_prepared
from ferrybus.transfer.record.state import Delivery, Pickup, Planned, output_of
from ferrybus.transfer.routes import Route, choose, fitting
from ferrybus.transfer.step_room import in_step_thread


async def routes_fitting(run: Run, file: File) -> set[Route]:
    routes = run.transfer.routes
    if not any(each.condition for each in routes):
        return set()
    try:
        return await in_step_thread(partial(fitting, routes, file, run.check_stop))
    except StepError as error:
        kind = Unfit if isinstance(error, BadContent) else FileFault
        raise kind(f"its routes cannot be chosen: {error}") from error


def routes_taking(run: Run, fit: Collection[Route], what: str) -> list[Route]:
    if chosen := choose(run.transfer.routes, fit):
        return chosen
    raise Unfit(f"no route takes {what}. Add one for it, or one with 'when: otherwise'.")


async def routes_of(
    run: Run, pickup: Pickup, reader: SourceReader, files: Sequence[File]
) -> list[list[Route]]:
    """For each output of the transfer's steps. If one has no route, none goes."""
    try:
        return [
            routes_taking(run, await routes_fitting(run, each), "it" if len(files) == 1 else each.name)
            for each in files
        ]
    except Unfit as fault:
        fault.add(pickup, reader.reading)
        raise


class Preparer:
    """Runs routes' steps during one try at a pickup. Members whose steps are the same share one run of them."""

    def __init__(self, run: Run, pickup: Pickup) -> None:
        self._run, self._pickup = run, pickup
        self._made: dict[tuple[str, str], asyncio.Task[list[Planned]]] = {}

    async def prepare(self, waiting: Sequence[Delivery]) -> list[Delivery]:
        """All that one destination is to get, so that none of it goes unless all of it has passed."""
        run, pickup, key = self._run, self._pickup, waiting[0].member
        destination, plan = run.destination_of(pickup, waiting[0]), {}
        whose = destination.route.name if destination.shares_steps else key
        as_they_are = self._skipping_steps()
        for each in waiting:
            assert each.planned
            number, given = output_of(each.key), each.planned
            work = partial(self._through_steps, destination, whose, number, given)
            made = [given] if each.key in as_they_are else await once(self._made, (whose, number), work)
            for index, output in enumerate(made):
                guid = uuid.uuid5(uuid.UUID(given.guid), f"route {index}") if index else given.guid
                plan[f"{number}.{index + 1}:{key}" if len(made) > 1 else each.key] = output._replace(
                    destination=key,
                    guid=str(guid),
                    sequence=0 if index else given.sequence,
                    is_routed=True,
                    awaits_steps=False,
                    connection=destination.connection.label,
                )
        plan, numbers, advance = number_routes(run, pickup, plan)
        outcome = f"stored {count(len(plan), 'output')}" if plan else "its steps left nothing"
        message = f"route {key}: {outcome} to deliver"
        await run.journal.commit(*advance, file_prepared(pickup, message, key, plan, numbers))
        return [pickup.deliveries[each] for each in plan]

    def _skipping_steps(self) -> set[str]:
        """The deliveries of a set's manifest, with `steps_for_manifest: false`."""
        run = self._run
        parts = (run.journal.ledger.pickups[each] for each in self._pickup.parts)
        skipping = (each for each in parts if run.transfer.source.skips_steps(each.file_name, run.macros))
        return (
            {key for each in skipping for key in each.bundled_as} if self._pickup.bundle == "set" else set()
        )

    async def _through_steps(
        self, destination: Destination, name: str, number: str, given: Planned
    ) -> list[Planned]:
        run, pickup = self._run, self._pickup
        tag = hashlib.sha256(f"{number}:{name}".encode()).hexdigest()[:12]
        macros = replace(run.macros_for(pickup), guid=given.guid, sequence=given.sequence)
        branch = Branch(destination.steps, macros, name, f"r{tag}", given.mode)
        with closing(Scratch(run.storage.scratch, run.check_stop)) as scratch:
            file = await scratch.take(
                given.name, run.storage.content.read(run.spool_of(pickup.id), given.sha256)
            )
            file = replace(file, encoding=given.encoding, folder=given.folder, values=given.values)
            async with through_steps(run, pickup, file, scratch, slice(None), branch) as files:
                outputs = [payload.from_step(run, pickup, each)._replace(mode=given.mode) for each in files]
                return [await store(run, pickup, each, has=given.sha256) for each in outputs]
