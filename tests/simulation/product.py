"""ferrybus, through its commands alone. They run in this process, or in a fork of it that can be killed."""

import io
import json
import os
import pickle
import random
import signal
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from functools import lru_cache
from typing import NamedTuple
from unittest import mock

from argon2 import PasswordHasher


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return [json.loads(line) for line in self.out.splitlines()]


KILLED = Outcome(-signal.SIGKILL, "", "")


@contextmanager
def shortcuts():
    """Most of the time would go on reading the same configuration, building the same parser, hashing and polling.

    Enter it before the commands' modules are imported, as they bind these functions.
    """
    from ferrybus.cli import main
    from ferrybus.config import loading
    from ferrybus.config.checks import cross_checks
    from ferrybus.routines import controls

    readers = [(cross_checks, "load_config"), (loading, "read_names"), (loading, "read_home")]
    with ExitStack() as stack:
        for module, name in readers:
            stack.enter_context(mock.patch.object(module, name, _once_per_version(getattr(module, name))))
        stack.enter_context(mock.patch.object(main, "build_parser", lru_cache(main.build_parser)))
        stack.enter_context(mock.patch.object(controls, "_CANCEL_POLL", 60))
        from ferrybus.service.accounts import passwords
        from ferrybus.service.workers.pool import Workers

        stack.enter_context(mock.patch.object(Workers, "perform", _perform_here))
        stack.enter_context(mock.patch.object(passwords, "HASHER", PasswordHasher(1, 8, 1)))
        yield


async def _perform_here(workers, *task):
    """A worker would live in real time, and the wait for it would time out at once."""
    from ferrybus.service.workers.task_runner import Performer

    return await Performer(workers._config, workers._storage, workers._observer).perform(*task)


def _once_per_version(read):
    """As under `serve`, where one reading serves many runs."""

    @lru_cache(8)
    def remembered(path, content, options):
        return read(path, **json.loads(options))

    return lambda path, **options: remembered(path, path.read_bytes(), json.dumps(options))


class Product:
    def __init__(self, config, narrate):
        self.config = config
        self._narrate = narrate
        self._commands = 0

    def __call__(self, *arguments, config=None, typed=""):
        from ferrybus.cli.main import execute

        self._commands += 1
        out, err = io.StringIO(), io.StringIO()
        ids = random.Random(self._commands).randbytes  # they decide the order of some work
        keyboard = mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(typed.encode())))
        with redirect_stdout(out), redirect_stderr(err), keyboard, mock.patch.object(os, "urandom", ids):
            code = execute([*map(str, arguments), "-c", str(config or self.config)])
        if arguments[0] != "trace":
            self._narrate(f"$ ferrybus {' '.join(map(str, arguments))}\n{err.getvalue()}{out.getvalue()}")
        return Outcome(code, out.getvalue(), err.getvalue())

    def in_fork(self, work, observations):
        """`work(die)` runs in a child. Returns its outcome, and what `observations()` gave in the child at its end."""
        reader, writer = os.pipe()

        def die(outcome=KILLED):
            with open(writer, "wb") as pipe:
                pickle.dump((outcome, observations()), pipe)
            os.kill(os.getpid(), signal.SIGKILL)

        if (child := os.fork()) == 0:
            try:
                die(work(die))
            except BaseException as error:
                die(RuntimeError(f"in the fork: {error!r}"))
            finally:
                os._exit(1)
        os.close(writer)
        self._commands += 1
        try:
            with open(reader, "rb") as pipe:
                outcome, observed = pickle.load(pipe)
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome, observed
