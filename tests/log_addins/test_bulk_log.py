import asyncio
import gzip
import json
import os
import signal
from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone
from itertools import count

import pytest

from ferrybus.endpoints import LoginFailed
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.errors import EndpointError
from ferrybus.endpoints.local.endpoint import FileEndpoint, FileSettings
from ferrybus.endpoints.sftp import SftpEndpoint, SftpSettings
from ferrybus.log_addins import AddinContext, Event, SettingError, Unavailable
from ferrybus.log_addins.bulk_log import BulkLog, BulkLogSettings
from tests.support.object_stores import endpoint_for, object_store
from tests.support.sshd import Sshd
from tests.support.world import Folder

MIDNIGHT = datetime(2027, 1, 5, tzinfo=UTC)
EVENTS = [
    Event(type="log.message", message=f"määrä {n}", position=n, time=MIDNIGHT + timedelta(seconds=n - 5))
    for n in range(1, 11)
]


def offer(folder, *batches, endpoint=None, log_id="0123abcd"):
    async def work():
        settings = {"path": "lake"} | ({"connection": "far"} if endpoint else {})
        addin = BulkLog(BulkLogSettings.parse(settings, folder))
        addin.context = AddinContext(
            "lake", log_id, folder / "own", lambda _: (Connection(endpoint(), "any"), ".")
        )
        try:
            for batch in batches:
                await addin.handle(batch)
        finally:
            await addin.close()

    asyncio.run(work())


def rows(files):
    """Everything in the lake, which must hold only whole files, each in its day's folder."""
    found = []
    for name, content in sorted(files.items()):
        assert name.endswith(".jsonl.gz")
        for row in map(json.loads, gzip.decompress(content).splitlines()):
            assert name.split("/")[-2] == f"date={row['time'][:10]}"
            found.append(row)
    return sorted(found, key=lambda row: row["position"])


def local(folder):
    return Folder(folder / "lake").files()


def as_json(events):
    return [event.as_json() for event in events]


def killed_at(point, folder, *batches, **options):
    """SIGKILL before or after one of the operations on the lake. False if it ended before that point."""
    if (child := os.fork()) == 0:
        points = count()

        def passing():
            if next(points) == point:
                os.kill(os.getpid(), signal.SIGKILL)

        def around(method):
            async def wrapped(*arguments, **keywords):
                passing()
                result = await method(*arguments, **keywords)
                passing()
                return result

            return wrapped

        async def cut(chunks):
            async for chunk in chunks:
                yield chunk[:20]
                passing()
                yield chunk[20:]

        try:
            write = Connection.write
            Connection.write = lambda self, path, chunks: write(self, path, cut(chunks))
            for name in ("write", "rename", "remove"):
                setattr(Connection, name, around(getattr(Connection, name)))
            offer(folder, *batches, **options)
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


def test_a_batch_gives_one_file_for_each_utc_day(tmp_path):
    in_helsinki = [replace(each, time=each.time.astimezone(timezone(timedelta(hours=2)))) for each in EVENTS]
    offer(tmp_path, EVENTS, in_helsinki)
    assert [name.rpartition("-")[0] for name in local(tmp_path)] == [
        "date=2027-01-04/0123abcd-000000000001-000000000004",
        "date=2027-01-05/0123abcd-000000000005-000000000010",
    ]
    assert rows(local(tmp_path)) == as_json(EVENTS)


def test_a_kill_at_any_point_leaves_each_event_once_however_the_batch_is_cut(tmp_path):
    for point in count():
        folder = tmp_path / str(point)
        if not killed_at(point, folder, EVENTS[:8]):
            break
        visible = rows({name: content for name, content in local(folder).items() if "/." not in name})
        assert visible == as_json(EVENTS[: len(visible)])
        killed_at(point % 4, folder, EVENTS[:6])
        offer(folder, EVENTS[:2], EVENTS[2:])
        assert rows(local(folder)) == as_json(EVENTS)
    assert point == 10


def test_a_refused_login_is_tried_again_after_its_pause(tmp_path, monkeypatch):
    made = []

    class Refusing(FileEndpoint):
        async def list(self, folder):
            raise LoginFailed("refused")

    def connect(_):
        made.append((FileEndpoint if made else Refusing)(FileSettings.parse({}, tmp_path)))
        return Connection(made[-1], "any"), "."

    async def work():
        addin = BulkLog(BulkLogSettings.parse({"path": "lake", "connection": "far"}, tmp_path))
        addin.context = AddinContext("lake", "0123abcd", tmp_path / "own", connect)
        for _ in range(2):
            with pytest.raises(LoginFailed):
                await addin.handle(EVENTS)
        monkeypatch.setattr(Refusing, "login_pause", 0)
        await addin.handle(EVENTS)

    asyncio.run(work())
    assert (len(made), rows(local(tmp_path))) == (2, as_json(EVENTS))


def test_a_replay_adds_only_what_the_lake_lacks(tmp_path):
    offer(tmp_path, EVENTS[::2])  # as with a filter, or with events that were set aside
    offer(tmp_path, EVENTS[5:6], EVENTS[5:6], EVENTS[:3], EVENTS[3:])
    whole = local(tmp_path)
    assert rows(whole) == as_json(EVENTS)
    offer(tmp_path, EVENTS)
    assert local(tmp_path) == whole


@pytest.mark.parametrize("log_id", ["", "0123abcd", "ffffffff"])
def test_no_event_is_dropped_for_its_position(tmp_path, log_id):
    others = [Event(type="log.message", message="other", position=n, time=MIDNIGHT) for n in (0, 0, 7, 7)]
    offer(tmp_path, EVENTS)
    offer(tmp_path, *([each] for each in others * 2), log_id=log_id)
    assert sorted(row["id"] for row in rows(local(tmp_path))) == sorted(each.id for each in EVENTS + others)


def test_a_faust_worker_removes_only_leftovers_that_are_old(tmp_path):
    assert killed_at(2, tmp_path, EVENTS[:1], log_id="")
    (recent,) = (tmp_path / "lake").rglob(".*")
    start, _, end = recent.name.rsplit("-", 2)
    recent.with_name(f"{start}-1000-{end}").touch()
    offer(tmp_path, EVENTS[:1], log_id="")
    assert list((tmp_path / "lake").rglob(".*")) == [recent]


def test_a_name_that_is_not_utf8_cannot_spoil_a_file(tmp_path):
    offer(tmp_path, [replace(EVENTS[0], headers={"file": "\\\udce4😀"})])
    assert rows(local(tmp_path))[0]["headers"] == {"file": "\\\\xe4😀"}


def test_a_large_batch_arrives_whole(tmp_path):
    events = [
        replace(EVENTS[0], id=f"{n:032x}", position=n, message=os.urandom(999).hex()) for n in range(900)
    ]
    offer(tmp_path, events)
    assert rows(local(tmp_path)) == as_json(events)


def test_a_damaged_file_is_named(tmp_path):
    offer(tmp_path, EVENTS[:2])
    (file,) = (tmp_path / "lake").rglob("*.gz")
    file.write_bytes(file.read_bytes()[:30])
    with pytest.raises(Unavailable, match=f"{file.name} is damaged"):
        offer(tmp_path, EVENTS)


def test_a_macro_in_the_path_is_refused(tmp_path):
    with pytest.raises(SettingError, match="no macro"):
        BulkLog(BulkLogSettings.parse({"path": "lake/%Date%"}, tmp_path)).check()


def sftp(server):
    return lambda: SftpEndpoint(SftpSettings.parse(server.settings, server.folder))


def test_on_openssh_a_kill_repeats_nothing_and_leaves_nothing(tmp_path):
    with Sshd(tmp_path) as server:
        assert killed_at(7, tmp_path, EVENTS[:8], endpoint=sftp(server))
        assert len(local(server.home)) == 2
        offer(tmp_path, EVENTS[:2], EVENTS[2:], EVENTS, endpoint=sftp(server))
    assert rows(local(server.home)) == as_json(EVENTS)


def test_a_refused_rename_leaves_nothing(tmp_path):
    with Sshd(tmp_path, deny="rename,posix-rename") as server, pytest.raises(EndpointError, match="rename"):
        offer(tmp_path, EVENTS, endpoint=sftp(server))
    assert local(server.home) == {}


def test_on_azurite_repeats_in_other_batches_add_nothing(tmp_path):
    with object_store("azure_blob", tmp_path) as new_bucket:
        bucket = new_bucket()
        offer(tmp_path, EVENTS[:8], endpoint=lambda: endpoint_for(bucket))
        offer(tmp_path, EVENTS[:2], EVENTS[2:], EVENTS, endpoint=lambda: endpoint_for(bucket))
        assert [key.split("/")[0] for key in bucket.contents()] == ["lake"] * 3
        assert rows(bucket.contents()) == as_json(EVENTS)
