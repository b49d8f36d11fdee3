"""The process above each worker. Its line to the core closes only when nothing of the task is left."""

import os
import resource
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ferrybus.foundation import memory
from ferrybus.foundation.process_tree import Supervisor, descendants, describe_end, die_with_parent
from ferrybus.foundation.resident_memory import hold_more_than
from ferrybus.foundation.text import byte_size
from ferrybus.processing_steps.pgp.home import clear_abandoned_homes
from ferrybus.service.workers.channel import encode

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_LOOK_SECONDS = 0.2
# The kernel can only limit what is reserved, and each thread reserves 8 MiB that it hardly touches.
_ROOM_FOR_STACKS = 4 * 2**30


def guard(
    core: socket.socket, workers_line: socket.socket, work: Callable[[], None], memory_limit: int
) -> None:
    tree, own_pid = Supervisor(), os.getpid()

    def become_worker() -> None:
        die_with_parent()
        if os.getppid() == own_pid:
            core.close()
            os.setsid()
            for number in ENDING_SIGNALS:
                signal.signal(number, signal.SIG_DFL)
            _limit_memory(memory_limit)
            memory.set_limit(memory_limit)
            work()

    worker = tree.fork(become_worker)
    workers_line.close()
    try:
        cause = _watch(worker, core, tree, memory_limit)
    finally:
        with suppress(OSError):
            os.killpg(worker, signal.SIGKILL)
        tree.kill()
        with suppress(OSError):  # the kill has also hit whatever would remove the worker's OpenPGP keys
            clear_abandoned_homes()
    with suppress(OSError):
        core.sendall(encode({"ended": cause}))


def over_the_limit(limit: int) -> str:
    return f"went over the memory_limit of {byte_size(limit)}. If it needs more, raise that under 'service'"


def _watch(worker: int, core: socket.socket, tree: Supervisor, memory_limit: int) -> str:
    while True:
        has_let_go = tree.wait(_LOOK_SECONDS, core.fileno())  # or it is dead
        if worker in tree.ended:
            return describe_end(tree.ended[worker])
        if has_let_go:
            return "was stopped"
        if hold_more_than(memory_limit, descendants()):
            return over_the_limit(memory_limit)


def _limit_memory(limit: int) -> None:
    """For an allocation too fast for the guard. Unlike a limit on addresses, this leaves mapped files alone."""
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    most = 2 * limit + _ROOM_FOR_STACKS
    with suppress(ValueError, OSError):
        if soft == resource.RLIM_INFINITY or soft > most:
            resource.setrlimit(resource.RLIMIT_DATA, (most, hard))
    with suppress(OSError):  # if the machine runs out, the kernel then takes a worker and not the core
        Path("/proc/self/oom_score_adj").write_text("500")
