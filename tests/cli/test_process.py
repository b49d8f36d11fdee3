"""What shows only in a real process: signals, terminals and pipes."""

import json
import os
import pty
import signal
from contextlib import suppress
from functools import partial

import pytest

from tests.support.servers import wait_until

# It is half-way through a file until the file `go` exists.
SLOW = """
import asyncio, os
from ferrybus.endpoints.local.endpoint import FileEndpoint

class Slow(FileEndpoint):
    async def write(self, path, chunks, *, replace):
        async def held():
            async for chunk in chunks:
                yield chunk
                open("writing", "w").close()
                while not os.path.exists("go"):
                    await asyncio.sleep(0.01)

        return await super().write(path, held(), replace=replace)
"""
LARGE = b"x" * 5 * 2**20


@pytest.fixture
def slow(project):
    project.write("plugins/slow.py", SLOW)
    project.write("in/[red]big", LARGE)
    source = "{type: file, path: in, quiet_for: 0, after: delete}"
    text = f"transfers:\n  t: {{source: {source}, destination: {{type: 'slow:Slow', path: out}}}}"
    project.write("ferrybus.yaml", text)


def interrupt(project, number):
    process = project.start("run", "t")
    wait_until((project / "writing").exists, "the upload")
    process.send_signal(number)
    assert "stopping" in process.stderr.readline()
    return process


def assert_next_run_finishes(project):
    project.write("go")
    assert project.ferrybus("run", "t").code == 0
    assert (project.files("in"), project.files("out")) == ({}, {"[red]big": LARGE})
    assert project.ferrybus("verify").code == project.ferrybus("status").code == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_run_cleanly(project, slow, number):
    process = interrupt(project, number)
    project.write("go")
    assert "the rest goes with the next run" in process.communicate()[1]
    assert process.returncode == 1
    assert (project.names("in"), project.names("out")) == (["[red]big"], [])
    assert_next_run_finishes(project)


def test_a_second_signal_stops_at_once_and_loses_nothing(project, slow):
    process = interrupt(project, signal.SIGINT)
    busy = project.ferrybus("run", "t")
    assert (busy.code, f"already running (process {process.pid}" in busy.err) == (1, True)
    process.send_signal(signal.SIGINT)
    assert "stopped at once" in process.communicate()[1]
    assert_next_run_finishes(project)


def test_a_terminal_gets_bars_and_its_cursor_back(project, slow):
    screen, terminal = pty.openpty()
    environment = {"TERM": "xterm", "COLUMNS": "100", "LANG": "C.UTF-8"}
    process = project.start("run", "t", stdin=terminal, stdout=terminal, stderr=terminal, env=environment)
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # how Linux says that the other end has closed
        while chunk := os.read(screen, 65536):
            shown += chunk
            if b"[red]big" in shown:
                project.write("go")
    os.close(screen)
    assert process.wait() == 0
    assert all(text.encode() in shown for text in ("━", "0 of 1 files", "/5.0 MiB", "t: 1 delivered"))
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_follow_shows_new_events_until_it_is_stopped(project, number):
    project.configure()
    project.write("in/first")
    project.ferrybus("run", "t")
    # A shell script starts its background jobs with SIGINT ignored.
    inherited = signal.SIG_IGN if number == signal.SIGTERM else signal.SIG_DFL
    process = project.start(
        "events", "-f", "--json", preexec_fn=partial(signal.signal, signal.SIGINT, inherited)
    )
    seen = [json.loads(process.stdout.readline())]
    project.write("in/second")
    project.ferrybus("run", "t")
    everything = project.ferrybus("events", "--json").json
    seen += [json.loads(process.stdout.readline()) for _ in everything[1:]]
    process.send_signal(number)
    assert process.communicate() == ("", "")
    assert (process.returncode, seen) == (0, everything)


def test_a_run_finishes_though_nobody_reads_its_output(project):
    project.configure()
    project.write("in/a")
    reader, writer = os.pipe()
    os.close(reader)
    assert project.start("run", "t", stdout=writer, stderr=writer).wait() == 0
    assert project.start("events", stdout=writer).communicate() == (None, "")
    os.close(writer)
    assert project.names("out") == ["a"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="this system has no /dev/full")
def test_output_that_could_not_be_saved_is_a_failure(project):
    project.configure()
    with open("/dev/full", "w") as full:
        process = project.start("check", stdout=full)
    assert "cannot write the output: No space left" in process.communicate()[1]
    assert process.returncode == 1
