"""Many requests under way at once."""

import asyncio

import pytest

from ferrybus.endpoints import EndpointError, Passing
from ferrybus.endpoints.conformance import pieces
from ferrybus.endpoints.connection import Connection
from tests.endpoints.sftp.test_openssh import sftp_server
from tests.support.relay import Relay

pytestmark = pytest.mark.anyio


def subsystem(tmp_path, commands):
    script = tmp_path / "subsystem"
    script.write_text(f"#!/bin/sh\n{commands}\n")
    script.chmod(0o755)
    return script


@pytest.mark.parametrize("count", [98, 1234])
async def test_a_listing_that_is_asked_for_ahead_has_each_name_once(sshd, sftp, count):
    server, names = sshd(), [f"{number:04}" for number in range(count)]
    for name in names:
        (server.home / name).touch()
    assert sorted(entry.name for entry in await sftp(server).list(".")) == names


async def test_a_server_with_few_descriptors_takes_all_files_in_flight(sshd, sftp, tmp_path):
    server = sshd(subsystem=subsystem(tmp_path, f'ulimit -n 256; exec {sftp_server()} "$@"'))
    endpoint = sftp(server, sync=False)
    names = [str(number) for number in range(endpoint.files_in_flight)]
    sizes = await asyncio.gather(*(endpoint.write(name, pieces(b"abc"), replace=False) for name in names))
    assert len(sizes) > 256
    assert set(sizes) == {3}


@pytest.mark.parametrize(
    "answer",
    [
        r"\0\0\0\11\145\0\0\0\7\0\0\0\0",
        r"\0\0\0\11\145\0\0\0\1\0\0\0\0",
        r"\0\0\0\6\151\0\0\0\1\0",
        "Goodbye!",
    ],
    ids=["to another request", "of another kind", "cut short", "text"],
)
async def test_an_answer_that_makes_no_sense_is_a_lost_connection(sshd, sftp, tmp_path, answer):
    hear = "head -c {} >/dev/null".format
    script = rf"{hear(9)}; printf '\0\0\0\5\2\0\0\0\3'; {hear(14)}; printf '{answer}'; exec cat >/dev/null"
    with pytest.raises(Passing, match="connection was lost"):
        await sftp(sshd(subsystem=subsystem(tmp_path, script))).stat("a")


async def test_overlapping_folder_syncs_answer_only_those_who_asked_before_they_began(
    sshd, sftp, monkeypatch
):
    server, asked, covered = sshd(), [], set()
    async with Relay(server.port, delay=0.02) as link:
        endpoint = sftp(server, port=link.port)
        connection, sync, syncs = Connection(endpoint, "sftp"), endpoint.sync_folder, []

        async def noting(path):
            syncs.append(before := list(asked))
            result = await sync(path)
            covered.update(before)
            return result

        async def ask(number):
            await asyncio.sleep(number // 5 * 0.01)
            asked.append(number)
            assert await connection.sync_folder(".")
            assert number in covered

        monkeypatch.setattr(endpoint, "sync_folder", noting)
        await endpoint.stat(".")
        await asyncio.gather(*map(ask, range(100)))
    assert len(syncs) < 50


async def test_an_append_that_opens_while_it_looks_writes_to_nothing_but_a_file(sshd, sftp):
    endpoint = sftp(server := sshd())
    (server.home / "other").write_bytes(b"old")
    (server.home / "link").symlink_to("other")
    (server.home / "folder").mkdir()
    for name in ("link", "folder"):
        with pytest.raises(EndpointError, match="not a regular file"):
            await endpoint.append(name, pieces(b"new"))
    assert (server.home / "other").read_bytes() == b"old"
