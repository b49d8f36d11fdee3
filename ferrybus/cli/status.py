"""`ferrybus status`."""

import shlex
from argparse import Namespace
from dataclasses import asdict

from ferrybus.bus.events import Event
from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE, FAILED
from ferrybus.cli.mail_status import Backlog, show_monitor
from ferrybus.foundation.text import count
from ferrybus.log_addins.records import AddinStatus
from ferrybus.routines.attention import RoutineConcern
from ferrybus.service.operations.status import find_status
from ferrybus.transfer.actions.status import Concern


async def status(options: Namespace) -> int:
    found = await find_status(options.config)
    if found.error:
        output.complain(f"error: {found.error}", "error")
    for concern in found.concerns:
        _show_concern(concern, as_json=options.json)
    for name in found.disabled:
        detail = "Its files stay as they are until it is enabled."
        facts = {"transfer": name, "state": "disabled", "detail": detail}
        output.answer(facts, f"disabled: {name}. {detail}", "error", as_json=options.json)
    if found.refusal:
        _show_refusal(found.refusal, as_json=options.json)
    for event in found.missed:
        _show_miss(event, as_json=options.json)
    for each in found.routines:
        _show_routine(each, as_json=options.json)
    for event in found.paused_connections:
        _show_pause(event, as_json=options.json)
    for event in found.failing_inputs:
        _show_input(event, as_json=options.json)
    for event in found.mailbox_troubles:
        facts = {"mailbox": event.headers["mailbox"], "state": "failing", **event.data}
        output.answer(facts | {"since": event.time}, event.message, "error", as_json=options.json)
    for addin in found.addins:
        _show_addin(addin, as_json=options.json)
    for monitor in found.monitors:
        show_monitor(monitor, as_json=options.json)
    if found.unconfirmed:
        _show_unconfirmed(found.unconfirmed, as_json=options.json)
    Backlog(found.mails, found.outages).show(as_json=options.json)
    if found.ok and not (
        found.concerns or found.routines or found.paused_connections or found.unconfirmed or options.json
    ):
        output.say("Nothing needs attention.")
    return DONE if found.ok else FAILED


def _show_concern(concern: Concern, *, as_json: bool) -> None:
    if as_json:
        output.say_json(asdict(concern))
        return
    tries = f", {count(concern.failures, 'time')}" if concern.failures > 1 else ""
    since = (
        f", since {output.local_time(concern.since)}" if concern.since and concern.state != "failed" else ""
    )
    file = f": {concern.name}  (id {concern.id}{tries}{since})" if concern.id else ""
    output.say(
        f"{concern.state.replace('_', ' ')}: {concern.transfer}{file}",
        "error" if concern.is_fault else "info",
    )
    if concern.detail != concern.verdict:
        output.say(f"  {concern.detail}")
    for line in " ".join(filter(None, [concern.verdict, concern.advice])).split("\n"):
        output.say(f"  {line}")


def _show_refusal(event: Event, *, as_json: bool) -> None:
    facts = {"state": "config_refused", "mistakes": event.data["mistakes"], "since": event.time}
    output.answer(facts, event.message, "error", as_json=as_json)


def _show_miss(event: Event, *, as_json: bool) -> None:
    facts = {"transfer": event.headers["transfer"], "state": "missing", "detail": event.message}
    if as_json:
        output.say_json(facts | {"since": event.time})
    else:
        output.say(f"missing: {facts['transfer']}", "error")
        output.say(f"  {event.message}")


def _show_routine(concern: RoutineConcern, *, as_json: bool) -> None:
    if as_json:
        output.say_json(asdict(concern))
        return
    since = f", since {output.local_time(concern.since)}" if concern.since else ""
    output.say(f"{concern.state}: {concern.routine}{since}", "error" if concern.is_fault else "info")
    output.say(f"  {concern.detail}")
    output.say(f"  {concern.advice}")


def _show_pause(event: Event, *, as_json: bool) -> None:
    name = event.headers["connection"]
    if as_json:
        facts = {"connection": name, "state": "paused", "detail": event.message, "since": event.time}
        output.say_json(facts | {"until": event.data.get("until")})
    else:
        output.say(f"paused: connection {name}, since {output.local_time(event.time)}")
        output.say(f"  {event.message}")
        output.say(f"  ferrybus resume --connection {shlex.quote(name)}")


def _show_input(event: Event, *, as_json: bool) -> None:
    facts = {"input": event.headers["input"], "state": "failing", "error": event.data["error"]}
    output.answer(facts | {"since": event.time}, event.message, "error", as_json=as_json)


def _show_unconfirmed(accounts: str, *, as_json: bool) -> None:
    if as_json:
        output.say_json({"state": "unconfirmed", "detail": accounts})
    else:
        output.say(f"unconfirmed: {accounts}")
        output.say(
            "  Since the restore, none works without `ferrybus user confirm` or `ferrybus token confirm`."
        )


def _show_addin(addin: AddinStatus, *, as_json: bool) -> None:
    if as_json:
        output.say_json(asdict(addin))
        return
    since = f", since {output.local_time(addin.waiting_since)}" if addin.waiting_since else ""
    output.say(
        f"addin {addin.addin}: {addin.state}, lag {addin.lag:,}{since}", "error" if addin.is_fault else "info"
    )
    if addin.error:
        output.say(f"  {addin.error}")
    if stuck := addin.stuck_at:
        output.say(f"  It is stuck at event {stuck.position}, {stuck.type}: {stuck.message}")
        output.say(f"  To go on without it: ferrybus addin skip {addin.addin} {stuck.position}")
    if addin.set_aside:
        output.say(
            f"  {count(addin.set_aside, 'event')} set aside: ferrybus addin aside|retry|drop {addin.addin}"
        )
