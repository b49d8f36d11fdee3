"""The process that holds one version of the configuration, and forks for each task. It has no threads."""

import gc
import io
import os
import pickle
import signal
import socket
import sys
from contextlib import suppress
from functools import partial

from ferrybus.config.model import Config
from ferrybus.foundation.errors import ConfigError, describe
from ferrybus.foundation.process_tree import Supervisor, die_with_parent
from ferrybus.service.workers.guard import ENDING_SIGNALS, guard
from ferrybus.service.workers.preparing import prepare
from ferrybus.service.workers.setup import Answer, Setup
from ferrybus.service.workers.worker import work


def main(core: socket.socket) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
    die_with_parent()  # in case a plug-in's import hangs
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
    die_with_parent(wanted=False)
    answer = pickle.dumps(Answer(setup.files, mistakes))
    core.sendall(len(answer).to_bytes(8) + answer)
    if config:
        _fork_on_request(config, core)


def _fork_on_request(config: Config, core: socket.socket) -> None:
    """Until the core lets go, and the last guard has ended."""
    for number in ENDING_SIGNALS:  # it is the core that decides; and unlike SIG_IGN, no program inherits this
        signal.signal(number, lambda *_: None)
    tree, guards, is_wanted = Supervisor(), set[int](), True
    sys.stdout.flush()
    gc.freeze()  # else each fork's collector would touch, and so copy, every page

    def become_guard(guards_line: socket.socket, workers_line: socket.socket) -> None:
        core.close()
        guard(guards_line, workers_line, partial(work, config, workers_line), config.service.memory_limit)

    while is_wanted or guards:
        has_request = tree.wait(None, core.fileno() if is_wanted else None)
        while tree.ended:
            pid, code = tree.ended.popitem()
            guards.discard(pid)
            if code:  # a guard was killed, and what it guarded is ours now
                tree.kill(sparing=guards)
        if has_request:
            lines = _receive_lines(core)
            is_wanted = bool(lines)
            if lines:
                with lines[0], lines[1], suppress(OSError):  # the core sees them close
                    guards.add(tree.fork(partial(become_guard, *lines)))


def _receive_lines(core: socket.socket) -> list[socket.socket]:
    descriptors: list[int] = []
    with suppress(ConnectionError):
        descriptors = socket.recv_fds(core, 1, 2)[1]
    for each in descriptors:
        os.set_inheritable(each, False)
    return [socket.socket(fileno=each) for each in descriptors]


if __name__ == "__main__":
    line = socket.socket(fileno=int(sys.argv[1]))
    line.set_inheritable(False)
    with suppress(EOFError, ConnectionError):  # the core has gone
        main(line)
    os._exit(0)
