"""The bank that answers what it has received, the person who settles its answers, and the check of both.

Every delivery ends with a conclusion. None is accepted unless the bank has said so, and none is told twice. The bank's
last word on a file is what counts, but an acceptance after a refusal is unclear. `status` names all but acceptances,
until they are settled.
"""

import json
from collections import defaultdict
from itertools import pairwise

from tests.simulation.clock import CLOCK, HOUR
from tests.simulation.configuration import FETCHER
from tests.simulation.oracle import Violation

VERDICTS = {"ACCP": "accepted", "RJCT": "refused", "ODD": "unclear", "PDNG": None}
_SETTLEMENTS = {
    "refused": "--dismiss",
    "unmatched": "--dismiss",
    "overdue": "--refused",
    "unclear": "--refused",
}


def is_about_replies(concern):
    return concern["state"] in (*_SETTLEMENTS, "awaiting_reply") or concern.get("transfer") == FETCHER


class Answerer:
    def __init__(self, world):
        self._world, self._ferrybus = world, world.ferrybus
        self._said = defaultdict(list)  # by key: the codes, in the order in which the bank meant them
        self._written, self._held_back = [], []
        self._number = 0
        self._restored_at = 0
        (world.site / "acks").mkdir(parents=True, exist_ok=True)

    def answer(self, which, codes, *, held_back):
        """One file, with a line for each of several keys. One that is held back is overtaken by later ones."""
        keys = list(dict.fromkeys(self._arrivals()))[::-1]
        lines = []
        for key, code in zip(keys[which % len(keys) :] if keys else (), codes, strict=False):
            self._number += 1
            self._said[key].append(code)
            lines.append(f"text={key} code={code} number={self._number}\n")
        if lines:
            self._held_back.append("".join(lines)) if held_back else self._offer("".join(lines))

    def offer_again(self, which):
        if self._written:
            self._offer(self._written[which % len(self._written)])

    def offer_the_rest(self):
        while self._held_back:
            self._offer(self._held_back.pop())

    def fetch(self, killed_at):
        if killed_at:
            self._world.kill_after_commit(killed_at, "run", FETCHER)
        else:
            self._ferrybus("run", FETCHER)

    def settle(self):
        for concern in self._concerns() if self._world.state_is_there else ():
            if option := _SETTLEMENTS.get(concern["state"]):
                id = concern["advice"].rpartition("ferrybus settle ")[2].split()[0]
                self._ferrybus("settle", id, option)

    def note_restore(self):
        """Excused: a restored log knows nothing of the replies that were fetched after its backup."""
        self._restored_at = CLOCK.steady

    def check_the_end(self):
        self.offer_the_rest()
        for _ in range(3):
            CLOCK.advance(2 * HOUR)
            self._ferrybus("run", FETCHER)
            for concern in self._concerns():
                if concern["state"] == "held":  # since a restore
                    self._ferrybus("release", concern["id"])
        CLOCK.advance(
            max(0, max(wall for _, _, wall in CLOCK.history) / 10**9 - 6 * HOUR - CLOCK.wall) + 9 * HOUR
        )
        concerns = self._concerns()
        if left := [each for each in concerns if each["state"] not in _SETTLEMENTS]:
            raise Violation("unanswered", f"these are neither answered nor overdue: {left}")
        records = [json.loads(each["text"]) for each in self._ferrybus("audit", "list", "--json").json]
        deliveries, told = defaultdict(list), defaultdict(list)
        for each in records:
            data = each["data"]
            if each["type"].startswith("reply."):
                told[each["file"], data.get("of") or each["event"]].append(each)
            elif each.get("outcome") == "delivered" and data.get("receiver") == "bank":
                deliveries[data["values"]["text"]].append((each["file"], data["delivery"]))
        for key, own in deliveries.items():
            for delivery in own:
                self._check_delivery(key, told[delivery], concerns, is_only=len(own) == 1)

    def _check_delivery(self, key, records, concerns, *, is_only):
        kinds = [each["type"].removeprefix("reply.") for each in records]
        conclusions = [each for each in kinds if each != "settled"]
        said = list(filter(None, map(VERDICTS.get, self._said[key])))
        if not conclusions:
            raise Violation("unconcluded", f"{key} was delivered, and is neither answered nor overdue")
        if unsaid := {"accepted", "refused"}.intersection(conclusions).difference(said):
            raise Violation("unsaid", f"{key} is {unsaid}, but the bank has said only {said}")
        repeats = any(first == second in ("accepted", "overdue") for first, second in pairwise(conclusions))
        if repeats or conclusions.count("refused") > said.count("refused"):
            raise Violation("told twice", f"{key} has been {conclusions}")
        shown = [each["state"] for each in concerns if each["id"] == records[0]["file"]]
        if kinds[-1] in _SETTLEMENTS and kinds[-1] not in shown:
            raise Violation("unshown", f"{key} is {kinds[-1]}, and `status` says {shown}")
        # Excused: which of several files with one key a reply is for, no tool can know.
        arrivals = self._arrivals().get(key, ())
        is_plain = is_only and len(arrivals) == 1 and arrivals[0] > self._restored_at
        last = said[-1] if said else "overdue"
        if is_plain and conclusions[-1] != ("unclear" if last == "accepted" and "refused" in said else last):
            raise Violation("misanswered", f"{key} has been {conclusions}, and the bank has said {said}")

    def _arrivals(self):
        """When the bank got a file, by the key of its first record."""
        found = defaultdict(list)
        for each in self._world.receiver.arrivals:
            for record in each.records if each.volume == "bank" else ():
                if record == next(first for first in each.records if first.text == record.text):
                    found[f"{record.text:04}"].append(each.at)
        return found

    def _offer(self, content):
        self._written.append(content)
        (self._world.site / f"acks/{len(self._written)}.txt").write_text(content)

    def _concerns(self):
        return list(filter(is_about_replies, self._ferrybus("status", "--json").json))
