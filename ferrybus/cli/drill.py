"""`ferrybus drill`."""

import asyncio
import json
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE, FAILED
from ferrybus.cli.signals import stop_on_signal
from ferrybus.config.checks.cross_checks import load_config
from ferrybus.config.model import Config
from ferrybus.endpoints.closures import Closed
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.text import count
from ferrybus.service.drill.abilities import Abilities
from ferrybus.service.drill.conducting import Report, conduct
from ferrybus.service.drill.judging import HARMS, Verdict, in_words
from ferrybus.service.drill.target import Target, choose_target
from ferrybus.service.drill.trial import Outcome
from ferrybus.service.pausing import pauses_to_keep
from ferrybus.service.storage.opening import open_storage

_CLEAN_UP_SECONDS = 120.0


async def _require_open(config: Config, target: Target, *, even_if_paused: bool) -> None:
    if window := target.endpoint.connect().closure:
        raise UsageError(f"{Closed(window)}. Drill it when it is open.")
    if target.endpoint.name and not even_if_paused:
        async with open_storage(config.home, create=False) as storage:
            if pause := (await pauses_to_keep(config, storage.log)).get(target.endpoint.name):
                raise UsageError(f"{Closed(pause)}. Resume it, or add --even-if-paused.")


def drill(options: Namespace) -> int:
    config = load_config(options.config)
    target = choose_target(config, options.name, options.side, options.member)

    async def stoppably() -> Report:
        await _require_open(config, target, even_if_paused=options.even_if_paused)
        tell = output.complain if options.json else output.say
        return await conduct(config, target, options.path, stop_on_signal(lambda: _CLEAN_UP_SECONDS), tell)

    report = asyncio.run(stoppably())
    if options.json:
        output.say_json(_as_json(report))
    else:
        _show(report)
    if report.error:
        raise report.error
    return DONE if report.holds else FAILED


def _show(report: Report) -> None:
    if report.abilities:
        _show_abilities(report.abilities)
    for verdict in report.verdicts:
        _show_verdict(verdict)
    if report.verdicts and not report.error:
        _show_conclusion(report)
    for note in report.notes:
        output.say(note)
    if report.left_behind:
        output.say(
            f"Could not remove {count(len(report.left_behind), 'item')}, safe to delete by hand:", "warning"
        )
        for path in report.left_behind:
            output.say(f"  {path}")
    elif report.abilities:
        output.say("All test files have been removed.")


def _show_abilities(abilities: Abilities) -> None:
    output.say()
    for name, allowed in abilities.allows.items():
        output.say(f"  {name.replace('_', ' '):26}{'yes' if allowed else 'no: ' + abilities.refusals[name]}")
    offset = abilities.clock_offset
    output.say(f"  {'clock offset':26}{'not known' if offset is None else f'{round(offset):+d} s'}")
    output.say()


def _show_verdict(verdict: Verdict) -> None:
    which = f"With {in_words(verdict.changes)}" if verdict.changes else "As configured"
    harms = ", ".join(f"{verdict.total(harm)} {harm.replace('_', ' ')}" for harm in HARMS)
    if not verdict.kills:
        output.say(f"{which}: fails even without a kill: {_harm(verdict.outcomes[0])}")
        return
    output.say(f"{which}: {count(verdict.kills, 'kill')}; {harms}.")
    for outcome in verdict.breaches:
        output.say(
            f"  {f'killed {outcome.killed}' if outcome.killed else 'without a kill'}: {_harm(outcome)}"
        )


def _harm(outcome: Outcome) -> str:
    harms = [harm.replace("_", " ") for harm in HARMS if getattr(outcome, harm)]
    return "; ".join(filter(None, [*harms, outcome.error]))


def _show_conclusion(report: Report) -> None:
    configured, advice = report.verdicts[0], report.advice
    output.say()
    if configured.holds:
        output.say(f"The guarantee holds here: {configured.promise.words}. The settings work as they are.")
    else:
        output.say("The configured settings do not keep their guarantee here.", "error")
    if advice:
        output.say(f"With these settings, {advice.promise.words}:")
        for line in ("", *_yaml(report, advice), ""):
            output.say(line)
    elif not configured.holds:
        output.say("No other settings that the drill knows work here either.")


def _yaml(report: Report, advice: Verdict) -> list[str]:
    lines = [f"    {report.target.side}:"]
    for key, value in advice.changes.items():
        hint = "  # the names of your files, in place of match or mask" if key == "files" else ""
        lines.append(f"      # remove {key}" if value is None else f"      {key}: {json.dumps(value)}{hint}")
    return lines


def _as_json(report: Report) -> dict[str, Any]:
    target, advice = report.target, report.advice
    return {
        "transfer": target.transfer,
        "side": target.side,
        "member": target.member or None,
        "scratch": report.place,
        "holds": report.holds,
        **asdict(report.abilities or Abilities()),
        "tried": [
            {
                "changes": each.changes,
                "guarantee": each.promise.words,
                "holds": each.holds,
                "kills": each.kills,
                **{harm: each.total(harm) for harm in HARMS},
                "trials": [asdict(outcome) for outcome in each.outcomes],
            }
            for each in report.verdicts
        ],
        "advice": advice and advice.changes,
        "yaml": advice and "\n".join(_yaml(report, advice)) + "\n",
        "notes": report.notes,
        "left_behind": report.left_behind,
        "error": report.error and str(report.error),
    }
