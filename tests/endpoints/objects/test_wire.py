"""Kept connections, proxies, and how many requests go at once."""

import asyncio
import ssl
from contextlib import AsyncExitStack, closing, suppress

import pytest

from ferrybus.endpoints import Denied, Passing, Unreachable
from ferrybus.endpoints.conformance import pieces, refused
from tests.support.certificates import Certificate
from tests.support.object_stores import Bucket, endpoint_for

pytestmark = pytest.mark.anyio

MIB = 2**20
STORED = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"


def with_body(status, body):
    return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body)


@pytest.fixture
async def listen():
    """`await listen(answer)` gives a port. `answer(head, reader, writer)` gets each request of a connection."""
    async with AsyncExitStack() as stack:

        async def start(answer, tls=None):
            async def serve(reader, writer):
                with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
                    while True:
                        await answer((await reader.readuntil(b"\r\n\r\n")).decode(), reader, writer)

            stack.callback((server := await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls)).close)
            return server.sockets[0].getsockname()[1]

        yield start


async def body_of(head, reader):
    return await reader.readexactly(int(head.partition("content-length: ")[2].partition("\r")[0] or 0))


def bucket_at(port, **changes):
    return endpoint_for(Bucket("s3", port, "box"), **changes)


def put(endpoint, name="a", content=b"1"):
    return endpoint.write(f"/{name}", pieces(content), replace=False)


async def test_a_connection_is_used_again_unless_a_download_was_left_unfinished(listen):
    clients = []

    async def answer(head, reader, writer):
        clients.append(writer)
        await body_of(head, reader)
        writer.write(with_body(200, bytes(4 * MIB)) if head.startswith("GET") else STORED)

    endpoint = bucket_at(await listen(answer))
    await put(endpoint)
    assert sum([len(chunk) async for chunk in endpoint.read("/a")]) == 4 * MIB
    await anext(abandoned := endpoint.read("/a"))
    await abandoned.aclose()
    await put(endpoint)
    assert [each is clients[0] for each in clients] == [True, True, True, False]
    await endpoint.close()


async def test_a_refusal_is_heard_before_a_large_body_has_gone(listen):
    async def answer(head, reader, writer):
        writer.write(with_body(403, b"<Error><Code>AccessDenied</Code></Error>"))
        await writer.wait_closed()  # it reads no more

    with refused(Denied):
        await put(bucket_at(await listen(answer)), content=bytes(15 * MIB))


async def test_an_interim_answer_is_passed_over_and_a_chunked_one_must_end(listen):
    chunked = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n"

    async def answer(head, reader, writer):
        writer.write(b"HTTP/1.1 100 Continue\r\n\r\n" + chunked)
        writer.write(b"0\r\n\r\n") if "/whole" in head else writer.close()

    endpoint = bucket_at(await listen(answer))
    assert [chunk async for chunk in endpoint.read("/whole")] == [b"abc"]
    with refused(Passing):
        await anext(endpoint.read("/cut"))


@pytest.mark.parametrize(("count", "size", "at_once"), [(100, 1, 32), (20, MIB, 8), (6, 12 * MIB, 2)])
async def test_uploads_go_side_by_side_and_fewer_after_a_request_to_slow_down(listen, count, size, at_once):
    arrived, enough, waiting, most_waiting = 0, asyncio.Event(), 0, 0

    async def answer(head, reader, writer):
        nonlocal arrived, waiting, most_waiting
        await body_of(head, reader)
        arrived, waiting = arrived + 1, waiting + 1
        if arrived == at_once:
            enough.set()
        most_waiting = max(most_waiting, waiting) if arrived <= count // 2 else most_waiting
        await enough.wait()
        waiting -= 1
        writer.write(with_body(503, b"<Error><Code>SlowDown</Code></Error>"))

    endpoint = bucket_at(await listen(answer))
    puts = (put(endpoint, number, bytes(size)) for number in range(count))
    assert {type(each) for each in await asyncio.gather(*puts, return_exceptions=True)} == {Unreachable}
    assert most_waiting == at_once
    assert (endpoint._requests if size == 1 else endpoint._uploads).width <= at_once // 2
    await endpoint.close()


async def test_tls_goes_through_a_proxys_tunnel_and_only_the_proxy_gets_its_login(
    listen, tmp_path, monkeypatch
):
    own, heads = Certificate(tmp_path, "store", None), []
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(own.file, own.key_file)

    async def proxy_and_store(head, reader, writer):
        heads.append(head)
        if not head.startswith("CONNECT"):
            assert await body_of(head, reader) == bytes(3 * MIB)
            writer.write(STORED)
        elif "proxy-authorization: Basic bWU6cEBzcw==" in head:
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            await writer.start_tls(context)
        else:
            writer.write(with_body(407, b""))

    port = await listen(proxy_and_store)
    settings = {"url": f"https://127.0.0.1:{port}", "ca_file": own.file}
    monkeypatch.setenv("AWS_PROXY_URL", f"http://127.0.0.1:{port}")
    with pytest.raises(Unreachable, match="the proxy refused"):
        await put(bucket_at(port, **settings))
    monkeypatch.setenv("AWS_PROXY_URL", f"http://me:p%40ss@127.0.0.1:{port}")
    await put(endpoint := bucket_at(port, **settings), content=bytes(3 * MIB))
    assert [head.split()[:2] for head in heads[1:]] == [["CONNECT", f"127.0.0.1:{port}"], ["PUT", "/box/a"]]
    assert "proxy-" not in heads[2]
    await endpoint.close()
