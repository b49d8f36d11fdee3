"""`s3` on moto, and `azure_blob` on Azurite."""

import asyncio
import json
import random
import subprocess
import sys
from dataclasses import astuple

import pytest

from ferrybus.endpoints import EndpointError, Exists, LoginFailed, Missing
from ferrybus.endpoints.conformance import FolderEndpointConformance, pieces, refused
from ferrybus.endpoints.objects.endpoint import ONE_REQUEST
from tests.support.object_stores import ACCOUNT_KEY, endpoint_for, object_store, sas_token
from tests.support.project import REPOSITORY

LARGE = random.Random(0).randbytes(ONE_REQUEST + 2**20 + 1)


@pytest.fixture(scope="module")
def moto(tmp_path_factory):
    with object_store("s3", tmp_path_factory.mktemp("moto")) as new_bucket:
        yield new_bucket


@pytest.fixture(scope="module")
def azurite(tmp_path_factory):
    with object_store("azure_blob", tmp_path_factory.mktemp("azurite")) as new_bucket:
        yield new_bucket


@pytest.fixture(params=["moto", "azurite"])
def bucket(request):
    return request.getfixturevalue(request.param)()


class TestS3(FolderEndpointConformance):
    real_folders = False

    @pytest.fixture
    def endpoint(self, moto):
        return endpoint_for(moto())

    @pytest.fixture
    def folder(self):
        return "scratch"

    def allows_name(self, name):
        return name.isprintable()


class TestAzureBlob(TestS3):
    @pytest.fixture
    def endpoint(self, azurite):
        return endpoint_for(azurite())

    def allows_name(self, name):
        return name.isprintable() and "\\" not in name


async def content_of(endpoint, path):
    return b"".join([chunk async for chunk in endpoint.read(path)])


@pytest.mark.anyio
class TestBothStores:
    async def test_a_missing_bucket_is_neither_an_empty_folder_nor_a_missing_file(self, bucket):
        bucket.name = "absent"
        endpoint = endpoint_for(bucket)
        for attempt in (
            endpoint.list("/in"),
            endpoint.stat("/"),
            endpoint.stat("/in/a"),
            content_of(endpoint, "/in/a"),
            endpoint.write("/in/a", pieces(b"1"), replace=False),
            endpoint.remove("/in/a"),
        ):
            with pytest.raises(EndpointError, match=f"no such {endpoint.noun}") as raised:
                await attempt
            assert type(raised.value) is EndpointError

    async def test_placeholders_are_not_files(self, bucket):
        for key in ("in/", "in/empty/", "in/sub", "in/sub/a", "in/nothing", "inner"):
            bucket.put(key, b"")
        entries = await endpoint_for(bucket).list("/in")
        assert {each.name: each.kind for each in entries} == {
            "empty": "folder",
            "sub": "folder",
            "nothing": "file",
        }

    async def test_the_revision_tells_a_rewrite_of_the_same_size(self, bucket):
        endpoint = endpoint_for(bucket)
        bucket.put("a", b"1")
        (before,) = await endpoint.list("/")
        bucket.put("a", b"2")
        assert before.revision not in (None, (await endpoint.stat("/a")).revision)

    async def test_a_key_that_would_be_changed_is_refused(self, bucket):
        endpoint = endpoint_for(bucket)
        paths = ["/a//b", "/a/", "//a", "/a/./b", endpoint.absolute("../a"), "/a\nb", "/" + "ä" * 513]
        for path in paths + (["/a\\b", "/a.", "/a./b"] if bucket.type == "azure_blob" else []):
            with pytest.raises(EndpointError, match=r"a key|a name"):
                await endpoint.write(path, pieces(b"1"), replace=False)
        assert bucket.keys() == []

    @pytest.mark.parametrize(("key", "shown"), [("in//a", '"in//"'), ("in/a\tb", r'"in/a\\tb"')])
    async def test_a_key_that_stops_the_listing_is_named(self, bucket, key, shown):
        bucket.put(key, b"1")
        with pytest.raises(EndpointError, match=f"the key {shown} .* Rename or remove it"):
            await endpoint_for(bucket).list("/in")

    async def test_a_large_file_goes_in_parts_and_is_not_replaced(self, bucket):
        endpoint = endpoint_for(bucket)
        assert await endpoint.write("/a", pieces(LARGE[:-9], b"", LARGE[-9:]), replace=False) == len(LARGE)
        with refused(Exists):
            await endpoint.write("/a", pieces(LARGE[1:]), replace=False)
        assert await content_of(endpoint, "/a") == LARGE

    @pytest.mark.parametrize("size", [2 * 2**20, len(LARGE)])
    async def test_a_file_that_arrives_during_an_upload_is_not_replaced(self, bucket, size):
        async def overtaken():
            yield LARGE[:size]
            if bucket.type == "s3" and size > ONE_REQUEST:
                bucket.wait_for_parts("a", 3)
            bucket.put("a", b"theirs")

        with refused(Exists):
            await endpoint_for(bucket).write("/a", overtaken(), replace=False)
        assert bucket.contents() == {"a": b"theirs"}
        assert bucket.type != "s3" or bucket.unfinished_uploads() == []


@pytest.mark.anyio
class TestS3Uploads:
    @pytest.mark.parametrize("fault", [FileNotFoundError("of the source"), asyncio.CancelledError()])
    async def test_an_upload_in_parts_that_is_broken_off_is_aborted(self, moto, fault):
        bucket = moto()

        async def failing():
            yield LARGE
            bucket.wait_for_parts("a", 3)
            raise fault

        with pytest.raises(type(fault)) as raised:
            await endpoint_for(bucket).write("/a", failing(), replace=False)
        assert raised.value is fault
        assert (bucket.keys(), bucket.unfinished_uploads()) == ([], [])

    async def test_a_file_with_too_many_parts_is_refused(self, moto):
        endpoint = endpoint_for(bucket := moto())
        endpoint.most_parts = 1
        with pytest.raises(EndpointError, match="over the limit of 5,242,880 bytes"):
            await endpoint.write("/a", pieces(LARGE), replace=True)
        assert bucket.keys() == []


@pytest.mark.anyio
class TestAzureLogins:
    @pytest.mark.parametrize(
        "login",
        [
            {"sas_token": sas_token()},
            {"sas_token": f" https://acme.example/box?{sas_token()}\r\n"},
            {
                "connection_string": f"AccountName=acme;AccountKey={ACCOUNT_KEY};EndpointSuffix=core.windows.net;"
            },
            {"connection_string": f"BlobEndpoint=https://acme.example/;SharedAccessSignature={sas_token()}"},
        ],
        ids=["signature", "pasted URL", "string with key", "string with signature"],
    )
    async def test_each_login_can_write_list_read_and_remove(self, azurite, login):
        endpoint = endpoint_for(bucket := azurite(), account_key=None, **login)
        await endpoint.write("/in/ä %41#?", pieces(b"1"), replace=False)
        assert [each.name for each in await endpoint.list("/in")] == ["ä %41#?"]
        assert await content_of(endpoint, "/in/ä %41#?") == b"1"
        await endpoint.remove("/in/ä %41#?")
        assert bucket.keys() == []
        with refused(Missing):
            await endpoint.remove("/in/ä %41#?")

    async def test_a_wrong_key_is_not_taken_for_an_account_that_may_not_list(self, azurite):
        with pytest.raises(LoginFailed, match="account_key"):
            await endpoint_for(azurite(), account_key="d3Jvbmc=").list("/")

    async def test_an_account_that_may_only_write_never_replaces(self, azurite):
        endpoint = endpoint_for(bucket := azurite(), account_key=None, sas_token=sas_token("cw"))
        await endpoint.write("/a", pieces(b"1"), replace=False)
        with refused(Exists):
            await endpoint.write("/a", pieces(b"2"), replace=False)
        with pytest.raises(EndpointError, match="if_exists: overwrite"):
            await endpoint.write("/a", pieces(LARGE), replace=False)
        assert bucket.contents() == {"a": b"1"}

    async def test_an_account_that_may_not_list_tells_a_missing_file_from_a_missing_container(self, azurite):
        login = {"account_key": None, "sas_token": sas_token("r")}
        with refused(Missing):
            await endpoint_for(azurite(), **login).stat("/a")
        with refused(EndpointError):
            await endpoint_for(azurite(), container="absent", **login).stat("/a")


SLOW_EXIT = """
import asyncio, json, sys, time
from tests.support.object_stores import Bucket, endpoint_for

class Lingering:
    def __del__(self, sleep=time.sleep):
        sleep(0.4)

async def main():
    loop = asyncio.get_running_loop()
    wake = loop._write_to_self
    loop._write_to_self = lambda: (wake(), time.sleep(0.2))
    await endpoint_for(Bucket(*json.loads(sys.argv[1]))).list("/")

asyncio.run(main())
sys.modules["lingering"] = Lingering()  # keeps the interpreter ending until the thread wakes
"""


def test_the_process_ends_well_though_obstores_thread_is_slow_to_leave_python(moto):
    command = [sys.executable, "-c", SLOW_EXIT, json.dumps(astuple(moto()))]
    assert subprocess.run(command, cwd=REPOSITORY, check=False).returncode == 0
