"""The pool of sessions, and connections that break, stall or idle."""

import asyncio
import random
import threading
from contextlib import aclosing

import pytest

from ferrybus.endpoints import EndpointError, Passing
from ferrybus.endpoints.conformance import pieces
from ferrybus.endpoints.ftp import download
from tests.support.ftp_client import *  # noqa: F403
from tests.support.ftp_client import get, names, put
from tests.support.ftp_servers import Plain

pytestmark = pytest.mark.anyio

LARGE = random.Random(1).randbytes(12 * 2**20)


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


async def copy_many(endpoint, home):
    async def copy(name):
        await put(endpoint, name, LARGE[:300_000], name.encode())
        await endpoint.write(f"{name}.copy", endpoint.read(name), replace=False)
        assert (home / f"{name}.copy").read_bytes() == LARGE[:300_000] + name.encode()

    await asyncio.gather(*map(copy, "abcdef"))


async def test_the_default_survives_a_server_that_allows_one_session(vsftpd, ftp):
    server = vsftpd(max_clients=1)
    await copy_many(ftp(server), server.home)


class RefusesSecondLogin(Plain):
    def PASS(self, password):
        return "530 Login incorrect." if len(self.owner.sessions) > 1 else super().PASS(password)


class IgnoresSecondLogin(Plain):
    def greet(self):
        return None if len(self.owner.sessions) > 1 else super().greet()


async def test_a_refused_extra_session_is_no_login_failure_and_is_not_tried_again(stand_in, ftp):
    server = stand_in(RefusesSecondLogin)
    await copy_many(ftp(server), server.home)
    assert len(server.commands("PASS")) == 2


async def test_work_does_not_wait_for_an_extra_session_that_is_never_greeted(stand_in, ftp):
    endpoint = ftp(stand_in(IgnoresSecondLogin), timeout="1h")
    assert await asyncio.gather(*(put(endpoint, name, b"1") for name in "abc")) == [1, 1, 1]


async def test_sessions_are_opened_only_as_needed_and_within_the_limit(stand_in, ftp):
    server = stand_in()
    endpoint = ftp(server, sessions=2)
    for name in "xyz":
        await put(endpoint, name, b"1")
    assert len(server.commands("PASS")) == 1
    await copy_many(endpoint, server.home)
    assert len(server.commands("PASS")) == 2
    await endpoint.close()
    await until(lambda: not server.sessions)


async def test_a_write_goes_on_after_lending_its_session_half_way(vsftpd, ftp):
    server = vsftpd()
    (server.home / "a").write_bytes(LARGE)
    endpoint = ftp(server, sessions=1)

    async def with_header():
        yield b"header"
        async for piece in endpoint.read("a"):
            yield piece

    assert await endpoint.write("b", with_header(), replace=False) == len(LARGE) + 6
    assert (server.home / "b").read_bytes() == b"header" + LARGE


async def test_a_read_that_is_left_open_gives_up_its_session_and_loses_nothing(vsftpd, ftp, monkeypatch):
    monkeypatch.setattr(download, "PATIENCE", 0.01)
    server = vsftpd()
    (server.home / "a").write_bytes(LARGE)
    endpoint = ftp(server, sessions=1)
    reading = endpoint.read("a")
    first = await anext(reading)
    assert await endpoint.write("b", reading, replace=False) == len(LARGE) - len(first)
    assert first + (server.home / "b").read_bytes() == LARGE


@pytest.mark.parametrize("tls", ["explicit", "none"])
async def test_abandoned_and_cancelled_transfers_free_the_only_session(vsftpd, ftp, monkeypatch, tls):
    monkeypatch.setattr(download, "PATIENCE", 0.01)
    server = vsftpd(tls, max_clients=1)
    (server.home / "a").write_bytes(LARGE)
    endpoint = ftp(server)
    async with aclosing(endpoint.read("a")) as reading:
        await anext(reading)
    for turns in range(0, 60, 7):
        work = asyncio.create_task(endpoint.write("b", endpoint.read("a"), replace=True))
        for _ in range(turns):
            await asyncio.sleep(0)
        work.cancel()
        await asyncio.wait([work])
        assert (await endpoint.stat("a")).size == len(LARGE)


async def test_the_server_is_told_that_a_broken_upload_is_incomplete(vsftpd, ftp):
    server = vsftpd("none", delete_failed_uploads=True)

    async def failing():
        yield b"half"
        raise KeyError

    endpoint = ftp(server)
    with pytest.raises(KeyError):
        await endpoint.write("a", failing(), replace=False)
    assert await names(endpoint) == []


async def test_closing_ends_work_that_is_under_way(stand_in, ftp):
    class Mute(Plain):
        def SIZE(self, _):
            return None

    server = stand_in(Mute)
    endpoint = ftp(server, sessions=1, timeout="1h")
    looks = asyncio.gather(endpoint.stat("a"), endpoint.stat("b"), return_exceptions=True)
    await until(lambda: server.commands("SIZE"))
    await endpoint.close()
    assert [isinstance(error, Passing) for error in await looks] == [True, True]


async def test_a_session_that_was_dropped_while_idle_is_replaced_before_anything_is_sent(stand_in, ftp):
    server = stand_in()
    endpoint = ftp(server)
    await put(endpoint, "a", b"1")
    server.sessions[0].say("421 Timeout.")
    server.drop_sessions()
    await endpoint.remove("a")
    assert server.commands("DELE") == ["DELE a"]


async def test_idle_sessions_are_kept_alive(stand_in, ftp):
    server = stand_in()
    endpoint = ftp(server, keep_alive="20ms")
    await names(endpoint)
    await until(lambda: len(server.commands("NOOP")) > 2)
    assert await names(endpoint) == []


class AnswersAtOnce(Plain):
    def receive_data(self, file):
        def receive():
            with file:
                reply = Plain.receive_data(self, file)
            self.say(reply)

        threading.Thread(target=receive).start()

    def STOR(self, path):
        return self.receive_data((self.cwd / path).open("wb"))


class NeverAnswers(Plain):
    def NOOP(self, _):
        return None

    def PWD(self, _):
        return '257 "/"'


@pytest.mark.parametrize("habits", [None, AnswersAtOnce, NeverAnswers])
async def test_signals_during_a_transfer_keep_the_session_whenever_they_are_answered(
    vsftpd, stand_in, ftp, habits
):
    server = stand_in(habits) if habits else vsftpd()

    async def slowly():
        for _ in range(5):
            await asyncio.sleep(0.03)
            yield b"1"

    endpoint = ftp(server, keep_alive="20ms")
    assert await endpoint.write("a", slowly(), replace=True) == 5
    assert server.commands("NOOP")
    assert len(server.commands("USER")) == 1


class DropsControl(Plain):
    def say(self, reply):
        return (
            self.hang_up() if reply == "226 Done." and self.verb in ("STOR", "RETR") else super().say(reply)
        )

    def obey(self, verb, argument):
        self.verb = verb
        return super().obey(verb, argument)


async def test_a_transfer_that_outlives_its_control_connection_is_checked_and_not_repeated(stand_in, ftp):
    server = stand_in(DropsControl)
    endpoint = ftp(server)
    assert await put(endpoint, "a", b"123") == 3
    assert await get(endpoint, "a", size=3) == b"123"
    assert len(server.commands("STOR") + server.commands("RETR")) == 2
    with pytest.raises(Passing, match="'keep_alive'"):  # the old file has the same size
        await put(endpoint, "a", b"456", replace=True)


async def test_a_lost_final_reply_with_a_wrong_size_is_no_success(stand_in, ftp):
    class LosesBoth(DropsControl):
        def receive_data(self, file):
            reply = super().receive_data(file)
            file.truncate(1)
            return reply

        def send_data(self, content):
            return super().send_data(content[:1] if self.verb == "RETR" else content)

    server = stand_in(LosesBoth)
    with pytest.raises(Passing, match="no final reply"):
        await put(ftp(server), "a", b"123")
    (server.home / "a").write_bytes(b"123")
    with pytest.raises(Passing, match="no final reply"):
        await get(ftp(server), "a")


async def test_a_short_download_that_ends_in_226_is_an_error(stand_in, ftp):
    class Short(Plain):
        def send_data(self, content):
            return super().send_data(content[:-1])

    server = stand_in(Short, tls=True)
    (server.home / "a").write_bytes(b"123")
    for options in ({}, {"size": 3}, {"offset": 1}):
        with pytest.raises(Passing, match=r"2 of 3 bytes.*'trust_sizes: false'"):
            await get(ftp(server), "a", **options)
    assert await get(ftp(server, trust_sizes=False), "a") == b"12"


async def test_the_tail_of_an_upload_survives_unread_session_tickets(stand_in, ftp):
    class Slow(Plain):
        def open_data(self):
            data = super().open_data()
            threading.Event().wait(0.1)  # until the client has sent all, and would close
            return data

    server = stand_in(Slow, tls=True)
    assert await put(ftp(server), "a", LARGE[:200_000]) == 200_000
    assert (server.home / "a").read_bytes() == LARGE[:200_000]


async def test_a_server_that_loses_a_tail_is_found_out(stand_in, ftp):
    class Loses(Plain):
        def receive_data(self, file):
            reply = super().receive_data(file)
            file.truncate(file.tell() - 1)
            return reply

    endpoint = ftp(stand_in(Loses), trust_append=True)
    assert await put(endpoint, "a", b"123") == 2
    with pytest.raises(Passing, match="4 bytes, but the server has 3"):
        await endpoint.append("a", pieces(b"45"))


@pytest.mark.parametrize("size", [1, len(LARGE)])
async def test_a_full_disk_is_named(stand_in, ftp, size):
    class Full(Plain):
        def receive_data(self, file):
            self.open_data().close()
            return "451 Failure writing to local file."

    with pytest.raises(EndpointError, match="may be full") as error:
        await put(ftp(stand_in(Full)), "a", LARGE[:size])
    assert not isinstance(error.value, Passing)


async def test_only_a_transfer_that_stands_still_times_out(stand_in, ftp):
    ended = threading.Event()

    class Stalls(Plain):
        def send_data(self, content):
            with self.open_data() as data:
                for _ in range(12):
                    data.sendall(b"x")
                    ended.wait(0.05)
                ended.wait(0 if content == b"moves" else 0.8)
            return "226 Done."

    server = stand_in(Stalls)
    endpoint = ftp(server, timeout="400ms")
    (server.home / "a").write_bytes(b"moves")
    assert await get(endpoint, "a") == b"x" * 12
    (server.home / "a").write_bytes(b"stalls")
    with pytest.raises(Passing, match="'timeout'"):
        await get(endpoint, "a")
