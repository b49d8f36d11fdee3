"""File operations against the real server."""

import asyncio
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from ferrybus.endpoints import Denied, EndpointError, Exists, Missing, Passing, Unreachable, Unsupported
from ferrybus.endpoints.conformance import Scratch, refused
from ferrybus.endpoints.errors import NoSpace
from tests.support.relay import Relay
from tests.support.servers import require_program

pytestmark = pytest.mark.anyio
DATA = random.Random(1).randbytes(2**20)


def sftp_server():
    for path in ("/usr/lib/openssh/sftp-server", "/usr/libexec/sftp-server"):
        if os.path.exists(path):
            return path
    return require_program("sftp-server", "openssh-sftp-server")


async def test_an_account_that_may_only_open_write_and_close_can_drop_files(sshd, sftp):
    server = sshd(allow="open,write,close")
    (server.home / "in").mkdir()
    here = Scratch(sftp(server), "in")
    await here.endpoint.make_folder("in")
    assert await here.put("a", DATA) is None
    assert await here.endpoint.sync_folder("in") is False
    assert (server.home / "in/a").read_bytes() == DATA
    with pytest.raises(EndpointError, match="name may be taken"):
        await here.put("a", b"1")
    for attempt in (here.endpoint.stat("in/a"), here.endpoint.stat("in/b"), here.entries(), here.get("a")):
        with refused(Denied):
            await attempt


async def test_refusing_times_and_syncs_does_not_fail_a_write(sshd, sftp):
    here = Scratch(sftp(sshd(deny="setstat,fsetstat,lsetstat,fsync")), ".")
    assert await here.put("a", DATA) == len(DATA)
    assert await here.endpoint.sync_folder(".") is False
    with refused(Denied):
        await here.endpoint.set_modified("a", 10**18)


async def test_files_and_folders_are_synced_and_no_attributes_are_set(sshd, sftp, tmp_path):
    script = tmp_path / "logging-sftp"
    script.write_text(f'#!/bin/sh\nexec {sftp_server()} -e -l DEBUG1 "$@" 2>{tmp_path}/requests\n')
    script.chmod(0o755)
    here = Scratch(sftp(sshd(subsystem=script)), "in")
    await here.endpoint.make_folder("in")
    await here.put("a", b"1")
    assert await here.endpoint.sync_folder("in") is True
    log = (tmp_path / "requests").read_text()
    assert [line.split('"')[1] for line in log.splitlines() if line.startswith('fsync "')] == [
        ".",
        "in/a",
        "in",
    ]
    assert "setstat" not in log


@pytest.mark.parametrize(("deny", "replace"), [("posix-rename", True), ("rename,posix-rename", False)])
async def test_a_banned_rename_is_unsupported_and_changes_nothing(sshd, sftp, deny, replace):
    here = Scratch(sftp(sshd(deny=deny)), ".")
    await here.put("a", b"1")
    with refused(Unsupported):
        await here.endpoint.rename("a", "b", replace=replace)
    assert await here.contents() == {"a": b"1"}


async def test_a_banned_remove_is_denied(sshd, sftp):
    here = Scratch(sftp(sshd(deny="remove")), ".")
    await here.put("a", b"1")
    with refused(Denied):
        await here.endpoint.remove("a")


@pytest.mark.parametrize("replace", [False, True])
async def test_a_rename_to_another_file_system_is_unsupported(sshd, sftp, replace):
    server = sshd()
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == server.home.stat().st_dev:
        pytest.skip("there is no second file system")
    (server.home / "a").touch()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as elsewhere, refused(Unsupported):
        await sftp(server).rename("a", f"{elsewhere}/a", replace=replace)


async def test_one_of_many_renames_to_one_name_wins(sshd, sftp):
    here = Scratch(sftp(sshd(), channels=4), ".")
    names = [str(number) for number in range(8)]
    await asyncio.gather(*(here.put(name, name.encode()) for name in names))
    renames = (here.endpoint.rename(name, "final", replace=False) for name in names)
    results = await asyncio.gather(*renames, return_exceptions=True)
    assert sum(isinstance(result, Exists) for result in results) == 7
    assert await here.get("final") == names[results.index(None)].encode()


async def test_no_such_file_is_not_believed_of_things_that_are_there(sshd, sftp):
    server = sshd()
    (server.home / "loop").symlink_to("loop")
    (server.home / "dangling").symlink_to("nowhere")
    (server.home / "file").touch()
    here = Scratch(sftp(server), ".")
    assert (await here.endpoint.stat("dangling")).kind == "other"
    for attempt in (
        here.get("loop"),
        here.get("dangling"),
        here.endpoint.list("dangling"),
        here.endpoint.rename("file", "file/below", replace=False),
        here.put("n" * 256),
        here.put("nul\0"),
    ):
        with refused(EndpointError):
            await attempt
    with pytest.raises(Missing, match="there is no folder gone"):
        await here.endpoint.rename("file", "gone/file", replace=False)


async def test_a_folder_that_cannot_be_searched_is_denied_and_not_empty(sshd, sftp):
    subsystem = sftp_server()
    if os.geteuid() == 0:
        rights = "-dac_override,-dac_read_search"
        subsystem = f"{require_program('setpriv', 'util-linux')} --bounding-set={rights} {subsystem}"
    server = sshd(subsystem=subsystem)
    (server.home / "in").mkdir()
    (server.home / "in/a").touch()
    (server.home / "b").touch()
    (server.home / "in").chmod(0o600)
    endpoint = sftp(server)
    for attempt in (endpoint.list("in"), endpoint.stat("in/a"), endpoint.rename("b", "in/b", replace=False)):
        with refused(Denied):
            await attempt
    (server.home / "in").chmod(0o700)


@pytest.mark.parametrize("size", [210_000, len(DATA)])
async def test_a_write_that_fails_among_many_is_reported(sshd, sftp, tmp_path, size):
    script = tmp_path / "small-sftp"
    script.write_text(f"#!/bin/sh\ntrap '' XFSZ\nulimit -f 200\nexec {sftp_server()} \"$@\"\n")
    script.chmod(0o755)
    here = Scratch(sftp(sshd(subsystem=script)), ".")
    with pytest.raises(EndpointError, match="quota may be full") as raised:
        await here.put("a", DATA[:size])
    assert type(raised.value) is NoSpace
    assert await here.put("b", b"1") == 1


@pytest.mark.slow
async def test_a_listing_of_65000_files_has_their_attributes(sshd, sftp):
    server = sshd(deny="stat,lstat")
    for number in range(65_000):
        if number % 10_000 == 0:
            (first := server.home / str(number)).write_bytes(b"123")
        else:
            os.link(first, f"{server.home}/{number}")
    entries = await sftp(server).list(".")
    assert {entry.name for entry in entries} == set(map(str, range(65_000)))
    assert all(entry.size == 3 and entry.modified_ns and entry.kind == "file" for entry in entries)


async def test_names_use_the_servers_encoding(sshd, sftp):
    server = sshd()
    here = Scratch(sftp(server, name_encoding="windows-1252"), ".")
    await here.put("ä€", b"1")
    assert os.listdir(os.fsencode(server.home)) == [b"\xe4\x80"]
    assert await here.contents() == {"ä€": b"1"}
    with pytest.raises(EndpointError, match=r"'日' does not exist in windows-1252.*name_encoding"):
        await here.put("日")


@pytest.mark.parametrize("last", [[], [DATA]])
async def test_a_connection_lost_during_a_write_is_passing_and_the_next_call_reconnects(sshd, sftp, last):
    server = sshd()
    endpoint = sftp(server)

    async def chunks():
        yield b"1"
        await endpoint.stat("a")
        server.kill_sessions()
        await asyncio.sleep(0.05)
        for chunk in last:
            yield chunk

    with refused(Passing):
        await endpoint.write("a", chunks(), replace=False)
    assert (await endpoint.stat("a")).kind == "file"


async def test_a_connection_lost_during_a_read_never_looks_like_the_end(sshd, sftp):
    server = sshd()
    with (server.home / "a").open("wb") as file:
        file.truncate(2**28)
    with refused(Passing):
        async for _ in sftp(server).read("a", size=2**28):
            server.kill_sessions()


async def test_a_server_that_falls_silent_times_out(sshd, sftp):
    server = sshd()
    endpoint = sftp(server, timeout="1500ms")
    await endpoint.list(".")
    server.signal_sessions(signal.SIGSTOP)
    with pytest.raises(Passing, match=r"did not answer for 1\.5 s.*'timeout'") as raised:
        await endpoint.stat("a")
    assert not isinstance(raised.value, Unreachable)
    assert await endpoint.list(".") == []


async def test_work_on_a_silent_server_can_be_cancelled_and_closed(sshd, sftp):
    server = sshd()
    here = Scratch(sftp(server, timeout="1h"), ".")
    await here.put("a", DATA * 20)
    reading = here.endpoint.read("a")
    await anext(reading)
    server.signal_sessions(signal.SIGSTOP)

    async def read_on():
        async for _ in reading:
            pass

    tasks = [asyncio.create_task(work) for work in (here.entries(), here.put("b", DATA), read_on())]
    await asyncio.sleep(0.05)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    await here.endpoint.close()
    assert all(task.cancelled() for task in tasks)


@pytest.mark.slow
async def test_slow_transfers_of_many_files_outlast_the_timeout(sshd, sftp):
    server = sshd()
    async with Relay(server.port, rate=2**20) as link:
        here = Scratch(sftp(server, port=link.port, timeout="1500ms"), ".")
        await asyncio.gather(*(here.put(str(number), DATA[:40_000]) for number in range(64)))
        assert await asyncio.gather(*(here.get(str(number)) for number in range(64))) == [DATA[:40_000]] * 64


async def test_channels_that_the_server_refuses_are_skipped(sshd, sftp):
    here = Scratch(sftp(sshd(extra_config=["MaxSessions 1"]), channels=4), ".")
    assert await asyncio.gather(*(here.put(name, b"1") for name in "abcd")) == [1] * 4


async def test_an_idle_connection_is_kept_alive(sshd, sftp):
    server = sshd(extra_config=["LogLevel DEBUG1"])
    await sftp(server, keep_alive="20ms").list(".")
    async with asyncio.timeout(30):
        while "keepalive@openssh.com" not in server.log:
            await asyncio.sleep(0.02)


async def test_an_account_without_sftp_is_explained(sshd, sftp):
    with pytest.raises(Unreachable, match="logged in, but SFTP did not start"):
        await sftp(sshd(extra_config=["ForceCommand echo Welcome to the bank"])).list(".")


COPY_64_FILES = """
import asyncio, json, re, sys
from ferrybus.endpoints.local.endpoint import FileEndpoint, FileSettings
from ferrybus.endpoints.sftp import SftpEndpoint, SftpSettings

async def main(settings, folder):
    one, other = (SftpEndpoint(SftpSettings(**json.loads(settings))) for _ in range(2))
    local = FileEndpoint(FileSettings())
    for source, target in ((local, one), (one, other), (other, local)):
        sizes = await asyncio.gather(*(
            target.write(f"{folder}/{n}", source.read(f"{folder}/source", size=2**21), replace=True)
            for n in range(64)
        ))
        assert sizes == [2**21] * 64
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="it reads Linux's figure for peak memory")
def test_64_files_at_once_stay_within_the_memory_limit(sshd):
    server = sshd(deny="fsync")
    (server.home / "source").write_bytes(DATA * 2)
    command = [sys.executable, "-c", COPY_64_FILES, json.dumps(server.settings), server.home]
    assert int(subprocess.check_output(command)) < 150 * 1024
