"""Real processes to kill. They are forked from one that has done the imports, so each starts in milliseconds."""

import asyncio
import gc
import os
import pickle
import signal
import subprocess
import sys
import traceback
from pathlib import Path

from ferrybus.cli.main import execute
from ferrybus.config.checks.cross_checks import load_config
from ferrybus.transfer import retries
from tests.support.acts import watching

KILLED, FROZEN = "killed", "frozen"


class Nursery:
    def __init__(self):
        command = [sys.executable, "-m", "tests.support.victim"]
        root = Path(__file__).parents[2]
        self._process = subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def run(self, world, at, number=signal.SIGKILL):
        """`ferrybus run`, signalled `at` a pattern or at the nth durable act. Returns the exit code otherwise."""
        return self._ask((world, at, number))

    def thaw(self):
        return self._ask(None)

    def close(self):
        self._process.communicate()

    def _ask(self, job):
        pickle.dump(job, self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)


def _be_the_victim(world, at, number):
    count = 0

    def on_moment(moment):
        nonlocal count, at
        count += moment.is_durable
        if moment.is_durable:
            world.let_others_act()
        if moment.matches(at) if isinstance(at, str) else (moment.is_durable and count == at):
            at = 0
            (world.root / "last-moment").write_text(str(moment), errors="replace")
            os.kill(os.getpid(), number)

    output = os.open(world.root / "output", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    retries.FIRST_PAUSE = 0
    try:
        with watching(on_moment):
            code = execute(["run", "job", "-c", str(world.config)])
    except BaseException:
        traceback.print_exc()
        code = 99
    sys.stdout.flush()
    os._exit(code)


def _warm_up(world, seen):
    """Import and build here, once, what every victim would."""
    kinds = (world.source.settings["type"], world.destination.settings["type"])
    if kinds not in seen:
        seen.add(kinds)
        import ferrybus.cli.run  # noqa: F401

        for connection in load_config(world.config).parts("job")[0].connections:
            asyncio.run(connection.endpoint.close())
        gc.freeze()  # or each victim's collector would touch, and so copy, all of it


def _serve():
    seen, frozen = set(), None
    try:
        while True:
            job = pickle.load(sys.stdin.buffer)
            if job is None:
                os.kill(child := frozen, signal.SIGCONT)
            else:
                _warm_up(job[0], seen)
                if (child := os.fork()) == 0:
                    _be_the_victim(*job)
            _, status = os.waitpid(child, os.WUNTRACED)
            frozen = child if os.WIFSTOPPED(status) else None
            outcome = FROZEN if frozen else KILLED if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
            pickle.dump(outcome, sys.stdout.buffer)
            sys.stdout.buffer.flush()
    except EOFError:
        if frozen:
            os.kill(frozen, signal.SIGKILL)


if __name__ == "__main__":
    _serve()
