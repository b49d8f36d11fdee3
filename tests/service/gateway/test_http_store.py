import hashlib
import json
import random

import httpx
import pytest

from ferrybus.bus.remote.calls import answer_call
from ferrybus.bus.remote.link import ApiLink
from ferrybus.bus.remote.store import HttpContentStore, HttpStore
from ferrybus.bus.sqlite.store import SqliteStore
from ferrybus.endpoints.conformance import pieces
from tests.bus.store_suite import LogStoreSuite


class TestUnrestricted(LogStoreSuite):
    @pytest.fixture
    async def connect(self, tmp_path):
        behind = await SqliteStore.open(tmp_path)

        async def answer(request):
            found = await answer_call(
                behind, request.url.path.rpartition("/")[2], json.loads(request.content)
            )
            return httpx.Response(200, text=json.dumps(found))

        async def connect():
            client = httpx.AsyncClient(transport=httpx.MockTransport(answer), base_url="http://127.0.0.1")
            return HttpStore(ApiLink(client, str), behind.log_id)

        yield connect
        await behind.close()


@pytest.mark.anyio
async def test_a_copy_whose_download_breaks_off_still_comes_whole(tmp_path):
    content, ends = random.Random(1).randbytes(2**21), [700_000, 100, None]

    async def body(end):
        yield content[:end]
        if end:
            raise httpx.ReadError("the node has died")

    transport = httpx.MockTransport(lambda request: httpx.Response(200, content=body(ends.pop(0))))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        chunks = HttpContentStore(ApiLink(client, str), tmp_path).read(
            "h", hashlib.sha256(content).hexdigest()
        )
        assert b"".join([each async for each in chunks]) == content


@pytest.mark.anyio
@pytest.mark.parametrize("size", [0, 3000, 700_000])
async def test_a_spooled_copy_is_stored_on_the_server_but_first_read_from_the_gateway(tmp_path, size):
    content, stored, downloads = random.Random(1).randbytes(size), {}, []

    async def answer(request):
        if request.method == "PUT":
            stored[request.url.params["holder"]] = body = await request.aread()
            return httpx.Response(200, json=hashlib.sha256(body).hexdigest())
        downloads.append(holder := request.url.params["holder"])
        return httpx.Response(200, content=stored[holder])

    async with httpx.AsyncClient(
        transport=httpx.MockTransport(answer), base_url="http://127.0.0.1"
    ) as client:
        store = HttpContentStore(ApiLink(client, str), tmp_path)
        for holder in ("spool/t/1", "retained/t/1"):
            sha256 = await store.put(holder, pieces(content[:100], content[100:]))
            for _ in range(2):
                assert b"".join([each async for each in store.read(holder, sha256)]) == content
    assert downloads == ["spool/t/1", "retained/t/1", "retained/t/1"]
