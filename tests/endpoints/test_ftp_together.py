"""Commands about many files that go to vsftpd in one go."""

import asyncio

import pytest

from ferrybus.endpoints import Denied, EndpointError, Missing
from ferrybus.endpoints.ftp.session import Session
from tests.support.ftp_client import *  # noqa: F403

pytestmark = pytest.mark.anyio


@pytest.fixture
def flights(monkeypatch):
    seen, ask_all = [], Session.ask_all

    async def noting(self, questions):
        seen.append([verb for verb, _ in questions])
        return await ask_all(self, questions)

    monkeypatch.setattr(Session, "ask_all", noting)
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
