"""Commands about many files that go to vsftpd in one go."""

import asyncio

import pytest

from ferrybus.endpoints import Denied, EndpointError, Missing, Unreachable
from ferrybus.endpoints.ftp import pool
from ferrybus.endpoints.ftp.session import FtpSession
from tests.support.ftp_client import *  # noqa: F403
from tests.support.ftp_client import put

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


async def test_a_rename_that_must_not_replace_goes_alone(vsftpd, ftp, flights):
    endpoint = await logged_in(vsftpd(), ftp, "abc")
    assert await each(endpoint.rename(name, name * 2, replace=False) for name in "abc") == [None] * 3
    assert max(flight.count("RNTO") for flight in flights) == 1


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

    async def closed_meanwhile(self):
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
