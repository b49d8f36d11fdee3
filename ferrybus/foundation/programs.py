"""Running another program without a shell. This is blocking code, for a thread.

Each runs under a small keeper process (`program_keeper.py`), because only another process can end the program's
tree after this one has been killed.
"""

import fcntl
import io
import marshal
import os
import selectors
import signal
import socket
import subprocess
import sys
import termios
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ferrybus.foundation.errors import FerrybusError, Stopped
from ferrybus.foundation.program_files import find_program

TERM_GRACE = 5.0
TAIL_BYTES = 4096
_CHUNK = 2**16
_PIPE_BYTES = 2**20  # the most that a pipe can hold
_LOOK_EVERY = 0.1
_SHORTEST_SECRET = 4
_KEEPER = str(Path(__file__).with_name("program_keeper.py"))
_HANDED_ON = frozenset({"PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "TZ", "TMPDIR"})


def plain_environment() -> dict[str, str]:
    """What a program gets of ours. The rest may hold the passwords of other connections."""
    kept = {name: value for name, value in os.environ.items() if name in _HANDED_ON or name.startswith("LC_")}
    return {"PATH": os.defpath} | kept


class Tail:
    """The end of a stream, with secrets starred out wherever the chunks or the tail begin."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets = [os.fsencode(each) for each in secrets if len(each) >= _SHORTEST_SECRET]
        self._room = TAIL_BYTES + max(map(len, self._secrets), default=0)
        self._kept = b""

    def add(self, chunk: bytes) -> None:
        self._kept = (self._kept + chunk)[-self._room :]

    def __str__(self) -> str:
        kept, spans = self._kept, []
        for secret in self._secrets:
            at = -1
            while (at := kept.find(secret, at + 1)) >= 0:
                spans.append((at, at + len(secret)))
        position = max(len(kept) - TAIL_BYTES, 0)
        shown = ["…".encode()] if position else []
        for start, end in sorted(spans):
            if end > position:
                shown += [kept[position:start], b"********"]
                position = end
        text = b"".join([*shown, kept[position:]]).decode(errors="replace")
        return text.replace("\r\n", "\n").strip()[-TAIL_BYTES - 1 :]


@dataclass
class Program:
    """One run of a program. `code`, `error_output` and `left_input` hold its outcome afterwards."""

    command: Sequence[str]
    folder: Path
    environment: Mapping[str, str] = field(default_factory=plain_environment, repr=False)
    secrets: Sequence[str] = field(default=(), repr=False)
    should_stop: Callable[[], bool] = lambda: False
    grace: float = TERM_GRACE  # from TERM to KILL

    def __post_init__(self) -> None:
        self.code = 0  # negative for a signal
        self.error_output = Tail(self.secrets)
        self.left_input = False  # whether some of its input was never read

    @property
    def ending(self) -> str:
        if self.code >= 0:
            return f"ended with exit code {self.code}"
        return f"was killed by signal {-self.code} ({signal.strsignal(-self.code)})"

    def stream(self, feed: Iterable[bytes] = ()) -> Generator[bytes, None, None]:
        """Give it `feed` as its input, and yield its output as it comes. Raises Stopped if it was cut off.

        Closing the generator early kills the program.
        """
        if any("\0" in each for each in (*self.command, *self.environment.values())):
            raise FerrybusError("an argument or a variable holds a NUL character, which no program can take.")
        if self.should_stop():
            raise Stopped("stopped on request")
        path = find_program(self.command, self.folder, self.environment.get("PATH", os.defpath))
        environment = {str(name): str(value) for name, value in self.environment.items()}
        order = marshal.dumps((path, list(map(str, self.command)), environment, self.grace))
        control, theirs = socket.socketpair()
        # We hold the reading end too, to see afterwards what the program left in the pipe.
        reading, writing = os.pipe()
        with control, io.FileIO(reading) as unread, io.FileIO(writing, "w") as stdin:
            with theirs:
                keeper = self._start_keeper(theirs.fileno(), reading)
            with keeper:
                try:
                    control.sendall(len(order).to_bytes(4) + order)
                    yield from self._pump(keeper, control, stdin, iter(feed))
                    self.left_input |= any(fcntl.ioctl(unread, termios.FIONREAD, bytes(4)))
                finally:
                    with suppress(OSError):
                        control.shutdown(socket.SHUT_RDWR)

    def _start_keeper(self, control: int, stdin: int) -> "subprocess.Popen[bytes]":
        needed = ("LD_LIBRARY_PATH", "LANG", "LC_ALL", "LC_CTYPE")  # to start, and to encode names as we do
        return subprocess.Popen(
            [sys.executable, "-I", "-S", _KEEPER, str(control), str(os.getpid())],
            bufsize=0,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=self.folder,
            env={name: os.environ[name] for name in needed if name in os.environ},
            pass_fds=[control],
            start_new_session=True,
        )

    def _pump(
        self,
        keeper: "subprocess.Popen[bytes]",
        control: socket.socket,
        stdin: io.FileIO,
        feed: Iterator[bytes],
    ) -> Iterator[bytes]:
        """It goes on until the keeper reports, not until the pipes close: a daemon may hold those for ever."""
        stdout, stderr = keeper.stdout, keeper.stderr
        assert stdout and stderr  # noqa: PT018
        for pipe in (stdin, stdout, stderr):
            os.set_blocking(pipe.fileno(), False)
        feed, unsent, is_told = filter(None, feed), memoryview(b""), False
        with selectors.PollSelector() as selector:
            selector.register(stdin, selectors.EVENT_WRITE)
            for source in (stdout, stderr, control):
                selector.register(source, selectors.EVENT_READ)
            while control not in (ready := {key.fileobj for key, _ in selector.select(_LOOK_EVERY)}):
                if not is_told and (is_told := self.should_stop()):
                    with suppress(OSError):
                        control.send(b"!")
                if stdin in ready:
                    unsent = unsent or memoryview(next(feed, b""))
                    if unsent:
                        unsent = unsent[stdin.write(unsent[:_CHUNK]) or 0 :]
                    else:
                        selector.unregister(stdin)
                        stdin.close()
                for pipe in (stdout, stderr):
                    chunk = pipe.read(_CHUNK) if pipe in ready else None
                    if chunk == b"":
                        selector.unregister(pipe)
                    elif chunk and pipe is stdout:
                        yield chunk
                    elif chunk:
                        self.error_output.add(chunk)
        self.left_input = bool(unsent or next(feed, b""))
        self.error_output.add(stderr.read(_PIPE_BYTES) or b"")
        if rest := stdout.read(_PIPE_BYTES):
            yield rest
        self._conclude(control.recv(4096))

    def _conclude(self, report: bytes) -> None:
        if not report:
            raise Stopped(f"the process that watched {self.command[0]} died, so its outcome is not known")
        outcome = marshal.loads(report)
        if isinstance(outcome, str):
            raise FerrybusError(f"cannot start {self.command[0]}: {outcome}.")
        self.code, is_cut_off = outcome
        if is_cut_off:  # even if it then says 0: that tells only of its clean-up
            raise Stopped("stopped on request")
