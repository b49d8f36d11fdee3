"""Names, listings, and what a refusal is taken to mean."""

import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrybus.endpoints import (
    Denied,
    EndpointError,
    Entry,
    Exists,
    LoginFailed,
    Missing,
    Passing,
    Unsupported,
)
from ferrybus.endpoints.conformance import pieces, refused
from ferrybus.endpoints.ftp import contents, line_ends
from tests.support.ftp_client import *  # noqa: F403
from tests.support.ftp_client import get, names, put
from tests.support.ftp_servers import AioftpServer, Plain
from tests.support.world import World

pytestmark = pytest.mark.anyio

MOMENT = 1_600_000_007


def fill(folder, *file_names):
    for name in file_names:
        (folder / name).write_bytes(b"123")
        os.utime(folder / name, (MOMENT, MOMENT))


async def test_vsftpd_gives_exact_names_and_seconds_in_a_folder_named_like_a_pattern(vsftpd, ftp):
    server = vsftpd(ftpd_banner="Welcome")
    files = [" a", "a ", ".a", "-la", "~", "a -> b", "12 Jan 01 2020 x", "*"]
    for folder in ("-{x,y}*", "x"):
        (server.home / folder).mkdir()
    fill(server.home / "x", "other")
    fill(server.home / "-{x,y}*", *files)
    (server.home / "-{x,y}*/link").symlink_to("a ")
    endpoint = ftp(server)
    entries = {Entry(name, 3, MOMENT * 10**9) for name in files}
    assert set(await endpoint.list("-{x,y}*")) == entries | {Entry("link", kind="other")}
    assert {await endpoint.stat(f"-{{x,y}}*/{name}") for name in files} == entries


async def test_a_large_folder_is_listed_with_each_files_own_time(vsftpd, ftp):
    server = vsftpd(log_ftp_protocol=False)
    for number in range(2500):
        (server.home / f"{number}").touch()
        os.utime(server.home / f"{number}", (number, number))
    entries = await ftp(server).list(".")
    assert {entry.name: entry.modified_ns for entry in entries} == {f"{n}": n * 10**9 for n in range(2500)}


async def test_mlsd_needs_no_request_for_each_file(stand_in, ftp):
    class Modern(Plain):
        def FEAT(self, _):
            return "211-Features\r\n MLST type*;size*;modify*;\r\n UTF8\r\n211 End"

        def MLSD(self, _):
            facts = "Size=3;Modify=20200913122647.25;"
            kinds = {"/in": "cdir", "..": "pdir", " a; b ": "file", "link": "OS.unix=slink:/x"}
            return self.send_lines(f"Type={kind};{facts} {name}" for name, kind in kinds.items())

    server = stand_in(Modern)
    moment = MOMENT * 10**9
    assert await ftp(server).list(".") == [Entry(" a; b ", 3, moment), Entry("link", None, moment, "other")]
    assert server.heard[-1] == "MLSD"
    assert "OPTS UTF8 ON" in server.heard


class Windows(Plain):
    def long_line(self, path):
        size = "      <DIR>         " if path.is_dir() else f"{path.stat().st_size:20}"
        return f"09-13-20  12:26PM {size} {path.name}"

    def RNTO(self, path):
        return "550 That file already exists." if (self.cwd / path).exists() else super().RNTO(path)


class Foreign(Plain):
    def long_line(self, path):
        return f"{path.name};1   3/16   13-SEP-2020"


class WideColumns(Plain):
    def long_line(self, path):
        return super().long_line(path).replace("2020 ", "2020  ")


class NamesOnly(Plain):
    def LIST(self, _):
        return "502 What?"


@pytest.mark.parametrize("habits", [Windows, Foreign, WideColumns, NamesOnly])
async def test_every_style_of_listing_gives_the_same_entries(stand_in, ftp, habits):
    server = stand_in(habits)
    fill(server.home, "a b", " c", ".d")
    (server.home / "sub").mkdir()
    endpoint = ftp(server)
    expected = {Entry(name, 3, MOMENT * 10**9) for name in ("a b", " c", ".d")} | {
        Entry("sub", kind="folder")
    }
    assert set(await endpoint.list(".")) == expected
    assert {await endpoint.stat(entry.name) for entry in expected} == expected
    assert await endpoint.list("sub") == []


async def test_a_folder_that_vsftpd_cannot_read_is_not_empty_and_its_files_are_not_missing(vsftpd, ftp):
    server = vsftpd(anon_world_readable_only=True)
    (server.home / "drop").mkdir(mode=0o733)
    endpoint = ftp(server)
    with refused(Denied):
        await endpoint.list("drop")
    with refused(Denied):
        await endpoint.stat("drop/a")


@pytest.mark.parametrize(
    ("content", "reply", "complaint"),
    [
        (b"ls: no memory\r\n", "226 Done.", "cannot be read"),
        (b"-rw-r--r-- 1 a b 3 Jan  1  2020 a\r\n-rw-r--r-- 1 a b 3 Jan  1  2020 b", "226 Done.", "cut short"),
        (b"", "226 Output truncated to 10000 matches", "only a part"),
        (b"", "451 Local error", "Local error"),
        (b"x" * 5000, "226 Done.", "is over"),
    ],
    ids=range(5),
)
async def test_a_bad_listing_is_an_error(stand_in, ftp, monkeypatch, content, reply, complaint):
    class Bad(Plain):
        def LIST(self, _):
            self.send_data(content)
            return reply

    monkeypatch.setattr(contents, "LONGEST_LISTING", 4096)
    with pytest.raises(EndpointError, match=complaint):
        await ftp(stand_in(Bad)).list(".")


async def test_a_refusal_that_says_the_folder_is_empty_is_believed(stand_in, ftp):
    class Terse(Plain):
        def LIST(self, _):
            return "550 No files found."

    assert await ftp(stand_in(Terse)).list(".") == []


@pytest.mark.parametrize(
    ("name", "reply"),
    [("a.part", "550 No."), (".a.tmp", "550 No such file."), ("not found", "550 not found: locked")],
)
async def test_a_file_that_is_refused_by_name_is_not_missing_while_it_is_listed(stand_in, ftp, name, reply):
    class Locked(Plain):
        def obey(self, verb, argument):
            return reply if argument == name else super().obey(verb, argument)

    server = stand_in(Locked)
    fill(server.home, name, "witness")
    endpoint = ftp(server)
    await endpoint.stat("witness")
    assert (await endpoint.stat(name)).size == 3
    for attempt in (get(endpoint, name), endpoint.remove(name), endpoint.rename(name, "b", replace=False)):
        with refused(Denied):
            await attempt


async def test_a_busy_file_is_a_passing_fault(stand_in, ftp):
    class Busy(Plain):
        def MDTM(self, _):
            return "450 Busy."

    server = stand_in(Busy)
    fill(server.home, "a")
    for attempt in (ftp(server).stat("a"), ftp(server).list(".")):
        with refused(Passing):
            await attempt


async def test_files_that_vsftpd_hides_from_listings_are_found_by_name(vsftpd, ftp):
    server = vsftpd(hide_file="{.*}")
    fill(server.home, ".a")
    assert (await ftp(server).stat(".a")).size == 3


async def test_without_size_and_mdtm_the_listing_guards_a_taken_name(vsftpd, ftp):
    server = vsftpd(cmds_denied="SIZE,MDTM")
    fill(server.home, "a", "b")
    endpoint = ftp(server)
    assert await endpoint.list(".") == [await endpoint.stat("a"), Entry("b", 3)]
    for attempt in (put(endpoint, "a", b"1"), endpoint.rename("a", "b", replace=False)):
        with refused(Exists):
            await attempt


async def test_a_blind_drop_works_and_nothing_is_called_missing(vsftpd, ftp):
    server = vsftpd(cmds_allowed="USER,PASS,AUTH,PBSZ,PROT,TYPE,EPSV,STOR,QUIT")
    endpoint = ftp(server)
    assert await put(endpoint, "a", b"1") is None
    assert (server.home / "a").read_bytes() == b"1"
    for attempt in (endpoint.stat("a"), endpoint.list("."), endpoint.remove("a"), get(endpoint, "b")):
        with refused(Denied):
            await attempt


async def test_many_deliveries_into_a_folder_cost_one_listing(vsftpd, ftp):
    server = vsftpd()
    endpoint = ftp(server)
    for name in "abc":
        await put(endpoint, f".{name}", b"1")
        await endpoint.rename(f".{name}", name, replace=False)
    assert len(server.commands("LIST")) == 1


async def test_a_server_that_does_not_rename_over_a_file_says_so(stand_in, ftp):
    server = stand_in(Windows)
    fill(server.home, "a", "b")
    endpoint = ftp(server)
    with refused(Unsupported):
        await endpoint.rename("a", "b", replace=True)
    with refused(Missing):
        await endpoint.rename("a", "nowhere/b", replace=True)


async def test_a_server_that_trims_names_is_not_let_near_the_wrong_file(servers, ftp, tmp_path):
    fill(tmp_path, "a", "a ")
    endpoint = ftp(servers.enter_context(AioftpServer(tmp_path)))
    for attempt in (endpoint.remove("a "), get(endpoint, "a "), put(endpoint, "a ", b"1", replace=True)):
        with pytest.raises(EndpointError, match="white space"):
            await attempt
    assert (tmp_path / "a").read_bytes() == b"123"


@pytest.mark.parametrize("name", ["x\r\nDELE a", "x\nDELE a", "x\rDELE a", "x\0"])
async def test_a_line_break_never_reaches_a_command(stand_in, ftp, name):
    server = stand_in()
    endpoint = ftp(server)
    for attempt in (
        put(endpoint, name, b"1"),
        get(endpoint, name),
        endpoint.stat(name),
        endpoint.list(name),
        endpoint.remove(name),
        endpoint.make_folder(name),
        endpoint.rename("b", name, replace=True),
    ):
        with pytest.raises(EndpointError, match="line break"):
            await attempt
    assert not [line for line in server.heard if re.search("DELE| x", line)]


async def test_a_listed_name_with_a_line_break_is_not_asked_about(vsftpd, ftp):
    server = vsftpd()
    fill(server.home, "a", "x\nDELE a", "y\r\nDELE a")
    assert {"a", "x\nDELE a"} <= set(await names(ftp(server)))
    assert server.commands("DELE") == []


async def test_names_are_in_the_servers_encoding(vsftpd, ftp):
    server = vsftpd()
    endpoint = ftp(server, name_encoding="windows-1252")
    await put(endpoint, "å…", b"1")
    assert os.listdir(os.fsencode(server.home)) == [b"\xe5\x85"]
    assert await names(endpoint) == ["å…"]
    with pytest.raises(EndpointError, match="'name_encoding'"):
        await put(endpoint, "日本", b"1")


async def test_a_server_without_rest_is_read_from_the_start_and_does_not_resume(vsftpd, ftp):
    server = vsftpd(cmds_denied="REST")
    fill(server.home, "a")
    endpoint = ftp(server)
    assert await get(endpoint, "a", offset=1) == b"23"
    with pytest.raises(Unsupported):
        await endpoint.resume("a", 3, pieces(b"4"))
    assert (server.home / "a").read_bytes() == b"123"


async def test_ascii_mode_lets_the_server_store_lines_in_its_own_way(vsftpd, ftp):
    server = vsftpd(ascii_upload_enable=True, ascii_download_enable=True)
    endpoint = ftp(server, transfer_type="ascii")
    assert (endpoint.exact_sizes, endpoint.can("resume")) == (False, False)
    assert await put(endpoint, "a", b"one\r\ntwo\n") is None
    assert (server.home / "a").read_bytes() == await get(endpoint, "a") == b"one\ntwo\n"
    assert await get(endpoint, "a", offset=4) == b"two\n"
    assert await endpoint.list(".") == [await endpoint.stat("a")]


@given(st.lists(st.text("a\r\n", max_size=4).map(str.encode)), st.sampled_from([b"\n", b"\r\n"]))
async def test_line_ends_do_not_depend_on_where_chunks_are_cut(parts, ending):
    converted = [piece async for piece in line_ends.convert(pieces(*parts), ending)]
    assert b"".join(converted) == re.sub(rb"\r?\n", ending, b"".join(parts))


class Mainframe(Plain):
    def PWD(self, _):
        return "257 \"'ACME.'\" is working directory."

    def CWD(self, name):
        if name == "'ACME.'":
            self.cwd = self.owner.home
            return "250 Yes."
        return super().CWD(name)

    def SITE(self, command):
        return "200 Yes." if "=" in command else "501 Unrecognized parameter."

    def NLST(self, name):
        if "(+1)" in name:
            return "501 Invalid data set name."
        found = [each for each in self.names("") if name in ("", each)]
        return self.send_lines(found) if found else "550 No data sets found."


async def test_a_mainframe_gets_site_commands_literal_names_and_text(stand_in, ftp):
    server = stand_in(Mainframe)
    (server.home / "'PROD.LIB'").mkdir()
    endpoint = ftp(server, data_sets=True, transfer_type="ascii", site=["SITE RECFM=FB LRECL=80", "TRACKS=1"])
    await put(endpoint, "'PROD.LIB'/MEMBER", b"one\n")
    await put(endpoint, "./'PROD.PAY(+1)'", b"two\n")
    assert server.commands("SITE") == ["SITE RECFM=FB LRECL=80", "SITE TRACKS=1"]
    assert server.commands("STOR") == ["STOR MEMBER", "STOR 'PROD.PAY(+1)'"]
    assert (server.home / "'PROD.PAY(+1)'").read_bytes() == b"two\r\n"
    assert (
        await endpoint.list("'PROD.LIB'") == [await endpoint.stat("'PROD.LIB'/MEMBER")] == [Entry("MEMBER")]
    )
    with refused(Exists):
        await put(endpoint, "'PROD.LIB'/MEMBER", b"again\n")
    assert await get(endpoint, "'PROD.LIB'/MEMBER") == b"one\n"
    await endpoint.remove("'PROD.LIB'/MEMBER")
    with refused(Missing):
        await endpoint.stat("'PROD.LIB'/MEMBER")
    with pytest.raises(LoginFailed, match="'site'"):
        await ftp(server, site="NONSENSE").list(".")


def test_a_transfer_reaches_a_data_set_and_fetches_it_back(stand_in, tmp_path):
    server = stand_in(Mainframe)
    host = {"type": "ftp", **server.settings, "data_sets": True, "transfer_type": "ascii", "path": "."}
    world = World(tmp_path / "world")
    world.source.put("pay.txt", b"one\n")
    world.configure(destination=host | {"name": "'PROD.PAY'", "publish": "direct"})
    assert not world.run().failed, world.account()
    assert (server.home / "'PROD.PAY'").read_bytes() == b"one\r\n"
    world.configure(source=host | {"files": ["'PROD.PAY'"]}, destination={"name": "back.txt"})
    assert not world.run().failed, world.account()
    assert (world.destination.files(), os.listdir(server.home)) == ({"back.txt": b"one\n"}, [])
