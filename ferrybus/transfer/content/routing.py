"""Choosing a file's routes, and taking it through a route's own steps.

A file with one delivery needs no plan, and its route's steps simply follow the transfer's. Otherwise the plan has a
delivery for each destination of each chosen route. Where the route has steps, that delivery awaits them and has their
input as its stored bytes. So one route's steps can fail, or be cut off by a kill, while the other routes go on.
"""

import asyncio
import hashlib
import uuid
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ferrybus.endpoints.sending_connection import SendingConnection
from ferrybus.foundation.grouping import once
from ferrybus.foundation.text import count
from ferrybus.processing_steps import BadContent, File, StepError
from ferrybus.transfer.content import payload
from ferrybus.transfer.content.payload import Payload
from ferrybus.transfer.content.plans import store
from ferrybus.transfer.content.reading import SourceReader
from ferrybus.transfer.content.scratch import Scratch
from ferrybus.transfer.content.sequences import number_routes
from ferrybus.transfer.content.steps import Branch, processed, through_steps
from ferrybus.transfer.context import Run
from ferrybus.transfer.definition import Destination, with_defaults
from ferrybus.transfer.faults import FileFault, Unfit
from ferrybus.transfer.members import name_failures
from ferrybus.transfer.record.intake_events import file_prepared
from ferrybus.transfer.record.state import Delivery, Pickup, Planned, key_of, output_of
from ferrybus.transfer.routes import Route, choose, fitting, foresee
from ferrybus.transfer.step_room import in_step_thread


async def routes_fitting(run: Run, file: File) -> set[Route]:
    routes = run.transfer.routes
    if not any(each.condition for each in routes):
        return set()
    if not any(each.looks_inside for each in routes):
        return fitting(routes, file, run.check_stop)
    try:
        return await in_step_thread(partial(fitting, routes, file, run.check_stop))
    except StepError as error:
        kind = Unfit if isinstance(error, BadContent) else FileFault
        raise kind(f"its routes cannot be chosen: {error}") from error


def routes_taking(run: Run, fit: Collection[Route], what: str) -> list[Route]:
    if chosen := choose(run.transfer.routes, fit):
        return chosen
    raise Unfit(f"no route takes {what}. Add one for it, or one with 'when: otherwise'.")


class Read(NamedTuple):
    """A source file after the transfer's steps."""

    outputs: Sequence[Payload]
    routes: Sequence[Collection[Route]]  # of each
    only_destination: Destination | None = None  # if there is one delivery, and it need not be stored
    is_final: bool = False  # the outputs have been through their route's steps too
    at_hand: Mapping[
        str, File
    ] = {}  # the outputs by their numbers, where that saves reading the stored copies


@asynccontextmanager
async def read_and_route(run: Run, pickup: Pickup, reader: SourceReader) -> AsyncIterator[Read]:
    transfer = run.transfer
    if not (transfer.fetches_first or transfer.has_routes or _only_destination(run, pickup, transfer.routes)):
        yield Read([payload.from_source(pickup, reader)], [transfer.routes])  # it is stored as it is read
        return
    async with AsyncExitStack() as stack:
        files = await stack.enter_async_context(processed(run, pickup, reader))
        routes = await _routes_of(run, pickup, reader, files)
        only = _only_destination(run, pickup, routes[0]) if is_one(files) else None
        is_final = only is not None
        if only and only.steps:
            try:
                files = await stack.enter_async_context(_through(run, pickup, only, only.key, "1", files[0]))
            except FileFault as fault:
                named = type(fault)(name_failures({only.key: fault}))
                if isinstance(named, Unfit):
                    named.add(pickup, reader.reading)
                raise named from fault
            routes, only = routes * len(files), only if is_one(files) else None
        outputs = [payload.from_step(run, pickup, file) for file in files]
        at_hand = (
            {str(number): file for number, file in enumerate(files, start=1)} if transfer.has_routes else {}
        )
        yield Read(outputs, routes, only, is_final, at_hand)


def is_one(outputs: Sequence[File | Payload]) -> bool:
    """Without a plan, nothing would record an output's folder."""
    return len(outputs) == 1 and not outputs[0].folder


def may_go_straight(run: Run, pickup: Pickup, destination: Destination) -> bool:
    """Whether its only output can go without being stored."""
    if run.transfer.settings.retain or destination.member or _needs_stored_copy(run, destination):
        return False
    if not destination.route.name:
        return True
    # A route's number must be on record first. And only a plan tells later runs which route to serve last.
    resumes = any(each.upload for each in pickup.deliveries.values() if each.member == destination.key)
    is_in_trouble = destination.key in run.members.put_off or (pickup.failures and not resumes)
    return not (destination.uses_sequence or is_in_trouble)


def _needs_stored_copy(run: Run, destination: Destination) -> bool:
    """A write that a crash cut short is completed from it, and a message is repeated from it.

    An object is there whole or not at all, and so is a request or a mail that cannot be repeated. Only a doubt
    needs their bytes, and a local source still has them then. But steps might give a request other bytes, and so
    another key.
    """
    connection, has_steps = destination.connection, run.transfer.steps or destination.steps
    if isinstance(connection, SendingConnection) and (
        destination.is_queue or connection.receiver.repeat_window or has_steps
    ):
        return True
    if connection.endpoint.atomic_write and destination.settings.if_exists != "append":
        return run.transfer.source.connection.is_remote
    return destination.writes_in_place


def streams_to(run: Run, pickup: Pickup) -> Destination | None:
    """Its only destination, if that is known without reading it and gets the source's bytes as they are."""
    transfer = run.transfer
    if transfer.streams and not (pickup.planned or pickup.deliveries):
        return transfer.destinations[""]
    # A fault of a server that it streams from would pass for the route's.
    if transfer.fetches_first or (transfer.has_routes and transfer.source.connection.is_remote):
        return None
    routes = foresee(transfer.routes, pickup.file_name, None)
    only = _only_destination(run, pickup, routes) if routes and all(routes.values()) else None
    # A direct write puts its hash on record before it begins.
    return only if only and not (only.steps or only.is_direct) else None


def _only_destination(run: Run, pickup: Pickup, routes: Collection[Route]) -> Destination | None:
    only, *others = (each for each in run.transfer.destinations.values() if each.route in routes)
    # An earlier try may have chosen otherwise. A plan then takes the place of what that has left.
    if others or pickup.planned or pickup.deliveries.keys() - {key_of(1, only.key)}:
        return None
    return only if may_go_straight(run, pickup, only) else None


async def _routes_of(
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


@asynccontextmanager
async def _through(
    run: Run,
    pickup: Pickup,
    destination: Destination,
    whose: str,
    number: str,
    file: File,
    given: Planned | None = None,
) -> AsyncIterator[list[File]]:
    """The route's steps, for that output of the transfer's. `given` is what the plan says of it, if there is one."""
    tag = hashlib.sha256(f"{number}:{whose}".encode()).hexdigest()[:12]
    macros = run.macros_for(pickup)
    if given:
        macros = replace(macros, guid=given.guid, sequence=given.sequence)
    branch = Branch(destination.steps, macros, whose, f"r{tag}", given.mode if given else pickup.mode)
    unused = Scratch(
        run.storage.scratch, run.check_stop
    )  # other routes may still need the space that has the file
    async with through_steps(run, pickup, file, unused, slice(None), branch) as files:
        yield files


class RouteSteps:
    """Runs them for a plan, during one try. Members whose steps are the same share one run of them."""

    def __init__(self, run: Run, pickup: Pickup, at_hand: Mapping[str, File]) -> None:
        self._run, self._pickup, self._at_hand = run, pickup, at_hand
        self._made: dict[tuple[str, str], asyncio.Task[list[Planned]]] = {}

    @asynccontextmanager
    async def outputs(self, destination: Destination, delivery: Delivery) -> AsyncIterator[list[Payload]]:
        run, pickup, given, number = self._run, self._pickup, delivery.planned, output_of(delivery.key)
        assert given
        with closing(Scratch(run.storage.scratch, run.check_stop)) as scratch:
            if (file := self._at_hand.get(number)) is None:
                file = await scratch.take(
                    given.name, run.storage.content.read(run.spool_of(pickup.id), given.sha256)
                )
                values = with_defaults(given.values, run.transfer.steps)
                file = replace(file, encoding=given.encoding, folder=given.folder, values=values)
            async with _through(run, pickup, destination, _whose(destination), number, file, given) as files:
                yield [payload.from_step(run, pickup, each)._replace(mode=given.mode) for each in files]

    async def prepare(
        self, waiting: Sequence[Delivery], outputs: Sequence[Payload] | None = None
    ) -> list[Delivery]:
        """Store all that one destination is to get, so that none of it goes unless all of it has passed.

        `outputs` are those of its only delivery, if its steps have just run.
        """
        run, pickup, key = self._run, self._pickup, waiting[0].member
        destination, plan = run.destination_of(pickup, waiting[0]), {}
        as_they_are = self._skipping_steps()
        for each in waiting:
            assert each.planned
            number, given = output_of(each.key), each.planned
            work = partial(self._stored, destination, each, outputs)
            made = (
                [given]
                if each.key in as_they_are
                else await once(self._made, (_whose(destination), number), work)
            )
            for index, output in enumerate(made):
                guid = uuid.uuid5(uuid.UUID(given.guid), f"route {index}") if index else given.guid
                plan[key_of(f"{number}.{index + 1}" if len(made) > 1 else number, key)] = output._replace(
                    destination=key,
                    guid=str(guid),
                    sequence=0 if index else given.sequence,
                    is_routed=True,
                    awaits_steps=False,
                    connection=destination.connection.label,
                )
        assert pickup.naming
        # An output that cannot be named, as for want of a value, takes no number. The next try runs the steps again.
        for output in plan.values():
            macros = run.transfer.macros(pickup.naming, output.name, output.values)
            destination.target(replace(macros, guid=output.guid), output.folder)
        plan, numbers, advance = number_routes(run, pickup, plan)
        outcome = f"stored {count(len(plan), 'output')}" if plan else "its steps left nothing"
        message = f"route {key}: {outcome} to deliver"
        await run.journal.commit(*advance, file_prepared(pickup, message, key, plan, numbers))
        return [pickup.deliveries[each] for each in plan]

    def _skipping_steps(self) -> set[str]:
        """The deliveries of a set's manifest, with `steps_for_manifest: false`."""
        run, pickup = self._run, self._pickup
        parts = (run.journal.ledger.pickups[each] for each in pickup.parts if pickup.bundle == "set")
        skipping = (each for each in parts if run.transfer.source.skips_steps(each.file_name, run.macros))
        return {key for each in skipping for key in each.bundled_as}

    async def _stored(
        self, destination: Destination, delivery: Delivery, outputs: Sequence[Payload] | None
    ) -> list[Planned]:
        assert delivery.planned
        async with self.outputs(destination, delivery) if outputs is None else nullcontext(outputs) as made:
            return [await store(self._run, self._pickup, each, has=delivery.planned.sha256) for each in made]


def _whose(destination: Destination) -> str:
    return destination.route.name if destination.shares_steps else destination.key
