"""`ferrybus move-log`."""

import asyncio
from argparse import Namespace
from dataclasses import asdict

from ferrybus.bus.postgres.address import Address
from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE
from ferrybus.config.loading import read_home
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.text import count


def move_log(options: Namespace) -> int:
    home = read_home(options.config)
    if home.log is None:
        raise UsageError(
            "the configuration has no 'log'. Add the database there: log: postgresql://HOST/DATABASE"
        )
    Address.parse(url := home.log.reveal())  # first, as it says what to do if psycopg is missing
    from ferrybus.service.storage.moving import move

    moved = asyncio.run(move(home, url))
    if options.json:
        output.say_json(asdict(moved))
        return DONE
    if moved.events is None:
        output.say(f"The log is in {moved.log} already.")
    else:
        output.say(f"Moved and compared {count(moved.events, 'event')}. The log is now in {moved.log}.")
    if moved.copies is not None:
        output.say(
            f"Copied {count(moved.copies, 'stored file')}. {home.state / 'content'} is no longer used."
        )
    return DONE
