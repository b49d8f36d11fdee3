"""The log's format in the schema `ferrybus`, and the way from each older format to the present one."""

from importlib.resources import files
from typing import NamedTuple

from ferrybus.bus.postgres.link import DatabaseLink, Deadline
from ferrybus.bus.postgres.trail import start_trail
from ferrybus.bus.store import LogError

FORMAT = 2  # format_N.sql leads from N - 1 to N

_OPENING_SECONDS = 10.0  # less than for a call: a command with a wrong address should say so soon
_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'ferrybus'"
# One statement, under the writers' lock: a kill leaves the old format whole, and of two who try, one does it.
_STEP = """SET LOCAL lock_timeout = '2s'; DO $step$ BEGIN
    PERFORM pg_advisory_xact_lock(1718776441, 0);
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'ferrybus') THEN CREATE SCHEMA ferrybus; END IF;
    IF EXISTS (SELECT FROM pg_tables WHERE schemaname = 'ferrybus' AND tablename = 'identity') THEN
        IF (SELECT format FROM ferrybus.identity) >= {number} THEN RETURN; END IF;
    END IF;
    EXECUTE $script${script}$script$;
    UPDATE ferrybus.identity SET format = {number};
END $step$"""


class Identity(NamedTuple):
    log_id: str
    format: int
    is_arriving: bool


def identify(link: DatabaseLink) -> Identity | None:
    """None if the database has no log. Only reads, so what it refuses stays as it was."""
    tables = {name for (name,) in link.run("open", _TABLES, deadline=Deadline.after(_OPENING_SECONDS))}
    if "identity" not in tables:
        return None
    rows = link.run("open", "SELECT log_id, format, is_arriving FROM ferrybus.identity")
    if not rows:
        raise LogError(f"the log {link.address} has lost its id. Restore the database from a backup.")
    if (found := Identity(*rows[0])).format > FORMAT:
        raise LogError(
            f"{link.address} has format {found.format}, which is newer than this ferrybus reads ({FORMAT}). "
            "Upgrade ferrybus. The log was not changed."
        )
    return found


def set_up(link: DatabaseLink, found: Identity | None) -> Identity:
    while found is None or found.format < FORMAT:
        number = found.format + 1 if found else 1
        script = files(__package__).joinpath(f"format_{number}.sql").read_text()
        step = _STEP.format(number=number, script=script)
        link.run("set up", step, deadline=Deadline.after(600), answer_within=600)
        found = identify(link)
    return found


def bind(link: DatabaseLink, log_id: str) -> None:
    """From now on, the link works with this log in this format, or not at all."""
    if not log_id.isalnum():
        raise LogError(f"the id of the log {link.address} is damaged. Restore the database from a backup.")
    link.greeting = (
        f"SET ferrybus.format = {FORMAT}; SET ferrybus.log_id = '{log_id}'; SELECT ferrybus.greet('{log_id}')"
    )
    link.run("open", link.greeting)


def enter(link: DatabaseLink, *, create: bool, upgrade: bool) -> Identity | None:
    """Bind the link to its database's log. None if there is no log, and none is to be made."""
    found = identify(link)
    if not create and found is None:
        return None
    # Format 2 only adds the trail. So a command can use an older log, and lock out no node that is at work.
    if upgrade or found is None:
        found = set_up(link, found)
    if found.is_arriving:
        raise LogError(
            f"a log is being moved into {link.address}. If that was cut off, run `ferrybus move-log` again."
        )
    bind(link, found.log_id)
    if upgrade:
        start_trail(link)
    return found
