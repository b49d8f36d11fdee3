"""`ferrybus schedule`."""

from argparse import Namespace
from datetime import date, datetime

from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE
from ferrybus.config.checks.cross_checks import load_config
from ferrybus.foundation import clock
from ferrybus.foundation.errors import UsageError, require_known
from ferrybus.routines.schedules.times import Zone, instant_of, local


def schedule(options: Namespace) -> int:
    config, name = load_config(options.config, only=()), options.name
    require_known("transfer or routine", name, config.routines)
    if why := config.why_disabled(name):
        raise UsageError(why)
    if not (found := config.routines[name].schedule):
        raise UsageError(f"'{name}' has no schedule. Add one, such as 'schedule: {{at: \"06:30\"}}'.")
    moment = clock.now() if options.after is None else _moment(options.after, found.rules[0].zone)
    for _ in range(options.count):
        if not (due := found.next_after(moment)):
            output.complain(f"{name} is not due after {moment.isoformat(timespec='seconds')}.")
            break
        if not output.answer({"name": name, "time": due}, due.isoformat(), as_json=options.json):
            break
        moment = due
    return DONE


def _moment(text: str, zone: Zone) -> datetime:
    """Without an offset, it is in the schedule's zone."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        moment = None
    if not (moment and date(1970, 1, 2) < moment.date() < date(9998, 1, 1)):
        raise UsageError(
            f"--after: '{text}' is not a usable time. Write one like 2027-03-28, '2027-03-28 06:30' or "
            "2027-03-28T06:30:00+02:00."
        )
    if moment.tzinfo:
        return moment
    return local(
        instant_of(moment.date(), moment.hour * 3600 + moment.minute * 60 + moment.second, zone), zone
    )
