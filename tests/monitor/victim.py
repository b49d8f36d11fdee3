"""For each number on standard input, forks a `ferrybus monitor` that gets SIGKILL at that step."""

import os
import signal
import sys
from itertools import count
from pathlib import Path

import aiosmtplib

from ferrybus.bus.content import LocalContentStore
from ferrybus.bus.sqlite.store import SqliteStore
from ferrybus.cli.main import execute
from ferrybus.config.checks.cross_checks import load_config

STEPS = {
    SqliteStore: ("acquire", "append", "release", "drop_cursor"),
    LocalContentStore: ("put", "release"),
    aiosmtplib.SMTP: ("connect", "mail", "rcpt", "data", "quit"),
}


def die_after_step(number):
    steps = count(1)

    def fatal(method):
        async def call(*arguments, **options):
            try:
                return await method(*arguments, **options)
            finally:
                if next(steps) == number:
                    os.kill(os.getpid(), signal.SIGKILL)

        return call

    for owner, names in STEPS.items():
        for name in names:
            setattr(owner, name, fatal(getattr(owner, name)))


if __name__ == "__main__":
    load_config(Path("ferrybus.yaml"))  # builds the models once
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            die_after_step(int(line))
            os._exit(execute(["monitor"]))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
