"""ferrybus, through its commands alone. They run in this process, or in a fork of it that can be killed."""

import io
import json
import os
import pickle
import random
import signal
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import lru_cache
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock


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
    """Half of the time would go on parsing the same YAML, building the same parser, and polling for a cancel."""
    from ferrybus.cli import main
    from ferrybus.foundation import yaml_file
    from ferrybus.routines import controls

    yaml, build_parser = yaml_file.YAML, main.build_parser
    parsed = lru_cache(8)(lambda content, **options: list(yaml(**options).parse(content)))
    parser_for = lru_cache(lambda command: build_parser([command]))

    def remembering_yaml(**options):
        return SimpleNamespace(parse=lambda content: iter(parsed(content, **options)))

    with (
        mock.patch.object(yaml_file, "YAML", remembering_yaml),
        mock.patch.object(main, "build_parser", lambda words: parser_for(words[0])),
        mock.patch.object(controls, "_CANCEL_POLL", 60),
    ):
        yield


class Product:
    def __init__(self, config, narrate):
        self.config = config
        self._narrate = narrate
        self._commands = 0

    def __call__(self, *arguments, config=None):
        from ferrybus.cli.main import execute

        self._commands += 1
        out, err = io.StringIO(), io.StringIO()
        ids = random.Random(self._commands).randbytes  # they decide the order of some work
        with redirect_stdout(out), redirect_stderr(err), mock.patch.object(os, "urandom", ids):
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
