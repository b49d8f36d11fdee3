"""Habits of other servers, played by a stand-in."""

import asyncio
import random

import asyncssh
import pytest

from ferrybus.endpoints import Denied, EndpointError, Entry, Exists, Passing
from ferrybus.endpoints.conformance import Scratch, pieces, refused
from ferrybus.endpoints.errors import NoSpace, Overreached
from ferrybus.endpoints.sftp.handles import Handles
from tests.support.partner import Files

pytestmark = pytest.mark.anyio
DATA = random.Random(2).randbytes(400_000)


def refusing(**refusals):
    def refuse(error):
        def method(self, *arguments):
            raise error

        return method

    return type("Refusing", (Files,), {name: refuse(error) for name, error in refusals.items()})


@pytest.mark.parametrize("banner", ["Partner", "OpenSSH_9.9"])
@pytest.mark.parametrize("size", [None, 10, len(DATA), 10**9])
async def test_short_reads_and_wrong_sizes_give_the_whole_file(partner, sftp, banner, size):
    lengths = random.Random(3)

    class Short(Files):
        def read(self, file, offset, size):
            return super().read(file, offset, min(size, lengths.choice([1, 999, 5000, size, size])))

    server = partner(Short, server_version=banner)
    (server.folder / "a").write_bytes(DATA)
    assert await Scratch(sftp(server), "/").get("a", size=size) == DATA


async def test_a_small_file_takes_one_read_and_one_look_for_the_end(partner, sftp):
    class Counting(Files):
        def read(self, *arguments):
            self.partner.counts["read"] += 1
            return super().read(*arguments)

    server = partner(Counting, server_version="OpenSSH_9.9")
    (server.folder / "a").write_bytes(b"123")
    assert await Scratch(sftp(server), "/").get("a", size=3) == b"123"
    assert server.counts["read"] == 2


async def test_in_order_suits_a_server_that_ignores_read_offsets(partner, sftp):
    class Streaming(Files):
        def read(self, file, offset, size):
            self.partner.counts["read"] += 1
            return file.read(size if self.partner.counts["read"] % 4 else size // 2)

    server = partner(Streaming)
    (server.folder / "a").write_bytes(DATA)
    assert await Scratch(sftp(server, in_order=True), "/").get("a", size=len(DATA)) == DATA


async def test_writes_arrive_in_order(partner, sftp):
    class Strict(Files):
        def write(self, file, offset, data):
            if offset != file.tell():
                raise asyncssh.SFTPFailure("out of order")
            return file.write(data)

    here = Scratch(sftp(partner(Strict)), "/")
    await asyncio.gather(*(here.put(name, DATA, DATA) for name in "abc"))
    assert await here.contents() == dict.fromkeys("abc", DATA * 2)


class IgnoresTheAppendFlag(Files):
    def open(self, path, flags, attrs):
        return super().open(path, flags & ~asyncssh.FXF_APPEND | asyncssh.FXF_READ, attrs)


class IgnoresOffsets(Files):
    def write(self, file, offset, data):
        return file.write(data)


@pytest.mark.parametrize("habit", [IgnoresTheAppendFlag, IgnoresOffsets])
async def test_append_needs_only_one_of_flag_and_offset(partner, sftp, habit):
    here = Scratch(sftp(partner(habit)), "/")
    await here.put("a", b"start")
    await here.endpoint.append("a", pieces(DATA))
    assert await here.get("a") == b"start" + DATA


async def test_nothing_is_appended_after_a_failed_write(partner, sftp):
    class FailsOnce(Files):
        def write(self, file, offset, data):
            if data == b"2":
                raise asyncssh.SFTPFailure("Failure")
            return file.write(data)

    here = Scratch(sftp(partner(FailsOnce, server_version="OpenSSH_9.9")), "/")
    await here.put("a", b"0")
    with refused(NoSpace):
        await here.endpoint.append("a", pieces(b"1", b"2", b"3"))
    assert await here.get("a") == b"01"


@pytest.mark.parametrize("request_name", ["open", "write", "fsync", "close", "rename", "mkdir"])
async def test_a_bare_failure_on_a_full_disk_names_the_cause(partner, sftp, request_name):
    class Full(refusing(**{request_name: asyncssh.SFTPFailure("Failure")})):
        def statvfs(self, path):
            return asyncssh.SFTPVFSAttrs(4096, 4096, 1000, 0, 0, 100, 50, 50, 1, 0, 255)

    here = Scratch(sftp(partner(Full)), "/")

    async def deliver():
        await here.endpoint.make_folder("in")
        await here.put("in/a", b"1")
        await here.endpoint.rename("in/a", "in/b", replace=False)

    with pytest.raises(EndpointError, match="no space is left") as raised:
        await deliver()
    assert type(raised.value) is NoSpace


@pytest.mark.parametrize("refusal", [asyncssh.SFTPOpUnsupported("no"), asyncssh.SFTPPermissionDenied("no")])
async def test_a_refused_sync_is_no_error(partner, sftp, refusal):
    here = Scratch(sftp(partner(refusing(fsync=refusal))), "/")
    await here.put("a", b"1")
    assert await here.get("a") == b"1"


async def test_a_failed_sync_is_an_error_unless_syncing_is_off(partner, sftp):
    server = partner(refusing(fsync=asyncssh.SFTPFailure("I/O error")))
    with pytest.raises(EndpointError, match=r"I/O error.*'sync: false'"):
        await Scratch(sftp(server), "/").put("a", b"1")
    await Scratch(sftp(server, sync=False), "/").put("b", b"1")
    assert (server.folder / "b").read_bytes() == b"1"


async def test_a_file_that_is_taken_as_it_closes_was_written(partner, sftp):
    class Takes(Files):
        def close(self, file):
            super().close(file)
            (self.partner.folder / "a").rename(self.partner.folder / "taken")

    server = partner(Takes)
    await Scratch(sftp(server), "/").put("a", DATA)
    assert (server.folder / "taken").read_bytes() == DATA


async def test_a_close_without_an_answer_is_not_a_success(partner, sftp):
    class Dies(Files):
        def close(self, file):
            super().close(file)
            self.channel.abort()

    with refused(Passing):
        await Scratch(sftp(partner(Dies)), "/").put("a", b"1")


async def test_a_rename_whose_answer_is_lost_is_passing_and_is_not_repeated(partner, sftp):
    class Dies(Files):
        def rename(self, source, target):
            self.partner.counts["rename"] += 1
            super().rename(source, target)
            self.connection.abort()

    server = partner(Dies)
    here = Scratch(sftp(server), "/")
    await here.put("a", b"1")
    with refused(Passing):
        await here.endpoint.rename("a", "b", replace=False)
    assert (await here.contents(), server.counts["rename"]) == ({"b": b"1"}, 1)


async def test_a_server_that_replaces_and_denies_stat_still_keeps_the_old_file(partner, sftp):
    denied = asyncssh.SFTPPermissionDenied("no")

    class Replaces(refusing(stat=denied)):
        def lstat(self, path):
            raise denied

        async def scandir(self, path):
            for item in self.partner.folder.iterdir():
                yield asyncssh.SFTPName(item.name.encode(), b"-")

        def rename(self, source, target):
            self.posix_rename(source, target)

    here = Scratch(sftp(partner(Replaces)), "/")
    await here.put("a", b"1")
    await here.put("b", b"2")
    with refused(Denied):
        await here.endpoint.stat("b")
    with refused(Exists):
        await here.endpoint.rename("a", "b", replace=False)
    assert await here.get("b") == b"2"


async def test_a_server_is_not_believed_that_a_visible_file_is_missing(partner, sftp):
    absent = asyncssh.SFTPNoSuchFile("No such file")
    server = partner(refusing(open=absent, rename=absent, remove=absent), server_version="OpenSSH_9.9")
    (server.folder / "a").touch()
    here = Scratch(sftp(server), "/")
    for attempt in (here.get("a"), here.endpoint.rename("a", "b", replace=False), here.endpoint.remove("a")):
        with refused(EndpointError):
            await attempt


async def test_a_server_without_exclusive_open_can_be_written_to(partner, sftp):
    class Plain(Files):
        def open(self, path, flags, attrs):
            if flags & asyncssh.FXF_EXCL:
                raise asyncssh.SFTPOpUnsupported("no such flag")
            return super().open(path, flags, attrs)

    here = Scratch(sftp(partner(Plain)), "/")
    await here.put("a", b"1")
    with refused(Exists):
        await here.put("a", b"2")
    assert await here.get("a") == b"1"


async def test_a_listing_is_passed_on_as_the_server_gave_it(partner, sftp):
    class Odd(Files):
        async def scandir(self, path):
            for name in (b".", b"..", b"../x", b"/etc/x", b"a\nb"):
                yield asyncssh.SFTPName(name, b"-rw-r--r--")
            yield asyncssh.SFTPName(b"sub", b"drwxr-xr-x", asyncssh.SFTPAttrs(permissions=0o755))

    expected = [Entry("../x"), Entry("/etc/x"), Entry("a\nb"), Entry("sub", kind="folder")]
    assert await sftp(partner(Odd)).list("/") == expected


async def test_a_listing_that_breaks_off_is_an_error(partner, sftp):
    class Breaks(Files):
        async def scandir(self, path):
            for number in range(300):
                yield asyncssh.SFTPName(b"%d" % number, b"-")
            raise asyncssh.SFTPFailure("disk error \x1b[2J")

    with pytest.raises(EndpointError, match=r"disk error \\x1b"):
        await sftp(partner(Breaks)).list("/")


async def test_a_server_with_few_handles_is_survived_by_default(partner, sftp):
    class Few(Files):
        def open(self, *arguments):
            if self.partner.counts["open"] >= 2:
                raise asyncssh.SFTPFailure("Failure")
            file = super().open(*arguments)
            self.partner.counts["open"] += 1
            return file

        def close(self, file):
            self.partner.counts["open"] -= 1
            super().close(file)

    here = Scratch(sftp(partner(Few)), "/")
    names = [str(number) for number in range(64)]
    await asyncio.gather(*(here.put(name, name.encode()) for name in names))
    assert await asyncio.gather(*map(here.get, names)) == [name.encode() for name in names]


class Chokes(Files):
    """Stalls for good if another request arrives while it works on a write."""

    async def write(self, file, offset, data):
        await asyncio.sleep(0.005)
        if self.channel._session._recv_buf_len:
            await asyncio.Event().wait()
        return super().write(file, offset, data)


async def test_after_a_stall_the_next_connection_sends_one_request_at_a_time(partner, sftp):
    here = Scratch(sftp(partner(Chokes), timeout="1s"), "/")
    with pytest.raises(Passing, match="max_requests"):
        await here.put("a", DATA * 4)
    await here.put("b", DATA)
    assert await here.get("b") == DATA


async def test_max_requests_limits_all_files_together(partner, sftp):
    here = Scratch(sftp(partner(Chokes), max_requests=1, timeout="5s"), "/")
    await asyncio.gather(*(here.put(name, DATA) for name in "ab"))
    assert await here.contents() == {"a": DATA, "b": DATA}


async def test_an_open_that_is_cancelled_leaves_no_handle(partner, sftp):
    class Slow(Files):
        async def open(self, *arguments):
            self.partner.counts["open"] += 1
            while not self.partner.counts["go"]:
                await asyncio.sleep(0.005)
            return super().open(*arguments)

        def close(self, file):
            super().close(file)
            self.partner.counts["open"] -= 1

    server = partner(Slow)
    writing = asyncio.create_task(Scratch(sftp(server), "/").put("a"))
    async with asyncio.timeout(30):
        while not server.counts["open"]:
            await asyncio.sleep(0.005)
        writing.cancel()
        server.counts["go"] = 1
        while server.counts["open"]:
            await asyncio.sleep(0.005)
    assert writing.cancelled()


def with_handles(most, beyond):
    """A server that counts its open files, and does `beyond` when it is asked for too many."""

    class Limited(Files):
        held = 0

        def open(self, *arguments):
            if self.held >= most:
                beyond(self)
            file = super().open(*arguments)
            self.held += 1
            self.partner.counts["peak"] = max(self.partner.counts["peak"], self.held)
            return file

        def close(self, file):
            self.held -= 1
            super().close(file)

    return Limited


async def put_many(endpoint, prefix=""):
    here, names = Scratch(endpoint, "/"), [f"{prefix}{number}" for number in range(200)]
    await endpoint.stat("/")
    return await asyncio.gather(*(here.put(name, b"1") for name in names), return_exceptions=True)


@pytest.fixture
def always_prompt(monkeypatch):
    monkeypatch.setattr(Handles, "_take_stated_limit", lambda *_: None)  # few servers state one
    monkeypatch.setattr("ferrybus.endpoints.window._QUEUEING", 60)


@pytest.mark.usefixtures("always_prompt")
@pytest.mark.parametrize(("settings", "peaks"), [({}, range(65, 201)), ({"max_open_files": 70}, range(71))])
async def test_a_server_that_copes_gets_more_files_unless_the_user_sets_a_limit(
    partner, sftp, settings, peaks
):
    server = partner(with_handles(1000, None))
    await put_many(sftp(server, sync=False, **settings))
    assert len(list(server.folder.iterdir())) == 200
    assert server.counts["peak"] in peaks


@pytest.mark.usefixtures("always_prompt")
@pytest.mark.parametrize("refusal", [asyncssh.SFTPFailure, asyncssh.SFTPPermissionDenied])
async def test_no_file_fails_because_the_window_has_outgrown_the_servers_handles(partner, sftp, refusal):
    def refuse(_):
        raise refusal("too many")

    server = partner(with_handles(80, refuse))
    assert not any(isinstance(each, Exception) for each in await put_many(sftp(server, sync=False)))
    assert (server.counts["peak"], len(list(server.folder.iterdir()))) == (80, 200)


@pytest.mark.usefixtures("always_prompt")
async def test_a_server_that_hangs_up_on_many_files_then_gets_few_and_it_costs_no_retry(partner, sftp):
    server = partner(with_handles(80, lambda files: files.connection.abort()))
    endpoint = sftp(server, sync=False)
    assert {type(each) for each in await put_many(endpoint) if isinstance(each, Exception)} == {Overreached}
    assert not any(isinstance(each, Exception) for each in await put_many(endpoint, "again"))
    assert len(list(server.folder.glob("again*"))) == 200
