import json

import httpx
import pytest

from ferrybus.bus.http_calls import answer_call
from ferrybus.bus.http_link import Link
from ferrybus.bus.http_store import HttpStore
from ferrybus.bus.sqlite_store import SqliteStore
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
            return HttpStore(Link(client, str), behind.log_id)

        yield connect
        await behind.close()
