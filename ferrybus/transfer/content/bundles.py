"""A batch or a set on record: a pickup without a source, whose stored plan holds the bytes of several files.

One commit fixes the plan and ties each source file to it. Until then nothing has happened; from then on the
files need no reading, and are in no other bundle. A second commit closes the bundle and frees each file for
its own claim and disposal.
"""

import os
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from ferrybus.bus.events import Event
from ferrybus.foundation.text import count
from ferrybus.transfer.content.plans import deliveries_of
from ferrybus.transfer.content.retaining import retain_if_needed
from ferrybus.transfer.context import Run
from ferrybus.transfer.record.state import Naming, Pickup, Planned
from ferrybus.transfer.record.version import Version

_PATHS_SHOWN = 10
_NO_SOURCE = {"address": "bundle://", "type": "bundle", "connection": "", "settings": None}


class Part(NamedTuple):
    pickup: Pickup
    facts: dict[str, Any]  # of its reading
    outputs: range | None  # its own, by their place in the plan; None if it is in all of them


def new_bundle(kind: Literal["batch", "set"], name: str, naming: Naming) -> Pickup:
    return Pickup(os.urandom(8).hex(), name, _NO_SOURCE, "", Version(None, None), naming=naming, bundle=kind)


def opening(run: Run, bundle: Pickup, files: int, failures: int = 0) -> Event:
    assert bundle.naming
    data: dict[str, Any] = {"source": bundle.source, "path": "", "version": bundle.version, "marker": None}
    data |= {"naming": bundle.naming._asdict(), "bundle": bundle.bundle, "failures": failures}
    if only := run.transfer.destinations.get(""):
        data["destination"] = only.connection.label
    return run.journal.file_event(bundle, "file.found", f"a {bundle.bundle} of {count(files, 'file')}", data)


def sealing(run: Run, bundle: Pickup, outputs: Sequence[Planned], parts: Sequence[Part]) -> list[Event]:
    journal, plan = run.journal, deliveries_of(run, outputs)
    source = run.transfer.source  # a manifest is never held, so it has no say
    waivers = [
        each.pickup.waived for each in parts if not source.is_manifest(each.pickup.file_name, run.macros)
    ]
    waived = sorted(frozenset.intersection(*waivers)) if waivers else []
    data = {"plan": plan, "parts": [part.pickup.id for part in parts], "waived": waived}
    events = [
        journal.file_event(bundle, "file.planned", f"stored {count(len(outputs), 'output')} to deliver", data)
    ]
    keys, each_has = list(plan), len(run.transfer.destinations)
    for pickup, facts, own in parts:
        tie = {
            "bundle_id": bundle.id,
            "deliveries": keys if own is None else keys[own.start * each_has : own.stop * each_has],
            "sha256": facts["reading"]["sha256"],
        }
        message = f"it goes in the {bundle.bundle} {bundle.name} ({bundle.id})"
        events.append(journal.file_event(pickup, "file.bundled", message, facts | tie))
    return events


async def close(run: Run, bundle: Pickup) -> None:
    await retain_if_needed(run, bundle, None)
    journal = run.journal
    files = [journal.ledger.pickups[each] for each in bundle.parts]
    outcome = "is set aside" if bundle.set_aside else "is through"
    closing = journal.file_event(
        bundle, "file.disposed", f"the {bundle.bundle} {outcome}", {"action": "unbundled"}, effect="close"
    )
    await journal.commit(*(_freeing(run, bundle, each) for each in files), closing)
    run.to_clear_away += files


def _freeing(run: Run, bundle: Pickup, file: Pickup) -> Event:
    label = f"the {bundle.bundle} {bundle.name} ({bundle.id})"
    own = [bundle.deliveries[key] for key in file.bundled_as]
    staged = [each.staged for each in own if each.state == "delivered" and each.staged]
    places = [each.path for each in staged[:_PATHS_SHOWN]]
    message = (
        f"went in {label} to {', '.join(places)}" if places else f"{label} is through without sending it"
    )
    data = {"bundle_id": bundle.id, "paths": [each.path for each in staged]}
    if bundle.set_aside:
        gone = f", after it had gone to {', '.join(places)}" if places else ""
        return run.journal.file_event(
            file, "file.set_aside", f"set aside with {label}{gone}; the source stays", data
        )
    return run.journal.file_event(file, "file.carried", message, data)
