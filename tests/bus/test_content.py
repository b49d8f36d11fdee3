import hashlib
import stat

import pytest

from ferrybus.bus.content import ContentError, LocalContentStore

pytestmark = pytest.mark.anyio


async def pieces(*parts):
    for part in parts:
        if isinstance(part, Exception):
            raise part
        yield part


async def read(store, holder, sha256):
    return b"".join([chunk async for chunk in store.read(holder, sha256)])


@pytest.fixture
def store(tmp_path):
    return LocalContentStore(tmp_path)


@pytest.mark.parametrize("parts", [(), (b"a", b"", b"b" * 2**20)])
async def test_content_is_found_by_its_hash_and_kept_private(store, tmp_path, parts):
    sha256 = await store.put("spool/t/1", pieces(*parts))
    assert sha256 == hashlib.sha256(b"".join(parts)).hexdigest()
    assert await store.put("spool/t/1", pieces(*parts)) == sha256
    assert await read(store, "spool/t/1", sha256) == b"".join(parts)
    assert stat.S_IMODE((tmp_path / "content").stat().st_mode) == 0o700


async def test_releasing_one_holder_leaves_the_copy_of_another(store):
    assert await store.holders("spool") == []
    for holder in ("spool/1", "spool/2"):
        sha256 = await store.put(holder, pieces(b"same"))
    await store.release("spool/1")
    await store.release("spool/1")
    assert await store.holders("spool") == ["2"]
    assert await read(store, "spool/2", sha256) == b"same"
    with pytest.raises(ContentError, match="cannot read"):
        await read(store, "spool/1", sha256)


async def test_a_damaged_copy_is_an_error(store, tmp_path):
    sha256 = await store.put("h", pieces(b"100 EUR"))
    next(tmp_path.rglob(sha256)).write_bytes(b"900 EUR")
    with pytest.raises(ContentError, match="damaged"):
        await read(store, "h", sha256)


async def test_a_broken_off_copy_leaves_no_file(store, tmp_path):
    with pytest.raises(ZeroDivisionError):
        await store.put("h", pieces(b"half", ZeroDivisionError()))
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


async def test_a_disk_fault_names_the_folder(store, tmp_path):
    (tmp_path / "content").touch()
    with pytest.raises(ContentError, match=f"cannot store a copy in {tmp_path}"):
        await store.put("h", pieces(b"a"))
