"""Whole transfers with FTP servers that list slowly, convert text or will not resume."""

from contextlib import ExitStack
from functools import partial

import pytest

from tests.support.ftp_servers import Plain, StandIn
from tests.support.victim import KILLED
from tests.support.vsftpd import Vsftpd
from tests.support.world import Folder
from tests.transfer.destination.test_resume import LARGE, offsets
from tests.transfer.scenarios import OTHER, PAYMENT
from tests.transfer.sweeps import kill_at_each_step


@pytest.fixture
def serve():
    """Starts a server. Its `folder_at` makes one end of a world."""
    with ExitStack() as stack:

        def serve(server, **settings):
            stack.enter_context(server)
            server.folder_at = partial(Folder, settings={"type": "ftp", **server.settings, **settings})
            return server

        yield serve


class NamesOnly(Plain):
    def LIST(self, _):
        return "502 What?"


@pytest.mark.parametrize("habits", [Plain, NamesOnly])
def test_without_mlsd_a_skipped_file_costs_no_request(new_world, serve, tmp_path, habits):
    server = serve(StandIn(tmp_path, habits))
    world = new_world((server.folder_at, server.folder_at))
    world.configure(source={"match": "*.xml", "marker": "*.ok"})
    for folder in (world.source, world.destination):
        folder.put("skipped.txt", OTHER)
    world.source.put("a.xml", PAYMENT)
    world.source.put("a.OK", b"")
    assert world.run().state == "succeeded"
    assert (world.source.names(), world.destination.names()) == (["skipped.txt"], ["a.xml", "skipped.txt"])
    assert [line for line in server.heard if "skipped" in line] == []


@pytest.mark.parametrize("habits", [Plain, NamesOnly])
def test_subfolders_are_found_though_their_names_do_not_match(new_world, serve, tmp_path, habits):
    world = new_world((serve(StandIn(tmp_path, habits)).folder_at, Folder))
    world.configure(source={"match": "*.xml", "subfolders": True}).source.put("sub/a.xml", PAYMENT)
    world.run()
    assert world.destination.files() == {"sub/a.xml": PAYMENT}


@pytest.mark.slow
def test_an_append_in_ascii_mode_is_made_once_wherever_it_is_killed(nursery, new_world, serve, tmp_path):
    server = serve(Vsftpd(tmp_path, "none"), transfer_type="ascii")  # it stores CRLF, so sizes differ
    old = b"old\r\n" * 20

    def scenario(world):
        world.configure(destination={"if_exists": "append", "append_newline": "crlf"})
        world.receiver_is_away = True
        world.destination.put("a.txt", old)
        world.will_produce("a.txt", b"pay\n1\n")

        def check():
            assert world.destination.files() == {"a.txt": old + b"pay\r\n1\r\n"}, world.account()
            world.assert_tidy()

        return check

    kill_at_each_step(nursery, lambda: new_world((Folder, server.folder_at)), scenario)


class NoRestartOfUploads(Plain):
    def STOR(self, path):
        return "451 Append/Restart not permitted, try again" if self.offset else super().STOR(path)


@pytest.mark.parametrize(("habits", "resumes"), [(Plain, True), (NoRestartOfUploads, False)])
def test_a_killed_upload_is_resumed_or_else_sent_afresh(nursery, new_world, serve, tmp_path, habits, resumes):
    server = serve(StandIn(tmp_path, habits))
    world = new_world((Folder, server.folder_at))
    world.will_produce("large", LARGE)
    assert nursery.run(world, "after commit file.uploading") == KILLED
    (temp,) = world.events("file.uploading")[0].data["upload"]["paths"]
    world.destination.put(temp, LARGE[:5000])
    assert world.run().state == "succeeded"
    world.drain()
    world.assert_each_arrived_once()
    assert offsets(world) == [5000]
    uploads = [line for line in server.commands("STOR") if "witness" not in line and "-trial-" not in line]
    assert len(uploads) == 1
