"""Under `serve`, a transfer that runs often does not log in each time."""

import asyncio
import json
import os
import signal
from contextlib import asynccontextmanager
from itertools import count

import psutil
import pytest

from ferrybus.routines.definition import RunRequest
from ferrybus.routines.execution import Executor
from ferrybus.service.storage.opening import open_storage
from ferrybus.service.workers.pool import Workers
from ferrybus.transfer.report import Observer
from tests.support.servers import wait_until
from tests.support.service import Served, eventually, is_gone
from tests.support.sshd import Sshd, make_key
from tests.support.vsftpd import Vsftpd

pytestmark = pytest.mark.anyio
_numbers = count()


def configuration(connection, **more):
    transfers = {
        name: {
            "source": {"type": "file", "path": name, "after": "delete", "quiet_for": 0},
            "destination": {"connection": "partner", "path": "."},
            "retries": 0,
        }
        | more
        for name in ("a", "b")
    }
    return json.dumps({"connections": {"partner": connection}, "transfers": transfers}, default=str)


@asynccontextmanager
async def serving(project, connection):
    """Gives a function that has a worker send one new file, and the workers."""
    for name in ("a", "b"):
        (project / name).mkdir()
    config = project.load(configuration(connection))
    async with open_storage(config.home, create=True) as storage:
        workers = Workers(config, storage, Observer())

        async def send(name="a"):
            project.write(f"{name}/{next(_numbers)}")
            executor = Executor(storage.log, workers.perform, config.origin)
            return (await executor.run(config.routines[name], RunRequest(name, by="tester"))).state

        try:
            yield send, workers
        finally:
            await workers.close()


def idle(workers):
    return [pid for pid, each in workers.processes.items() if each["kind"] == "idle"]


def logins(server):
    return (
        server.log.count("Accepted publickey") if isinstance(server, Sshd) else len(server.commands("USER"))
    )


async def test_one_login_serves_each_transfer_until_it_is_dropped_or_its_key_changes(project, tmp_path):
    with Sshd(tmp_path / "sshd") as server:
        async with serving(project, {"type": "sftp"} | server.settings) as (send, workers):
            assert (await send(), idle(workers)) == ("succeeded", [])  # it may be the only run today
            assert [await send(name) for name in "abab"] == ["succeeded"] * 4
            assert (logins(server), len(idle(workers))) == (2, 1)

            server.kill_sessions()
            assert (await send(), logins(server)) == ("succeeded", 3)

            os.kill(idle(workers)[0], signal.SIGKILL)
            assert (await send(), logins(server)) == ("succeeded", 4)

            server.key_file.unlink()
            make_key(server.key_file)
            assert (await send(), idle(workers)) == ("failed", [])
        assert len(list(server.home.iterdir())) == 7


@pytest.mark.slow
async def test_a_login_that_has_fallen_silent_fails_no_run(project, tmp_path):
    with Sshd(tmp_path / "sshd") as server:
        async with serving(project, {"type": "sftp"} | server.settings) as (send, _):
            await send(), await send()
            server.signal_sessions(signal.SIGSTOP)
            assert (await send(), logins(server)) == ("succeeded", 3)


@pytest.mark.slow
async def test_a_host_key_that_is_no_longer_known_ends_the_login(project, tmp_path):
    with Sshd(tmp_path / "sshd") as server:
        known = project.write(
            "known", f"[127.0.0.1]:{server.port} {make_key(server.host_key_files['ed25519'])}"
        )
        settings = {"type": "sftp", "known_hosts": known} | server.settings
        del settings["host_key"]
        async with serving(project, settings) as (send, workers):
            assert (await send(), await send(), len(idle(workers))) == ("succeeded", "succeeded", 1)
            known.write_text("")
            assert await send() == "failed"


@pytest.mark.slow
async def test_ftp_keeps_one_session_and_logs_in_anew_when_the_password_changes(project, tmp_path):
    project.write("password", "one")
    with Vsftpd(tmp_path / "vsftpd", idle_session_timeout=2) as server:
        settings = {"type": "ftp", "password": "${file:password}", "sessions": 1} | server.settings
        async with serving(project, settings) as (send, _):
            assert ([await send() for _ in range(4)], logins(server)) == (["succeeded"] * 4, 2)
            project.write("password", "two")
            assert (await send(), logins(server)) == ("succeeded", 3)
            wait_until(lambda: not psutil.Process(server._process.pid).children(), "the server to hang up")
            assert (await send(), logins(server)) == ("succeeded", 4)


@pytest.mark.slow
@pytest.mark.parametrize("keep_open", [0, 2])
async def test_an_idle_login_ends_after_keep_open(project, tmp_path, keep_open):
    with Sshd(tmp_path / "sshd") as server:
        async with serving(project, {"type": "sftp", "keep_open": f"{keep_open}s"} | server.settings) as (
            send,
            workers,
        ):
            await send(), await send(), await send()
            assert len(idle(workers)) == bool(keep_open)
            async with asyncio.timeout(30):
                while idle(workers) or server.log.count("Disconnected from user") < logins(server):
                    await asyncio.sleep(0.02)


@pytest.mark.slow
def test_a_new_configuration_and_a_stop_each_end_the_idle_worker(project, tmp_path):
    for name in ("a", "b"):
        (project / name).mkdir()
    with Sshd(tmp_path / "sshd") as server:
        connection = {"type": "sftp"} | server.settings
        service = Served(project, configuration(connection))

        def run_twice():
            for _ in range(2):
                project.write(f"a/{next(_numbers)}")
                before = len(service.events("routine.finished", routine="a"))
                service.queue("a")
                service.wait_for("routine.finished", before + 1, routine="a")
            return eventually(
                lambda: [each["pid"] for each in service.workers("idle") if not is_gone(each["pid"])]
            )[0]

        first = run_twice()
        project.write("ferrybus.yaml", configuration(connection, retries=1))
        second = run_twice()
        assert is_gone(first)
        service.stop()
        assert is_gone(second)
        assert len(list(server.home.iterdir())) == 4
