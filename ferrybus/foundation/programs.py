"""Running another program without a shell. This is blocking code, for a thread.

Each runs under a small keeper process (`process_tree.py`), because only another process can end the program's
tree after this one has been killed. A keeper takes 20 ms to start, so a caller that has its own can go without.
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
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ferrybus.foundation import process_tree
from ferrybus.foundation.environment import for_child_process
from ferrybus.foundation.errors import FerrybusError, Stopped
from ferrybus.foundation.program_files import find_program

TERM_GRACE = 5.0
TAIL_BYTES = 4096
_CHUNK = 2**16
_PIPE_BYTES = 2**20  # the most that a pipe can hold
_LOOK_EVERY = 0.1
_SHORTEST_SECRET = 4
_HANDED_ON = frozenset({"PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "TZ", "TMPDIR"})


def plain_environment() -> dict[str, str]:
    """What a program gets of ours. The rest may hold the passwords of other connections."""
    kept = {name: value for name, value in os.environ.items() if name in _HANDED_ON or name.startswith("LC_")}
    return {"PATH": os.defpath} | kept | for_child_process()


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


class KeptProcess:
    """A process under a keeper, in a session of its own, which Ctrl-C does not reach. `close` kills its tree.

    `command` begins with a full path. `options` are those of `Popen` for the folder and the three streams.
    """

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        *,
        path: str = "",
        grace: float = 0,
        **options: Any,
    ) -> None:
        self._name = command[0]
        variables = {str(name): str(value) for name, value in environment.items()}
        order = marshal.dumps((path or command[0], list(map(str, command)), variables, grace))
        needed = ("LD_LIBRARY_PATH", "LANG", "LC_ALL", "LC_CTYPE")  # to start, and to encode names as we do
        self.control, theirs = socket.socketpair()
        """It can be read once there is an outcome."""
        with theirs:
            self.child = subprocess.Popen(
                [sys.executable, "-I", "-S", process_tree.__file__, str(theirs.fileno()), str(os.getpid())],
                bufsize=0,
                env={name: os.environ[name] for name in needed if name in os.environ},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                **options,
            )
        with suppress(ConnectionError):  # `outcome` tells of it
            self.control.sendall(len(order).to_bytes(4) + order)

    def stop(self) -> None:
        """Asks for TERM, and KILL after `grace`."""
        with suppress(OSError):
            self.control.send(b"!")

    def outcome(self, within: float | None = None) -> int | None:
        """The exit code, or None if it is still running after that many seconds. Raises Stopped if it was cut off."""
        self.control.settimeout(within)
        try:
            outcome = marshal.loads(self.control.recv(4096))
        except TimeoutError:
            return None
        except (EOFError, ConnectionError):
            raise Stopped(
                f"the process that watched {self._name} died, so its outcome is not known"
            ) from None
        if isinstance(outcome, str):
            raise FerrybusError(f"cannot start {self._name}: {outcome}.")
        code, is_cut_off = outcome
        if is_cut_off:  # even if it then says 0: that tells only of its clean-up
            raise Stopped("stopped on request")
        return int(code)

    def close(self) -> None:
        with self.child, self.control, suppress(OSError):
            self.control.shutdown(socket.SHUT_RDWR)


class _BareProcess:
    """As a KeptProcess, for a program that leaves no children and may be killed at any time."""

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        self._is_cut_off = False
        self.control, theirs = socket.socketpair()  # which it holds until it ends
        with theirs:
            self.child = subprocess.Popen(command, bufsize=0, pass_fds=[theirs.fileno()], **options)

    def stop(self) -> None:
        self._is_cut_off = True
        self.child.kill()

    def outcome(self) -> int:
        if self._is_cut_off:
            raise Stopped("stopped on request")
        return self.child.wait()

    def close(self) -> None:
        with self.child, self.control:
            self.child.kill()


@dataclass
class Program:
    """One run of a program. `code`, `error_output` and `left_input` hold its outcome afterwards."""

    command: Sequence[str]
    folder: Path
    environment: Mapping[str, str] = field(default_factory=plain_environment, repr=False)
    secrets: Sequence[str] = field(default=(), repr=False)
    should_stop: Callable[[], bool] = lambda: False
    grace: float = TERM_GRACE  # from TERM to KILL
    process_group: int | None = None  # in place of a keeper: its leader ends it if this process dies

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
        # We hold the reading end too, to see afterwards what the program left in the pipe.
        reading, writing = os.pipe()
        options = {"cwd": self.folder, "stdin": reading, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with (
            io.FileIO(reading) as unread,
            io.FileIO(writing, "w") as stdin,
            closing(self._start(path, options)) as kept,
        ):
            yield from self._pump(kept, stdin, iter(feed))
            self.code = kept.outcome() or 0
            self.left_input |= any(fcntl.ioctl(unread, termios.FIONREAD, bytes(4)))

    def _start(self, path: str, options: dict[str, Any]) -> KeptProcess | _BareProcess:
        if self.process_group is None:
            return KeptProcess(self.command, self.environment, path=path, grace=self.grace, **options)
        return _BareProcess(
            self.command, executable=path, env=self.environment, process_group=self.process_group, **options
        )

    def _pump(
        self, kept: KeptProcess | _BareProcess, stdin: io.FileIO, feed: Iterator[bytes]
    ) -> Iterator[bytes]:
        """It goes on until the keeper reports, not until the pipes close: a daemon may hold those for ever."""
        stdout, stderr, control = kept.child.stdout, kept.child.stderr, kept.control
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
                    kept.stop()
                if stdin in ready:
                    unsent = unsent or memoryview(next(feed, b""))
                    if unsent:
                        unsent = unsent[stdin.write(unsent[:_CHUNK]) or 0 :]
                    else:
                        selector.unregister(stdin)
                        stdin.close()
                for pipe in (stderr, stdout):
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
