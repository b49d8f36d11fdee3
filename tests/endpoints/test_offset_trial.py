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


class SaysTryAgain(Plain):
    def APPE(self, _):
        return "451 Not permitted, try again"

    def STOR(self, path):
        if not self.offset:
            return super().STOR(path)
        self.offset = 0
        self.open_data().close()
        return "450 Function not implemented"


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


@pytest.mark.parametrize("habit", [Replaces, SaysTryAgain])
async def test_an_ftp_server_that_cannot_add_shows_it_on_a_scratch_file(stand_in, ftp, habit):  # noqa: F811
    server = stand_in(habit)
    await assert_nothing_is_added(ftp(server), server.home)


async def test_one_passing_fault_does_not_fail_the_trial(stand_in, ftp):  # noqa: F811
    class BusyOnce(Plain):
        def APPE(self, path):
            return super().APPE(path) if len(self.owner.commands("APPE")) > 1 else "450 Busy"

    server = stand_in(BusyOnce)
    (server.home / "a").write_bytes(b"old")
    await ftp(server).append("a", pieces(b"new"))
    assert await Scratch(ftp(server), ".").contents() == {"a": b"oldnew"}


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
