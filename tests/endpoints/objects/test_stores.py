"""`s3` on moto, and `azure_blob` on Azurite."""

import asyncio
import base64
import hashlib
import random

import pytest

from ferrybus.endpoints import EndpointError, Exists, LoginFailed, Missing, Passing, Unreachable
from ferrybus.endpoints.conformance import FolderEndpointConformance, pieces, refused
from ferrybus.endpoints.errors import Replaced
from ferrybus.endpoints.objects import requests
from ferrybus.endpoints.objects.endpoint import ONE_REQUEST
from tests.support.object_stores import ACCOUNT_KEY, endpoint_for, meddling, object_store, sas_token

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
            with pytest.raises(EndpointError, match=f"no such {endpoint.refusals.noun}") as raised:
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

    async def test_a_listing_of_several_pages_has_every_name_as_it_is(self, bucket):
        files = ["a b", "a+b", "a%20b", "<Code>", "&amp;", "ä", " a "]
        for key in (*files, "sub", "sub/a", "x y+z/a"):
            bucket.put(f"in & +%/{key}", b"1" * (key != "sub"))

        def shorten(request):
            request.path += "&max-keys=2&maxresults=2"

        with meddling(bucket, shorten) as relayed:
            login = {"account_key": None, "sas_token": sas_token()} if bucket.type == "azure_blob" else {}
            paged = await endpoint_for(relayed, **login).list("/in & +%")
        endpoint = endpoint_for(bucket)
        assert set(paged) == set(await endpoint.list("/in & +%"))
        assert {each.name for each in paged if each.kind == "folder"} == {"sub", "x y+z"}
        assert {each for each in paged if each.kind == "file"} == {
            await endpoint.stat(f"/in & +%/{name}") for name in files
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
                await asyncio.to_thread(bucket.wait_for_parts, "a", 3)
            bucket.put("a", b"theirs")

        with refused(Exists):
            await endpoint_for(bucket).write("/a", overtaken(), replace=False)
        assert bucket.contents() == {"a": b"theirs"}
        assert bucket.type != "s3" or bucket.unfinished_uploads() == []


def is_part(request):
    return "partNumber=" in request.path or "blockid=" in request.path


def is_completion(request):
    return "comp=blocklist" in request.path or (request.command == "POST" and "uploadId" in request.path)


@pytest.mark.anyio
class TestRacesAndFaults:
    @pytest.fixture(autouse=True)
    def no_pauses(self, monkeypatch):
        monkeypatch.setattr(requests, "FIRST_PAUSE", 0)

    async def test_an_object_that_arrives_after_the_last_look_is_not_replaced(self, bucket):
        def overtake(request):
            if is_completion(request):
                bucket.put("a", b"theirs")

        with meddling(bucket, overtake) as relayed, refused(Exists):
            await endpoint_for(relayed).write("/a", pieces(LARGE), replace=False)
        assert bucket.contents() == {"a": b"theirs"}

    async def test_failed_parts_and_a_failed_completion_are_sent_again(self, bucket):
        of_parts = [(500, "InternalError"), None, (400, "RequestTimeout"), (503, "SlowDown")]
        of_completions = [(500, "InternalError"), (200, "InternalError")]

        def fail(request):
            faults = of_parts if is_part(request) else of_completions if is_completion(request) else []
            return faults.pop(0) if faults else None

        with meddling(bucket, fail) as relayed:
            await endpoint_for(relayed).write("/a", pieces(LARGE), replace=False)
        assert (of_parts, of_completions, bucket.contents()) == ([], [], {"a": LARGE})

    async def test_a_refusal_after_an_unclear_completion_proves_nothing(self, bucket):
        answers = [(500, "InternalError"), (412, "PreconditionFailed")]
        with (
            meddling(bucket, lambda each: is_completion(each) and answers.pop(0)) as relayed,
            refused(Passing),
        ):
            await endpoint_for(relayed).write("/a", pieces(LARGE), replace=False)
        assert answers == []

    async def test_a_request_timeout_stored_nothing(self, bucket):
        timeouts = [(400, "RequestTimeout")] * (requests.TRIES + 1)
        with meddling(bucket, lambda _: timeouts and timeouts.pop()) as relayed:
            with pytest.raises(Unreachable, match="nothing was stored"):
                await endpoint_for(relayed).write("/a", pieces(b"1"), replace=False)
            await endpoint_for(relayed).write("/a", pieces(b"1"), replace=False)
        assert (timeouts, bucket.contents()) == ([], {"a": b"1"})

    @pytest.mark.parametrize("content", [b"", b"1", LARGE], ids=len)
    async def test_every_put_has_the_checksum_that_object_lock_demands(self, moto, content):
        def demand(request):
            md5 = base64.b64encode(hashlib.md5(request.body).digest()).decode()
            return (
                request.command == "PUT" and request.headers["Content-MD5"] != md5 and (400, "InvalidRequest")
            )

        with meddling(bucket := moto(), demand) as relayed:
            await endpoint_for(relayed).write("/a", pieces(content), replace=False)
        assert bucket.contents() == {"a": content}

    async def test_a_service_without_conditional_deletes_gets_a_look_and_a_plain_one(self, moto):
        (bucket := moto()).put("a", b"1")
        with meddling(bucket, lambda each: "If-Match" in each.headers and (501, "NotImplemented")) as relayed:
            endpoint = endpoint_for(relayed)
            with refused(Replaced):
                await endpoint.remove_revision("/a", "other")
            await endpoint.remove_revision("/a", (await endpoint.stat("/a")).revision)
        assert bucket.keys() == []

    @pytest.mark.parametrize("content", [b"1", LARGE], ids=len)
    async def test_encryption_that_the_environment_asks_for_is_asked_of_s3(self, moto, monkeypatch, content):
        monkeypatch.setenv("AWS_SERVER_SIDE_ENCRYPTION", "aws:kms")
        monkeypatch.setenv("AWS_SSE_KMS_KEY_ID", "ours")
        await endpoint_for(bucket := moto()).write("/a", pieces(content), replace=False)
        stored = bucket.headers("a")
        assert stored["x-amz-server-side-encryption"] == "aws:kms"
        assert stored["x-amz-server-side-encryption-aws-kms-key-id"] == "ours"


@pytest.mark.anyio
class TestS3Uploads:
    @pytest.mark.parametrize("fault", [FileNotFoundError("of the source"), asyncio.CancelledError()])
    async def test_an_upload_in_parts_that_is_broken_off_is_aborted(self, moto, fault):
        bucket = moto()

        async def failing():
            yield LARGE
            await asyncio.to_thread(bucket.wait_for_parts, "a", 3)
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
        with refused(Exists):
            await endpoint.write("/a", pieces(LARGE), replace=False)
        await endpoint.write("/b", pieces(LARGE), replace=False)
        assert bucket.contents() == {"a": b"1", "b": LARGE}

    async def test_an_account_that_may_not_list_tells_a_missing_file_from_a_missing_container(self, azurite):
        login = {"account_key": None, "sas_token": sas_token("r")}
        with refused(Missing):
            await endpoint_for(azurite(), **login).stat("/a")
        with refused(EndpointError):
            await endpoint_for(azurite(), container="absent", **login).stat("/a")
