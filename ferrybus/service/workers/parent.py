"""The process that holds one version of the configuration, and forks for each task. It has no threads."""

import gc
import io
import os
import pickle
import select
import signal
import socket
import sys
from contextlib import suppress
from functools import partial

from ferrybus.config.model import Config
from ferrybus.foundation.errors import ConfigError, describe
from ferrybus.service.workers import family
from ferrybus.service.workers.guard import ENDING_SIGNALS, guard
from ferrybus.service.workers.preparing import prepare
from ferrybus.service.workers.setup import Answer, Setup
from ferrybus.service.workers.worker import work


def main(core: socket.socket) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
    family.die_with_parent()  # in case a plug-in's import hangs
    with core.makefile("rb") as lines:
        setup: Setup = pickle.load(lines)
    sys.path[:] = setup.import_path
    config, mistakes = None, []
    try:
        config = prepare(setup)
    except ConfigError as error:
        mistakes = list(map(str, error.problems))
    except Exception as error:
        mistakes = [describe(error)]
    family.die_with_parent(wanted=False)
    answer = pickle.dumps(Answer(setup.files, mistakes))
    core.sendall(len(answer).to_bytes(8) + answer)
    if config:
        _fork_on_request(config, core)


def _fork_on_request(config: Config, core: socket.socket) -> None:
    """Until the core lets go, and the last guard has ended."""
    for number in ENDING_SIGNALS:  # it is the core that decides; and unlike SIG_IGN, no program inherits this
        signal.signal(number, lambda *_: None)
    family.adopt_orphans()
    alarm, guards, is_wanted = family.ChildAlarm(), set[int](), True
    sys.stdout.flush()
    gc.freeze()  # else each fork's collector would touch, and so copy, every page

    def become_guard(guards_line: socket.socket, workers_line: socket.socket) -> None:
        alarm.close()
        core.close()
        guard(guards_line, workers_line, partial(work, config, workers_line), config.service.memory_limit)

    while is_wanted or guards:
        readable = select.select([alarm.fileno(), *([core.fileno()] if is_wanted else [])], [], [])[0]
        ended = alarm.reap()
        guards -= ended.keys()
        if any(ended.values()):  # a guard was killed, and what it guarded is ours now
            family.kill_descendants(sparing=guards)
        if core.fileno() in readable:
            lines = _receive_lines(core)
            is_wanted = bool(lines)
            if lines:
                with lines[0], lines[1], suppress(OSError):  # the core sees them close
                    guards.add(family.fork(partial(become_guard, *lines)))


def _receive_lines(core: socket.socket) -> list[socket.socket]:
    descriptors: list[int] = []
    with suppress(ConnectionError):
        descriptors = socket.recv_fds(core, 1, 2)[1]
    for each in descriptors:
        os.set_inheritable(each, False)
    return [socket.socket(fileno=each) for each in descriptors]


if __name__ == "__main__":
    with socket.socket(fileno=int(sys.argv[1])) as inherited:
        line = inherited.dup()  # to a number low enough for `select`
    with suppress(EOFError, ConnectionError):  # the core has gone
        main(line)
    os._exit(0)
