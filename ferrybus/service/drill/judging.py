"""What some settings promise, whether the kills bore it out, and which others are worth a try."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from ferrybus.service.drill.target import Options
from ferrybus.service.drill.trial import Ground, Outcome, run_trial

HARMS = ("lost", "doubled", "partial", "in_doubt")


@dataclass(frozen=True)
class Promise:
    words: str
    tolerates: frozenset[str] = frozenset()  # of HARMS


@dataclass(frozen=True)
class Verdict:
    changes: Options  # to the configured settings; None removes a key
    promise: Promise
    outcomes: list[Outcome]  # first the delivery without a kill

    @property
    def kills(self) -> int:
        return sum(each.killed is not None for each in self.outcomes)

    @property
    def breaches(self) -> list[Outcome]:
        return [each for each in self.outcomes if _breaks(each, self.promise)]

    @property
    def holds(self) -> bool:
        return not self.breaches

    def total(self, harm: str) -> int:
        return sum(getattr(each, harm) for each in self.outcomes)


def _breaks(outcome: Outcome, promise: Promise) -> bool:
    tolerated = promise.tolerates if outcome.killed else ()
    return bool(outcome.error) or any(getattr(outcome, harm) for harm in HARMS if harm not in tolerated)


def in_words(changes: Options) -> str:
    return ", ".join(
        f"no {key}" if value is None else f"{key}: {json.dumps(value)}" for key, value in changes.items()
    )


def promise_of(ground: Ground, options: Options) -> Promise:
    resends = ground.target.in_doubt == "resend"
    doubt, harm = ("is sent again, perhaps twice", "doubled") if resends else ("is held in doubt", "in_doubt")
    unsure = f"after a crash, one that the receiver may have taken {doubt}"
    if ground.target.side == "destination":
        is_atomic = ground.scratch.connection.endpoint.atomic_write
        if not is_atomic and (options["publish"] == "direct" or options["if_exists"] == "append"):
            words = f"no file is lost, but the receiver can see a partial one; {unsure}"
            return Promise(words, frozenset({"partial", harm}))
        if is_atomic or not options["witness"]:
            return Promise(f"each file arrives whole; {unsure}", frozenset({harm}))
    return Promise("each file arrives whole and once, wherever ferrybus is killed")


async def try_settings(ground: Ground, changes: Options) -> Verdict:
    """Kill at step N, for rising N, until a delivery has no such step."""
    options = {**ground.target.options, **changes}
    verdict = Verdict(changes, promise_of(ground, options), [await run_trial(ground, options, None)])
    for step in count() if verdict.holds else ():
        outcome = await run_trial(ground, options, step)
        verdict.outcomes.append(outcome)
        if outcome.killed is None or (changes and not verdict.holds):  # one breach rules an alternative out
            break
    return verdict


def alternatives(ground: Ground, configured: Verdict) -> Iterator[Options]:
    """Changes that might do better than the configured settings, the strongest first."""
    options, seen = ground.target.options, [configured.changes]
    for wanted in _for_source(ground) if ground.target.side == "source" else _for_destination(ground):
        changes = {key: value for key, value in wanted.items() if options[key] != value}
        stronger = promise_of(ground, {**options, **changes}).tolerates < configured.promise.tolerates
        if changes not in seen and (stronger or not configured.holds):
            seen.append(changes)
            yield changes


def _for_destination(ground: Ground) -> Iterator[Options]:
    allows, options = ground.abilities.allows, ground.target.options
    if allows["rename"]:
        by_rename = {"publish": "rename", "witness": True}
        if allows["hidden_names"]:
            yield by_rename
            yield by_rename | {"temp_name": None, "temp_path": None}
        yield by_rename | {"temp_name": options["temp_name"] or "*.part", "temp_path": None}
    yield {"publish": "direct", "temp_name": None, "temp_path": None}


def _for_source(ground: Ground) -> Iterator[Options]:
    allows = ground.abilities.allows
    base: dict[str, object] = {} if allows["list"] else {"files": ["NAME"]}
    yield base
    base = base | {"claim_first": False}
    yield base
    if allows["remove"]:
        yield base | {"after": "delete"}
    yield base | {"after": "keep"}
