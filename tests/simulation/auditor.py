"""The oracle's check of the audit trail: it verifies, and has each delivery once, whatever was cleaned or restored."""

import hashlib
import json
from collections import Counter

from tests.simulation.clock import CLOCK
from tests.simulation.oracle import Violation


class Auditor:
    def __init__(self, world):
        self._world = world
        self._logged = set()  # the ids of the events of deliveries that the log has had
        self._backed_up = set()
        self._checkpoints = []
        self._restored_at = 0

    def read_the_log(self):
        """Before it is cleaned."""
        if self._world.state_is_there:
            events = self._world.ferrybus("events", "--all", "--json", "--filter", _DELIVERIES).json
            self._logged |= {
                each["id"] for each in events if each["data"].get("decision") in (None, "delivered")
            }

    def take_checkpoint(self):
        path = self._world.root / f"checkpoint-{CLOCK.steady}-{len(self._checkpoints)}"
        path.unlink(missing_ok=True)
        is_taken = (
            self._world.state_is_there and not self._world.ferrybus("audit", "checkpoint", "-o", path).code
        )
        return [path] if is_taken else []

    def note_backup(self, checkpoint):
        self.read_the_log()
        self._backed_up = set(self._logged)
        self._checkpoints += checkpoint

    def note_restore(self):
        """Excused: a restored trail lacks what came after its backup."""
        self._logged, self._restored_at = set(self._backed_up), CLOCK.steady

    def check_the_end(self):
        ferrybus = self._world.ferrybus
        verdict = ferrybus("verify", *(f"--checkpoint={each}" for each in self._checkpoints))
        if verdict.code:
            raise Violation("unverified", verdict.out + verdict.err)
        self.read_the_log()
        records = [json.loads(each["text"]) for each in ferrybus("audit", "list", "--json").json]
        deliveries = [each for each in records if each.get("outcome") == "delivered"]
        if Counter(each["event"] for each in deliveries) != Counter(self._logged):
            raise Violation(
                "unrecorded", f"the log has had {len(self._logged)} deliveries, the trail {len(deliveries)}"
            )
        for key, times in Counter((each["file"], each["data"]["delivery"]) for each in deliveries).items():
            if times > 1:
                raise Violation("recorded twice", f"the trail has the delivery {key} {times} times")
        self._check_arrivals(records)

    def _check_arrivals(self, records):
        """The receiver is the witness that does not depend on the log. It cannot tell where an append began."""
        if self._world.configuration.if_exists == "append":
            return
        recorded = Counter(
            each["data"].get("sha256") for each in records if each.get("outcome") in ("delivered", "in_doubt")
        )
        for arrival in self._world.receiver.arrivals:
            sha256 = hashlib.sha256(arrival.content).hexdigest()
            recorded[sha256] -= arrival.at > self._restored_at
            if recorded[sha256] < 0:
                raise Violation("unrecorded", f"{arrival.name} has arrived more often than the trail says")


_DELIVERIES = 'Type = "file.delivered" Or Type = "file.resolved"'
