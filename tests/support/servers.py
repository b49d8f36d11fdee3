"""What every test server needs."""

import os
import shutil
import socket
import time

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
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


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
