"""What the audit trail says of a file besides its event, as the rest of its story is soon cleaned away."""

from collections.abc import Iterable, Mapping
from typing import Any

from ferrybus.bus.trail.records import PROVENANCE, as_partner, partner_name
from ferrybus.foundation.names import name_of
from ferrybus.transfer.record.fact import Fact
from ferrybus.transfer.record.state import Delivery, Pickup


def provenance(pickup: Pickup, key: str | None = None) -> dict[str, Any]:
    """Of the delivery with that key, or else of the whole file."""
    known = pickup.deliveries
    deliveries = [known[key]] if key in known else list(known.values())
    facts: dict[str, Any] = {
        "sender": partner_name(pickup.source),
        "receiver": receiver_of(pickup, deliveries),
        "source_sha256": pickup.reading and pickup.reading.sha256,
    }
    values = [output.values for each in deliveries if (output := each.staged or each.planned)]
    if not values and pickup.request:
        values = [each.values for each in pickup.request.files]
    if values and values[0]:
        shared = values[0].items()
        facts["values"] = {
            name: text for name, text in shared if all(each.get(name) == text for each in values)
        }
    if key in known:
        facts["route"] = deliveries[0].member
        if staged := deliveries[0].staged:
            facts |= {"name": name_of(staged.path), "path": staged.path, "sha256": staged.sha256}
            return _given(facts) | {"size": staged.size}
    return _given(facts)


def provenance_for(pickup: Pickup, data: Mapping[str, Any]) -> dict[str, Any]:
    """For an event with that data. It may be the first to tell what reading the source has shown."""
    facts = provenance(pickup, data.get("delivery"))
    if reading := data.get("reading"):
        facts["source_sha256"] = reading["sha256"]
        if "delivery" not in data:
            facts |= {"size": reading["size"], "sha256": reading["sha256"]}
    return facts | dict(data.get(PROVENANCE, {}))


def unstaged_for(fact: Fact, connection: str, values: Mapping[str, str]) -> Fact:
    """For the end of a delivery that may have neither a plan nor a staged file to tell of these."""
    known = _given({"receiver": as_partner(connection), "values": values})
    return fact._replace(data={**fact.data, PROVENANCE: known})


def receiver_of(pickup: Pickup, deliveries: Iterable[Delivery]) -> str:
    """Empty if they have several."""
    names = {
        partner_name(each.staged.endpoint)
        if each.staged
        else as_partner((each.planned and each.planned.connection) or each.member or pickup.destination)
        for each in deliveries
    } or {as_partner(pickup.destination)}
    return names.pop() if len(names) == 1 else ""


def _given(facts: dict[str, Any]) -> dict[str, Any]:
    return {key: each for key, each in facts.items() if each}
