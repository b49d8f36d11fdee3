"""Commands about many files that go to vsftpd in one go."""

import asyncio

import pytest

from ferrybus.endpoints import Denied, EndpointError, Exists, Missing, Passing, Unreachable
from ferrybus.endpoints.ftp import pool
from ferrybus.endpoints.ftp.data import Transfer
from ferrybus.endpoints.ftp.session import FtpSession
from tests.support.ftp_client import *  # noqa: F403
from tests.support.ftp_client import get, put
from tests.support.servers import free_port

pytestmark = pytest.mark.anyio


@pytest.fixture
def flights(monkeypatch):
    seen, ask_all = [], FtpSession.ask_all

    async def noting(self, questions):
        seen.append([verb for verb, _ in questions])
        return await ask_all(self, questions)

    monkeypatch.setattr(FtpSession, "ask_all", noting)
    return seen


async def logged_in(server, ftp, names, **settings):
    for name in names:
        (server.home / name).write_bytes(name.encode())
    await (endpoint := ftp(server, **settings)).stat(".")
    return endpoint


def each(work):
    return asyncio.gather(*work, return_exceptions=True)


async def test_each_file_gets_its_own_answer(vsftpd, ftp, flights):
    server = vsftpd()
    (server.home / "folder").mkdir()
    endpoint = await logged_in(server, ftp, ["a", "bbb", "space "], name_encoding="latin-1")
    found = await each(map(endpoint.stat, ["a", "gone", "folder", "€", "space ", "bbb"]))
    assert [(found[at].name, found[at].size) for at in (0, 4, 5)] == [("a", 1), ("space ", 6), ("bbb", 3)]
    assert (type(found[1]), found[2].kind, type(found[3])) == (Missing, "folder", EndpointError)
    assert ["SIZE", "MDTM"] * 4 in flights


async def test_a_refused_rename_moves_no_other_file_in_its_place(vsftpd, ftp, flights):
    server = vsftpd(deny_file="forbidden")
    endpoint = await logged_in(server, ftp, "abc")
    moves = [("a", "forbidden"), ("gone", "x"), ("b", "B"), ("gone too", "y"), ("c", "C")]
    outcomes = await each(endpoint.rename(*move, replace=True) for move in moves)
    assert [each and type(each) for each in outcomes] == [Denied, Missing, None, Missing, None]
    assert {path.name: path.read_text() for path in server.home.iterdir()} == {"a": "a", "B": "b", "C": "c"}
    assert (["RNFR", "RNTO"] * 5 in flights, len(server.commands("RNTO"))) == (True, 5)


async def test_a_rename_that_must_not_replace_goes_alone_and_replaces_nothing(vsftpd, ftp, flights):
    server, names = vsftpd(), list("abcdefghijklmnopqrst")
    endpoint = await logged_in(server, ftp, [*names, "taken"], sessions=1)
    await endpoint.stat("a")
    targets = {name: name * 2 for name in names} | {"b": "taken", "d": "cc", "s": "aa"}
    outcomes = await each(endpoint.rename(name, targets[name], replace=False) for name in names)
    assert {name: type(each) for name, each in zip(names, outcomes, strict=True) if each} == dict.fromkeys(
        "bds", Exists
    )
    expected = {name if name in "bds" else name * 2: name for name in names} | {"taken": "taken"}
    assert {path.name: path.read_text() for path in server.home.iterdir()} == expected
    assert max(flight.count("RNTO") for flight in flights) == 1
    sent = [verb for flight in flights for verb in flight]
    assert {sent[at - 1] for at, verb in enumerate(sent) if verb == "RNFR"} == {"SIZE"}
    assert flights.count(["RNFR", "RNTO", "SIZE"]) >= 15


async def test_a_look_that_went_ahead_counts_only_for_its_own_rename(vsftpd, ftp, monkeypatch):
    server = vsftpd(deny_file="forbidden")
    endpoint = await logged_in(server, ftp, [*"abcde", "taken"], sessions=1, name_encoding="latin-1")
    await endpoint.stat("a")
    moves = zip("abcde", ["A", "B", "taken", "forbidden", "€"], strict=True)
    renames = [asyncio.create_task(endpoint.rename(*move, replace=False)) for move in moves]
    ask_all = FtpSession.ask_all

    async def cancelling(self, questions):
        if ("RNTO", "A") in questions:
            renames[1].cancel()
        return await ask_all(self, questions)

    monkeypatch.setattr(FtpSession, "ask_all", cancelling)
    outcomes = [each and type(each) for each in await each(renames)]
    assert outcomes == [None, asyncio.CancelledError, Exists, Denied, EndpointError]
    assert sorted(path.name for path in server.home.iterdir()) == ["A", *"bcde", "taken"]


async def test_a_close_ends_every_waiting_rename_and_logs_in_no_more(vsftpd, ftp, monkeypatch):
    endpoint = await logged_in(server := vsftpd(), ftp, "abcde", sessions=1)
    is_stalled = asyncio.Event()

    async def stall(self, questions):
        is_stalled.set()
        await asyncio.Future()

    monkeypatch.setattr(FtpSession, "ask_all", stall)
    renames = each(endpoint.rename(name, name * 2, replace=False) for name in "abcde")
    await is_stalled.wait()
    await endpoint.close()
    assert [type(each) for each in await renames] == [Passing, *[Unreachable] * 4]
    assert len(server.commands("USER")) == 1


async def test_a_hidden_name_that_is_taken_is_not_written_to(vsftpd, ftp):
    endpoint = await logged_in(server := vsftpd(), ftp, [".ferrybus-a.tmp"])
    await endpoint.stat(".ferrybus-a.tmp")
    with pytest.raises(Exists):
        await put(endpoint, ".ferrybus-a.tmp", b"new")
    assert not server.commands("STOR")


@pytest.mark.parametrize("tls", ["none", "explicit"])
async def test_with_ports_asked_for_ahead_each_file_gets_its_own_outcome(vsftpd, ftp, tls, monkeypatch):
    server, names, dialled = vsftpd(tls, deny_file="forbidden"), ["a", "b", "forbidden", "c", "d"], []
    endpoint, dial = await logged_in(server, ftp, "", sessions=1), Transfer._dial
    monkeypatch.setattr(Transfer, "_dial", lambda self: dialled.append(self._argument) or dial(self))
    sizes = await each(put(endpoint, name, name.encode(), replace=True) for name in names)
    assert [each if each == 1 else type(each) for each in sizes] == [1, 1, Denied, 1, 1]
    assert "d" not in dialled
    contents = await each(get(endpoint, name, size=1) for name in ["a", "b", "gone", "c", "d"])
    assert [type(each) if isinstance(each, Exception) else each for each in contents] == [
        b"a",
        b"b",
        Missing,
        b"c",
        b"d",
    ]
    assert len(server.commands("USER")) == 1


async def test_a_port_that_was_asked_for_ahead_and_is_blocked_fails_no_file(vsftpd, ftp, monkeypatch):
    endpoint, dial, blocked = (
        await logged_in(vsftpd(), ftp, "abcde", sessions=1),
        Transfer._dial_next_port,
        [],
    )

    async def behind_a_firewall(self):
        if offer := self._session.next_port:
            blocked.append(offer)
            self._session.next_port = free_port(), offer[1]
        return await dial(self)

    monkeypatch.setattr(Transfer, "_dial_next_port", behind_a_firewall)
    assert await each(get(endpoint, name, size=1) for name in "abcde") == [b"a", b"b", b"c", b"d", b"e"]
    assert len(blocked) == 1


async def test_a_removal_is_sent_once_and_not_at_all_if_it_was_cancelled(vsftpd, ftp):
    server = vsftpd()
    endpoint = await logged_in(server, ftp, "ab")
    removals = [asyncio.create_task(endpoint.remove(name)) for name in ("a", "gone", "b")]
    await asyncio.sleep(0)
    removals[2].cancel()
    outcomes = await each(removals)
    assert [each and type(each) for each in outcomes] == [None, Missing, asyncio.CancelledError]
    assert ([path.name for path in server.home.iterdir()], len(server.commands("DELE"))) == (["b"], 2)


async def test_a_flight_that_is_testing_its_session_does_not_log_in_after_a_close(vsftpd, ftp, monkeypatch):
    server = vsftpd()
    endpoint = await logged_in(server, ftp, "a")
    is_alive = FtpSession.is_alive

    async def closed_meanwhile(self, within):
        monkeypatch.undo()
        await endpoint.close()
        return await is_alive(self)

    monkeypatch.setattr(pool, "_FRESH", 0)
    monkeypatch.setattr(FtpSession, "is_alive", closed_meanwhile)
    with pytest.raises(Unreachable, match="closed"):
        await endpoint.remove("a")
    assert (len(server.commands("USER")), server.commands("DELE")) == (1, [])


async def test_hidden_uploads_tell_their_sizes_and_only_small_ones_queue_for_that(vsftpd, ftp, flights):
    endpoint = await logged_in(vsftpd(), ftp, "", sessions=1)
    flights.clear()
    sizes = [100_000, 1, 2, 3]
    assert await each(put(endpoint, f".ferrybus-{size}.tmp", bytes(size)) for size in sizes) == sizes
    assert sum(flight.count("MDTM") for flight in flights) == 3


@pytest.mark.parametrize("size", [0, 5, 100_000])
async def test_bytes_sent_before_a_refusal_end_up_in_no_other_file(vsftpd, ftp, size):
    server = vsftpd("none", deny_file="*forbidden*")
    endpoint = await logged_in(server, ftp, "", sessions=1)
    names = [".ferrybus-a", ".ferrybus-forbidden", ".ferrybus-b", "gone/.ferrybus-c", ".ferrybus-d"]
    contents = [bytes([number]) * size for number in range(5)]
    sizes = await each(
        put(endpoint, name, data[:2], data[2:]) for name, data in zip(names, contents, strict=True)
    )
    assert [each if each == size else type(each) for each in sizes] == [size, Denied, size, Missing, size]
    assert [(server.home / name).read_bytes() for name in names[::2]] == contents[::2]
    assert len(list(server.home.iterdir())) == 3
