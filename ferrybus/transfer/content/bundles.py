"""A batch or a set on record: a pickup without a source, whose stored plan holds the bytes of several files.

One commit fixes the plan and ties each source file to it. Until then nothing has happened; from then on the
files need no reading, and are in no other bundle. A second commit closes the bundle and frees each file for
its own claim and disposal.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from ferrybus.bus.events import Event
from ferrybus.foundation.text import count
from ferrybus.transfer.content.plans import deliveries_of, what_is_stored
from ferrybus.transfer.content.retaining import retain_if_needed
from ferrybus.transfer.context import Run
from ferrybus.transfer.record.disposal_events import file_disposed
from ferrybus.transfer.record.fact import Fact, SourceRead
from ferrybus.transfer.record.intake_events import file_bundled, file_carried, file_found, file_planned
from ferrybus.transfer.record.state import Delivery, Naming, Pickup, Planned, output_of
from ferrybus.transfer.record.trouble_events import file_set_aside
from ferrybus.transfer.record.version import Version
from ferrybus.transfer.routes import Route

_PATHS_SHOWN = 10
_NO_SOURCE = {"address": "bundle://", "type": "bundle", "connection": "", "settings": None}


class Part(NamedTuple):
    pickup: Pickup
    read: SourceRead
    outputs: range | None  # its own, by their place in the plan; None if it is in all of them


def new_bundle(kind: Literal["batch", "set"], name: str, naming: Naming) -> Pickup:
    return Pickup(os.urandom(8).hex(), name, _NO_SOURCE, "", Version(None, None), naming=naming, bundle=kind)


def opening(run: Run, bundle: Pickup, files: int) -> Fact:
    return file_found(bundle, f"a {bundle.bundle} of {count(files, 'file')}", run.transfer.destination_label)


def sealing(
    run: Run, bundle: Pickup, outputs: Sequence[Planned], parts: Sequence[Part], routes: Collection[Route]
) -> list[Event | Fact]:
    """All of it takes the same routes."""
    chosen, source = [routes] * len(outputs), run.transfer.source
    plan, numbers, advance = deliveries_of(run, bundle, outputs, chosen)
    waivers = [  # a manifest is never held, so it has no say
        each.pickup.waived for each in parts if not source.is_manifest(each.pickup.file_name, run.macros)
    ]
    waived = frozenset.intersection(*waivers) if waivers else ()
    ids = [each.pickup.id for each in parts]
    facts = [
        file_planned(bundle, what_is_stored(run, chosen), plan, parts=ids, waived=waived, numbers=numbers)
    ]
    keys, each_has = list(plan), len(plan) // max(len(outputs), 1)
    for pickup, read, own in parts:
        its_keys = keys if own is None else keys[own.start * each_has : own.stop * each_has]
        facts.append(file_bundled(pickup, read, bundle, its_keys))
    return [*advance, *facts]


async def close(run: Run, bundle: Pickup) -> list[Fact]:
    await retain_if_needed(run, bundle, None)
    outcome = "is set aside" if bundle.set_aside else "is through"
    by_output = defaultdict[str, list[Delivery]](list)
    for delivery in bundle.deliveries.values():
        by_output[output_of(delivery.key)].append(delivery)
    freed = [_freeing(bundle, by_output, run.journal.ledger.pickups[each]) for each in bundle.parts]
    return [*freed, file_disposed(bundle, "unbundled", f"the {bundle.bundle} {outcome}")]


def _freeing(bundle: Pickup, by_output: Mapping[str, list[Delivery]], file: Pickup) -> Fact:
    label = f"the {bundle.bundle} {bundle.name} ({bundle.id})"
    own = [
        each
        for output in dict.fromkeys(map(output_of, file.bundled_as))
        for each in by_output.get(output, ())
    ]
    staged = [each.staged for each in own if each.state == "delivered" and each.staged]
    places = [each.path for each in staged[:_PATHS_SHOWN]]
    message = (
        f"went in {label} to {', '.join(places)}" if places else f"{label} is through without sending it"
    )
    paths = [each.path for each in staged]
    if bundle.set_aside:
        gone = f", after it had gone to {', '.join(places)}" if places else ""
        return file_set_aside(file, f"set aside with {label}{gone}; the source stays", bundle, paths)
    return file_carried(file, message, bundle, paths)
