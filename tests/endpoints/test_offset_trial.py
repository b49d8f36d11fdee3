"""Servers that add to a file wrongly in ways that no real one at hand does."""

import os

import asyncssh
import pytest

from ferrybus.endpoints import Unsupported
from ferrybus.endpoints.conformance import Scratch, pieces, refused
from tests.support.ftp_client import ftp, stand_in  # noqa: F401
from tests.support.ftp_servers import Plain
from tests.support.partner import Files

pytestmark = pytest.mark.anyio


class Empties(Files):
    """The file ends up with the right size, and zeros in front."""

    def open(self, path, flags, attrs):
        if flags & asyncssh.FXF_WRITE:
            flags = flags & ~asyncssh.FXF_APPEND | asyncssh.FXF_TRUNC
        return super().open(path, flags, attrs)


class EmptiesUnreadably(Empties):
    def read(self, *_):
        raise asyncssh.SFTPPermissionDenied("denied")


class WritesFromTheStart(Files):
    def open(self, path, flags, attrs):
        return super().open(path, flags & ~asyncssh.FXF_APPEND, attrs)

    def write(self, file, offset, data):
        return file.write(data)


class Replaces(Plain):
    APPE = Plain.STOR

    def REST(self, _):
        return "350 Go."


async def assert_nothing_is_added(endpoint, folder):
    await endpoint.write("a", pieces(b"old"), replace=False)
    with refused(Unsupported):
        await endpoint.append("a", pieces(b"new"))
    with refused(Unsupported):
        await endpoint.resume("a", 3, pieces(b"new"))
    assert {each.name: each.read_bytes() for each in folder.iterdir()} == {"a": b"old"}


@pytest.mark.parametrize("habit", [Empties, EmptiesUnreadably, WritesFromTheStart])
async def test_an_sftp_server_that_loses_a_files_start_does_so_only_to_a_scratch_file(partner, sftp, habit):
    server = partner(habit, server_version="OpenSSH_9.9")
    await assert_nothing_is_added(sftp(server), server.folder)


async def test_an_ftp_server_that_replaces_a_file_does_so_only_to_a_scratch_file(stand_in, ftp):  # noqa: F811
    server = stand_in(Replaces)
    await assert_nothing_is_added(ftp(server), server.home)


async def test_a_folder_is_tried_once_and_the_next_try_removes_what_a_kill_left(partner, sftp):
    class KeepsTheFirst(Files):
        def remove(self, path):
            self.partner.counts["remove"] += 1
            if self.partner.counts["remove"] > 1:
                super().remove(path)

    server = partner(KeepsTheFirst)
    here = Scratch(sftp(server), "/")
    await here.put("a", b"0")
    for part in (b"1", b"2"):
        await here.endpoint.append("a", pieces(part))
    assert (server.counts["remove"], len(os.listdir(server.folder))) == (1, 2)
    await sftp(server).append("a", pieces(b"3"))
    assert await here.contents() == {"a": b"0123"}
