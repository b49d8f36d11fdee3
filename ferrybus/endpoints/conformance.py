"""The contract of a folder endpoint, as tests. They need pytest and no plug-in of it.

    class TestMine(FolderEndpointConformance):
        @pytest.fixture
        def endpoint(self):
            return Mine(MySettings(host="127.0.0.1"))

        @pytest.fixture
        def folder(self):
            return "/scratch"

Each test works in a new folder inside `folder`, and leaves it there. An operation that the endpoint
does not declare must be refused.
"""

import asyncio
import json
import os
import posixpath
import random
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import Any

import pytest

from ferrybus.endpoints.base import Ability, Endpoint, Entry, FolderEndpoint
from ferrybus.endpoints.blocking import as_async
from ferrybus.endpoints.errors import EndpointError, Exists, Missing, Unsupported, classify

_LARGE = random.Random(0).randbytes(3 * 2**20 + 17)
_LARGEST_PIECE = 8 * 2**20
_NAMES = (
    ".hidden",
    " space first",
    "space last ",
    "two  spaces",
    "-dash",
    "*?[a]{b}",
    "%41+#&=;'\"$(x)",
    "back\\slash",
    "Åland €日本😀",
    "cafe\u0301",
    "latin\udce4",
)


async def pieces(*parts: bytes) -> AsyncIterator[bytes]:
    for part in parts:
        yield part


@contextmanager
def refused(kind: type[EndpointError]) -> Iterator[None]:
    """Expect an exception that is sorted into exactly this class."""
    try:
        yield
    except Exception as error:
        if type(classify(error)) is not kind:
            raise AssertionError(f"expected {kind.__name__}, got {error!r}") from error
    else:
        raise AssertionError(f"expected {kind.__name__}, but it worked")


class Scratch:
    """An endpoint and an empty folder on it."""

    def __init__(self, endpoint: FolderEndpoint, folder: str) -> None:
        self.endpoint = endpoint
        self.folder = folder

    def __truediv__(self, name: str) -> str:
        return posixpath.join(self.folder, name)

    async def put(self, name: str, *parts: bytes, replace: bool = False) -> int | None:
        return await self.endpoint.write(self / name, pieces(*parts), replace=replace)

    async def get(self, name: str, *, offset: int = 0, size: int | None = None) -> bytes:
        parts = [part async for part in self.endpoint.read(self / name, offset=offset, size=size)]
        assert all(len(part) <= _LARGEST_PIECE for part in parts)
        return b"".join(parts)

    async def entries(self) -> dict[str, Entry]:
        listing = await self.endpoint.list(self.folder)
        by_name = {entry.name: entry for entry in listing}
        assert len(by_name) == len(listing), "a name is listed twice"
        return by_name

    async def contents(self) -> dict[str, bytes]:
        return {name: await self.get(name) for name in await self.entries()}


Scenario = Callable[[Any, Scratch], Awaitable[None]]


def scenario(
    needs: Ability | None = None,
) -> Callable[[Scenario], Callable[[Any, Endpoint, str], None]]:
    """Make a plain test of a coroutine. Subclasses may use it for tests of their own."""

    def decorate(steps: Scenario) -> Callable[[Any, Endpoint, str], None]:
        async def play(suite: "FolderEndpointConformance", endpoint: Endpoint, folder: str) -> None:
            endpoint = as_async(endpoint)
            assert isinstance(endpoint, FolderEndpoint)
            here = Scratch(endpoint, endpoint.absolute(posixpath.join(folder, uuid.uuid4().hex[:12])))
            try:
                async with asyncio.timeout(suite.seconds_per_test):
                    await endpoint.make_folder(here.folder)
                    if needs is None or (endpoint.can(needs) and suite.allows(needs)):
                        await steps(suite, here)
                    else:
                        await _refuses(here, needs)
            finally:
                await endpoint.close()

        def test(self: Any, endpoint: Endpoint, folder: str) -> None:
            asyncio.run(play(self, endpoint, os.fspath(folder)))

        return test

    return decorate


async def _refuses(here: Scratch, operation: str) -> None:
    await here.put("a", b"1")
    with refused(Unsupported):
        if operation == "rename":
            await here.endpoint.rename(here / "a", here / "b", replace=False)
        elif operation == "remove":
            await here.endpoint.remove(here / "a")
        elif operation == "resume":
            await here.endpoint.resume(here / "a", 1, pieces(b"2"))
        else:
            await here.endpoint.append(here / "a", pieces(b"2"))
    assert await here.contents() == {"a": b"1"}


class FolderEndpointConformance:
    """Subclass it, and give the fixtures `endpoint` (a new one for each test) and `folder`."""

    real_folders = True
    """False for an object store, where a folder is only a prefix: never missing, and unseen while empty."""
    longest_name = 255
    """In bytes."""
    seconds_per_test = 120

    def allows(self, operation: Ability) -> bool:
        """False where the endpoint has the operation but this server lacks it. It must then change nothing."""
        return True

    def allows_name(self, name: str) -> bool:
        """Whether the system can hold this name. Any other must be refused, and never stored as another."""
        return True

    @scenario()
    async def test_it_describes_itself_for_the_log(self, here: Scratch) -> None:
        endpoint = here.endpoint
        assert endpoint.address
        assert endpoint.files_in_flight >= 1
        assert endpoint.absolute(here / "a/.//b/") == endpoint.absolute(here / "a/b") == here / "a/b"
        if (values := endpoint.settings_for_recovery()) is not None:
            type(endpoint.settings).parse(json.loads(json.dumps(values)), endpoint.settings.config_folder)

    @scenario()
    async def test_files_come_back_as_written(self, here: Scratch) -> None:
        files = {"none": [], "empty": [b""], "gaps": [b"a", b"", b"b"], "large": [_LARGE[:9], _LARGE[9:]]}
        for name, parts in files.items():
            size = await here.put(name, *parts)
            assert size in (None, len(b"".join(parts))) or not here.endpoint.exact_sizes
        assert await here.contents() == {name: b"".join(parts) for name, parts in files.items()}

    @scenario()
    async def test_reading_ends_at_the_real_end_whatever_size_was_listed(self, here: Scratch) -> None:
        data = _LARGE[:300_000]
        await here.put("a", data)
        for size in (None, 0, 1, len(data) - 1, len(data), len(data) + 1, 2**40):
            assert await here.get("a", size=size) == data, f"with size={size}"

    @scenario()
    async def test_reading_starts_at_the_offset(self, here: Scratch) -> None:
        data = _LARGE[:100_000]
        await here.put("a", data)
        for offset in (1, 65_536, len(data), len(data) + 1):
            for size in (None, len(data)):
                assert await here.get("a", offset=offset, size=size) == data[offset:], f"from {offset}"

    @scenario()
    async def test_a_read_can_be_abandoned(self, here: Scratch) -> None:
        await here.put("a", _LARGE)
        async with aclosing(here.endpoint.read(here / "a", size=len(_LARGE))) as parts:
            assert _LARGE.startswith(await anext(parts))
        assert await here.get("a") == _LARGE

    @scenario()
    async def test_a_listing_and_stat_agree(self, here: Scratch) -> None:
        assert await here.entries() == {}
        await here.put("a", b"123")
        await here.endpoint.make_folder(here / "sub/deeper")
        await here.put("sub/deeper/b", b"1")
        entries = await here.entries()
        assert {name: entry.kind for name, entry in entries.items()} == {"a": "file", "sub": "folder"}
        assert entries["a"].size in (None, 3) or not here.endpoint.exact_sizes
        assert await here.endpoint.stat(here / "a") == entries["a"]
        assert (await here.endpoint.stat(here / "sub")).kind == "folder"
        selected = await here.endpoint.list_selected(
            posixpath.dirname(here / "a"), lambda each: each.name == "a"
        )
        assert sorted(each.name for each in selected) == ["a", "sub"]
        assert entries["a"] in selected

    @scenario()
    async def test_what_is_not_there_is_missing(self, here: Scratch) -> None:
        await here.put("nothing much", b"")
        for name in ("nothing", "no/thing"):
            with refused(Missing):
                await here.endpoint.stat(here / name)
            with refused(Missing):
                await here.get(name)
        if self.real_folders:
            with refused(Missing):
                await here.endpoint.list(here / "nothing")

    @scenario()
    async def test_the_wrong_kind_of_thing_is_refused_but_not_as_missing(self, here: Scratch) -> None:
        await here.put("file", b"1")
        await here.endpoint.make_folder(here / "folder")
        await here.endpoint.make_folder(here / "folder")
        if self.real_folders:
            attempts = (
                here.endpoint.list(here / "file"),
                here.endpoint.make_folder(here / "file"),
                here.get("folder"),
                here.put("folder", b"2", replace=True),
            )
            for attempt in attempts:
                (error,) = await asyncio.gather(attempt, return_exceptions=True)
                assert isinstance(error, Exception), f"{attempt} worked"
                assert not isinstance(classify(error), Missing), f"{attempt} raised {error!r}"
        assert await here.get("file") == b"1"

    @scenario()
    async def test_a_taken_name_is_replaced_only_on_request(self, here: Scratch) -> None:
        await here.put("a", b"the first", replace=True)
        with refused(Exists):
            await here.put("a", b"2")
        assert await here.get("a") == b"the first"
        await here.put("a", b"3", replace=True)
        assert await here.contents() == {"a": b"3"}

    @scenario()
    async def test_a_refused_write_takes_no_chunk_unless_writes_are_atomic(self, here: Scratch) -> None:
        await here.put("a", b"1")
        chunks = pieces(b"2")
        with refused(Exists):
            await here.endpoint.write(here / "a", chunks, replace=False)
        assert here.endpoint.atomic_write or await anext(chunks, None) == b"2"

    @scenario()
    async def test_an_exception_from_the_chunks_passes_unchanged(self, here: Scratch) -> None:
        fault = FileNotFoundError("of the source")

        async def failing() -> AsyncIterator[bytes]:
            yield _LARGE
            raise fault

        with pytest.raises(FileNotFoundError) as raised:
            await here.endpoint.write(here / "a", failing(), replace=False)
        assert raised.value is fault
        assert not (here.endpoint.atomic_write and await here.entries())
        await here.put("a", b"1", replace=True)
        assert await here.get("a") == b"1"

    @scenario()
    async def test_a_write_that_waits_for_chunks_can_be_cancelled(self, here: Scratch) -> None:
        stalled = asyncio.Event()

        async def stalling() -> AsyncIterator[bytes]:
            yield b"1"
            stalled.set()
            await asyncio.Event().wait()

        writing = asyncio.create_task(here.endpoint.write(here / "a", stalling(), replace=False))
        await stalled.wait()
        writing.cancel()
        await asyncio.wait([writing])
        assert writing.cancelled()
        await here.put("b", b"2")
        assert await here.get("b") == b"2"

    @scenario()
    async def test_many_files_can_be_copied_at_once_within_the_endpoint(self, here: Scratch) -> None:
        files = {f"{n}": _LARGE[n : 70_000 + 2 * n] for n in range(here.endpoint.files_in_flight + 2)}

        async def copy(name: str) -> None:
            await here.endpoint.make_folder(here / "copies")
            await here.put(name, files[name])
            await here.endpoint.write(here / f"copies/{name}", here.endpoint.read(here / name), replace=False)

        await asyncio.gather(*map(copy, files))
        assert await Scratch(here.endpoint, here / "copies").contents() == files

    @scenario()
    async def test_odd_names_are_carried_unchanged_or_refused(self, here: Scratch) -> None:
        stored = {}
        for name in (*_NAMES, "n" * self.longest_name):
            (error,) = await asyncio.gather(here.put(name, ascii(name).encode()), return_exceptions=True)
            if not isinstance(error, BaseException):
                stored[name] = ascii(name).encode()
                assert (await here.endpoint.stat(here / name)).name == name
            elif self.allows_name(name):
                raise AssertionError(f"the name {name!r} was refused") from error
        assert await here.contents() == stored

    @scenario("rename")
    async def test_rename_moves_a_file(self, here: Scratch) -> None:
        await here.put("a", b"1")
        await here.endpoint.make_folder(here / "sub")
        await here.endpoint.rename(here / "a", here / "sub/b", replace=False)
        assert await here.get("sub/b") == b"1"
        with refused(Missing):
            await here.endpoint.rename(here / "a", here / "c", replace=False)
        assert set(await here.entries()) == {"sub"}

    @scenario("rename")
    async def test_rename_replaces_only_on_request(self, here: Scratch) -> None:
        await here.put("a", b"1")
        await here.put("b", b"2")
        with refused(Exists):
            await here.endpoint.rename(here / "a", here / "b", replace=False)
        assert await here.contents() == {"a": b"1", "b": b"2"}
        try:
            await here.endpoint.rename(here / "a", here / "b", replace=True)
            expected = {"b": b"1"}
        except Exception as error:
            if not isinstance(classify(error), Unsupported):
                raise
            expected = {"a": b"1", "b": b"2"}
        assert await here.contents() == expected

    @scenario("remove")
    async def test_remove_takes_one_file_once(self, here: Scratch) -> None:
        await here.put("a", b"1")
        await here.put("ab", b"2")
        await here.endpoint.remove(here / "a")
        with refused(Missing):
            await here.endpoint.remove(here / "a")
        assert await here.contents() == {"ab": b"2"}

    @scenario("append")
    async def test_append_adds_in_order_and_creates_nothing(self, here: Scratch) -> None:
        await here.put("a", b"start")
        await here.endpoint.append(here / "a", pieces(_LARGE, b"", b"end"))
        with refused(Missing):
            await here.endpoint.append(here / "b", pieces(b"1"))
        assert await here.contents() == {"a": b"start" + _LARGE + b"end"}

    @scenario("resume")
    async def test_a_write_can_be_resumed(self, here: Scratch) -> None:
        await here.put("a", b"start")
        assert await here.endpoint.resume(here / "a", 5, pieces(_LARGE, b"end")) in (None, len(_LARGE) + 8)
        assert await here.contents() == {"a": b"start" + _LARGE + b"end"}

    @scenario()
    async def test_syncing_and_setting_times_work_or_say_that_they_do_not(self, here: Scratch) -> None:
        await here.put("a", b"1")
        assert await here.endpoint.sync_folder(here.folder) in (True, False)
        moment = 1_600_000_020 * 10**9  # a whole minute, which even a coarse clock can show
        try:
            await here.endpoint.set_modified(here / "a", moment)
        except Exception as error:
            if not isinstance(classify(error), Unsupported):
                raise
        else:
            assert (await here.endpoint.stat(here / "a")).modified_ns == moment
        assert await here.get("a") == b"1"

    @scenario()
    async def test_it_can_be_closed_twice_and_used_again(self, here: Scratch) -> None:
        await here.put("a", b"1")
        await here.endpoint.close()
        await here.endpoint.close()
        assert await here.get("a") == b"1"
