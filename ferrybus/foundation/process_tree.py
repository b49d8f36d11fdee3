"""Supervising a tree of processes. Only Linux can keep hold of those whose own parent has gone.

Run as a script, this is the keeper of one program: see `programs.py`. That starts often, so it imports little.
"""

import ctypes
import marshal
import os
import select
import signal
import sys
import time
from collections.abc import Callable, Collection
from contextlib import suppress

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_KERNEL_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")
_LINGER = 0.5  # for a `tee` that is still writing when the program ends
_TICK = 0.02
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *arguments: 0


class Supervisor:
    """Makes this process adopt the orphans below it, even those that leave their session. It must have no threads."""

    def __init__(self) -> None:
        self.ended: dict[int, int] = {}  # children's exit codes; a signal's number is negative
        self.got_sigterm = False  # only a signal that has a handler is noticed
        self._signals, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        _prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))

    def fork(self, work: Callable[[], None]) -> int:
        """The child does `work`, and never returns."""
        if pid := os.fork():
            return pid
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.close(self._signals)
            os.close(self._wake)
            work()
            os._exit(0)
        except BaseException as error:
            sys.excepthook(type(error), error, error.__traceback__)
        finally:
            os._exit(1)

    def wait(self, seconds: float | None, line: int | None = None) -> bool:
        """For that long, or until a signal comes, a child ends or `line` can be read. True for the last."""
        watch = select.poll()
        for source in (self._signals,) if line is None else (self._signals, line):
            watch.register(source, select.POLLIN)
        ready = dict(watch.poll(None if seconds is None else seconds * 1000))
        if self._signals in ready:
            self.got_sigterm |= signal.SIGTERM in os.read(self._signals, 4096)
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                self.ended.setdefault(child[0], os.waitstatus_to_exitcode(child[1]))
        return line in ready

    def kill(self, *, sparing: Collection[int] = (), within: float = float("inf")) -> None:
        """Returns once the `targets` are gone, but for any that belong to another user."""
        deadline, spared = time.monotonic() + within, set(sparing)
        while reached := _send(signal.SIGKILL, doomed := self.targets(spared)):
            if time.monotonic() > deadline:
                return
            spared |= set(doomed) - reached
            self.wait(_TICK)

    def targets(self, sparing: Collection[int] = ()) -> list[int]:
        return descendants(sparing)


def die_with_parent(*, wanted: bool = True) -> None:
    _prctl(_PR_SET_PDEATHSIG, *map(ctypes.c_ulong, (signal.SIGKILL if wanted else 0, 0, 0, 0)))


def descendants(sparing: Collection[int] = ()) -> list[int]:
    """Without the children in `sparing`, nor what is below those."""
    found = [pid for pid in _children(os.getpid()) if pid not in sparing]
    for pid in found:
        found += _children(pid)
    return found


def describe_end(code: int) -> str:
    if code >= 0:
        return f"ended with exit code {code}"
    name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
    hint = "by a person, or by the system for lack of memory"
    return f"was killed by {name} ({hint if -code == signal.SIGKILL else signal.strsignal(-code)})"


def _children(pid: int) -> list[int]:
    found: list[int] = []
    if not _KERNEL_LISTS_CHILDREN:
        import psutil

        with suppress(psutil.Error):  # this looks at every process there is
            return [each.pid for each in psutil.Process(pid).children()]
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb", buffering=0) as file:
                found += map(int, file.read().split())
    return found


def _send(number: int, targets: list[int]) -> set[int]:
    """Returns those that it reached."""
    reached = set()
    for target in targets:
        with suppress(OSError):
            os.kill(target, number)
            reached.add(target)
    return reached


def _session_of(pid: int) -> int | None:
    with suppress(OSError):
        return os.getsid(pid)
    return None


class _Keeper(Supervisor):
    """The parent of one program, which ends its whole tree when asked, or when its owner dies."""

    def __init__(self, control: int, owner: int) -> None:
        super().__init__()
        self._control, self._owner = control, owner
        self._is_asked_to_stop = self._is_orphan = self._is_cut_off = False
        signal.signal(signal.SIGTERM, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def keep(
        self, path: str, arguments: list[str], environment: dict[str, str], grace: float
    ) -> str | tuple[int, bool]:
        """Why it did not start, or else its exit code and whether it was cut off."""
        if fault := self._start(path, arguments, environment):
            return fault
        os.close(0)  # or whoever feeds the program would not notice that it has stopped reading
        while self._program not in self.ended and not self._is_asked_to_stop:
            self._listen(0.25)
        self._is_cut_off = self._program not in self.ended
        self._wait_for_the_rest(0 if self._is_cut_off else _LINGER)
        if not self._is_orphan:
            _send(signal.SIGTERM, self.targets())
            _send(signal.SIGCONT, self.targets())
            self._wait_for_the_rest(grace)
        self.kill(within=1)  # one that is stuck in the kernel dies when it can
        self.wait(0)
        return self.ended.get(self._program, -9), self._is_cut_off

    def _start(self, path: str, arguments: list[str], environment: dict[str, str]) -> str:
        """In some builds of Python, such as conda's, `posix_spawn` has no `setsid`."""
        reading, writing = os.pipe()  # which a successful exec closes

        def become_program() -> None:
            try:
                os.setsid()
                for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
                    signal.signal(number, signal.SIG_DFL)
                os.execve(path, arguments, environment)
            except (OSError, ValueError) as error:
                os.write(writing, str(getattr(error, "strerror", error)).encode())

        try:
            self._program = self.fork(become_program)
        except OSError as error:
            return str(error.strerror)
        os.close(writing)
        with open(reading, "rb") as pipe:
            return pipe.read().decode()

    def targets(self, sparing: Collection[int] = ()) -> list[int]:
        """A program that ends by itself may leave daemons, which are in other sessions."""
        if sys.platform != "linux":
            return [-self._program]
        return [pid for pid in descendants(sparing) if self._is_cut_off or _session_of(pid) == self._program]

    def _listen(self, seconds: float) -> None:
        if self.wait(seconds, self._control):
            self._is_asked_to_stop = self._is_orphan = True
            with suppress(ConnectionError):
                self._is_orphan = not os.read(self._control, 4096)
        self._is_orphan |= os.getppid() != self._owner  # a fork of the owner may hold the socket open
        self._is_asked_to_stop |= self._is_orphan or self.got_sigterm

    def _wait_for_the_rest(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self._is_orphan and time.monotonic() < deadline and _send(0, self.targets()):
            self._listen(_TICK)


def _main(control: int, owner: int) -> None:
    """The socket brings the order, then a byte that means stop. It takes back the outcome."""
    os.set_inheritable(control, False)
    order, size = b"", int.from_bytes(os.read(control, 4))
    while len(order) < size and (more := os.read(control, size - len(order))):
        order += more
    outcome = _Keeper(control, owner).keep(*marshal.loads(order))
    with suppress(OSError):
        os.write(control, marshal.dumps(outcome))


if __name__ == "__main__":
    if not _KERNEL_LISTS_CHILDREN:
        import site

        site.main()  # to find psutil, after a start with -S
    _main(*map(int, sys.argv[1:]))
