"""What every test server needs."""

import atexit
import os
import shutil
import socket
import threading
import time
from contextlib import suppress

import pytest


def require_program(name, package):
    """The path of a system program. Without it the test is skipped, or fails if .ci/run demands servers."""
    path = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin:/usr/local/sbin")
    return path or skip_or_fail(f"{name} is not installed (Debian package {package})")


def skip_or_fail(reason):
    if os.environ.get("FERRYBUS_REQUIRE_SERVERS"):
        pytest.fail(reason)
    pytest.skip(reason)


def free_port():
    """A port on which nothing listens, and which neither the kernel nor another test will be given."""
    with _allocating:
        return next(_ports)


def _own_ports():
    """Each block belongs to the process that holds the UDP port of its first number."""
    for first in _BLOCKS:
        guard = socket.socket(type=socket.SOCK_DGRAM)
        atexit.register(guard.close)
        if not _binds(guard, first):
            guard.close()
            continue
        for port in range(first, first + _BLOCKS.step):
            with socket.socket() as probe:
                is_free = _binds(probe, port)
            if is_free:
                yield port
    raise OSError("the ports for tests are used up")


def _binds(unbound, port):
    with suppress(OSError):
        unbound.bind(("127.0.0.1", port))
        return True
    return False


_BLOCKS = range(20_000, 32_000, 100)  # below the ports that kernels hand out
_ports, _allocating = _own_ports(), threading.Lock()


def wait_until(condition, what, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return result


def wait_for_port(port, process):
    def listening():
        assert process.poll() is None, f"the server ended with code {process.returncode}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(listening, f"port {port}")
