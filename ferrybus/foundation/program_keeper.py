"""The parent of one program, which ends its whole tree when asked, or when ferrybus dies. See `programs.py`.

It is run as a script with `python -I -S`, and imports little, because it starts once for each program.
The socket brings the order, then a byte that means stop. It takes back the outcome.
"""

import ctypes
import marshal
import os
import select
import signal
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36
_LINGER = 0.5  # for a `tee` that is still writing when the program ends
_TICK = 0.02


class Keeper:
    def __init__(self, control: int, owner: int, program: int, signals: int) -> None:
        self._control, self._owner, self._program, self._signals = control, owner, program, signals
        self.code: int | None = None
        self.is_asked_to_stop = self.is_orphan = False
        self._has_children = True

    def keep(self, grace: float) -> bool:
        """True if the program was cut off."""
        while self.code is None and not self.is_asked_to_stop:
            self._wait(0.25)
        is_cut_off = self.code is None
        if not is_cut_off:
            self._wait_for_tree(_LINGER, daemons_too=False)
        if not self.is_orphan:
            self._signal(signal.SIGTERM, daemons_too=is_cut_off)
            self._signal(signal.SIGCONT, daemons_too=is_cut_off)
            self._wait_for_tree(grace, daemons_too=is_cut_off)
        deadline = time.monotonic() + 1  # one that is stuck in the kernel dies when it can
        while self._signal(signal.SIGKILL, daemons_too=is_cut_off) and time.monotonic() < deadline:
            self._wait(_TICK)
        self._wait(0)
        return is_cut_off

    def _wait(self, seconds: float) -> None:
        sources = [self._signals] if self.is_orphan else [self._signals, self._control]
        watch = select.poll()
        for source in sources:
            watch.register(source, select.POLLIN)
        for source, _ in watch.poll(seconds * 1000):
            try:
                news = os.read(source, 4096)
            except ConnectionError:
                news = b""
            self.is_orphan |= not news
            self.is_asked_to_stop |= source == self._control or signal.SIGTERM in news
        if os.getppid() != self._owner:  # a fork of the owner may hold the socket open
            self.is_asked_to_stop = self.is_orphan = True
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._program:
                    self.code = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            self._has_children = False

    def _wait_for_tree(self, seconds: float, *, daemons_too: bool) -> None:
        deadline = time.monotonic() + seconds
        while not self.is_orphan and time.monotonic() < deadline and self._signal(0, daemons_too=daemons_too):
            self._wait(_TICK)

    def _signal(self, number: int, *, daemons_too: bool) -> bool:
        """False if nobody was left."""
        reached = False
        for target in self._tree(daemons_too) if sys.platform == "linux" else [-self._program]:
            try:
                os.kill(target, number)
                reached = True
            except OSError:
                continue
        return reached

    def _tree(self, daemons_too: bool) -> list[int]:
        children: dict[int, list[tuple[int, int]]] = {}
        for name in filter(str.isdecimal, os.listdir("/proc") if self._has_children else ()):
            try:
                with open(f"/proc/{name}/stat", "rb") as file:
                    _, parent, _, session = file.read().rpartition(b")")[2].split()[:4]
            except (OSError, ValueError):
                continue
            children.setdefault(int(parent), []).append((int(name), int(session)))
        found = children.pop(os.getpid(), [])
        for process, _ in found:
            found.extend(children.pop(process, []))
        return [process for process, session in found if daemons_too or session == self._program]


def _spawn(path: str, arguments: list[str], environment: dict[str, str]) -> tuple[int, str]:
    """Its id, and why it did not start. In some builds of Python, such as conda's, `posix_spawn` has no `setsid`."""
    reading, writing = os.pipe()  # which a successful exec closes
    if not (program := os.fork()):
        try:
            os.setsid()
            for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
                signal.signal(number, signal.SIG_DFL)
            os.execve(path, arguments, environment)
        except (OSError, ValueError) as error:
            os.write(writing, str(getattr(error, "strerror", error)).encode())
        finally:
            os._exit(127)
    os.close(writing)
    with open(reading, "rb") as pipe:
        return program, pipe.read().decode()


def main(control: int, owner: int) -> None:
    os.set_inheritable(control, False)
    order = bytearray()
    size = int.from_bytes(os.read(control, 4))
    while len(order) < size and (more := os.read(control, size - len(order))):
        order += more
    path, arguments, environment, grace = marshal.loads(order)
    if sys.platform == "linux":  # orphans then stay in our tree, even those that leave the session
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        program, fault = _spawn(path, arguments, environment)
    except OSError as error:
        fault = str(error.strerror)
    if fault:
        os.write(control, marshal.dumps(fault))
        return
    os.close(0)  # or whoever feeds the program would not notice that it has stopped reading
    keeper = Keeper(control, owner, program, signals)
    is_cut_off = keeper.keep(grace)
    if not keeper.is_orphan:
        os.write(control, marshal.dumps((-9 if keeper.code is None else keeper.code, is_cut_off)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
