import asyncio
import shutil
import sqlite3
import sys
import tarfile
from contextlib import closing
from datetime import timedelta
from itertools import cycle
from random import Random

import pytest

from ferrybus.bus import search
from ferrybus.bus.events import Event
from ferrybus.bus.filters import compile_filter, values
from ferrybus.bus.postgres.store import PostgresStore
from ferrybus.bus.search import Search
from ferrybus.bus.sqlite.store import SqliteStore
from ferrybus.console import event_index
from ferrybus.console.event_index import EventIndex
from ferrybus.console.event_index.trigrams import MESSAGE, fold, spell
from ferrybus.console.right_of_way import RightOfWay
from ferrybus.foundation import clock
from ferrybus.foundation.errors import FerrybusError
from ferrybus.service.housekeeping.cleanings import note_cleaning
from tests.support.console import open_console
from tests.support.postgres_log import empty_log, sql

pytestmark = pytest.mark.anyio

PIECES = [*"aAb1 /:\"'%*\0ßẞΣσςİıiIKkäÄÿ😀", "\u212a", "\udce4", "\ud83d", "SS", " OR ", " 7 ", "denied"]
SUBJECTS = ["Message", "Message", "FileName", "Transfer", "Source", 'Headers["file"]', 'Headers["\0Ä"]']
OTHER_CONDITIONS = [
    'EntryType = "error"',
    'EntryType = "SuccessAudit" And Type != "file.failed" Or Source = "b"',
    "ErrorLevel = 0 Or EventID = 7",
    'Type In ("RUN.finished", "log.message")',
    'Not Type.StartsWith("file.")',
    'Headers.ContainsKey("file")',
    "TimeGenerated > DateTime.Now.AddHours(-30)",
    "DateTime.Now.AddHours(-30) >= TimeGenerated",
    "TimeGenerated > DateTime(2000, 1, 1)",
    "Message.Length > 3",
    'FileName In ("a", null)',
]
# FTS5 stores a trigram without the start that it shares with the one before, so look for an end.
SECRET, TRACE = "~~~ " + "".join(map(chr, range(0x4E00, 0x5600))), spell(MESSAGE, b"~~").encode()[1:]
SOON = dict.fromkeys(("info", "warning"), clock.now() + timedelta(days=9))


def some_text(chance, most):
    return "".join(chance.choices(PIECES, k=chance.randint(0, most)))


def some_event(chance):
    type = chance.choice(["file.failed", "run.finished", "log.message", "not.known"])
    return Event(
        type=type,
        message=some_text(chance, 6),
        level=chance.choice(["info", "warning", "error"]),
        source=chance.choice(["ferrybus", "b", "Äİ"]),
        headers={name: some_text(chance, 2) for name in ("file", "transfer", "\0Ä") if chance.random() < 0.5},
        data={"event_id": chance.choice([0, 7, [7]])},
        time=clock.now() - timedelta(days=chance.choice([0, 0, 0, 0, 3])),
    )


def some_filter(chance, events, depth=2):
    if depth and chance.random() < 0.4:
        parts = [f"({some_filter(chance, events, depth - 1)})" for _ in range(2)]
        return chance.choice([" And ", " And ", " Or ", " And Not "]).join(parts)
    if chance.random() < 0.2:
        return chance.choice(OTHER_CONDITIONS)
    subject, event = chance.choice(SUBJECTS), chance.choice(events)
    case, change = chance.choice([("", str), (".ToLower()", values.lower), (".ToUpper()", values.upper)])
    whole = event.message if subject == "Message" else chance.choice([event.source, *event.headers.values()])
    text = chance.choice([whole, whole[:2], whole[-2:], whole[1:4], some_text(chance, 2)])
    text = '"' + (change(text) if chance.random() < 0.9 else text).replace('"', '""') + '"'
    tests = ["{}.Contains({})", "{}.StartsWith({})", "{}.EndsWith({})", "{}.Equals({})", "{1} = {0}"]
    return chance.choice([*tests, '{} In ({}, "a")', "{1}.Contains({0})"]).format(subject + case, text)


class Bench:
    def __init__(self, folder):
        self.folder, self.chance, self.log = folder, Random(8), None
        self.file = folder / "search-index/events.sqlite"

    async def open(self, log_file=None):
        """With `log_file`, that takes the log's place."""
        if self.log:
            await self.log.close()
        if log_file:
            shutil.copyfile(log_file, self.folder / "log.sqlite")
        self.log = await SqliteStore.open(self.folder)
        self.index = EventIndex(self.log, self.folder, RightOfWay())

    async def keep_a_copy(self):
        await self.open()  # which empties the journal
        return shutil.copyfile(self.folder / "log.sqlite", self.folder / "copy")

    async def add(self, count):
        await self.log.append([some_event(self.chance) for _ in range(count)])

    async def clean(self, up_to):
        assert await self.log.prune(SOON, up_to=up_to)
        await note_cleaning(self.log, up_to)

    async def finds_what_filters_take(self, filters=12):
        events, chance = await self.log.read(), self.chance
        for text in ["ErrorLevel >= 0", *(some_filter(chance, events) for _ in range(filters))]:
            backwards, limit, found, bound = chance.random() < 0.5, chance.choice([25, 1000]), [], {}
            while True:
                step = await Search(self.log, text, self.index).some(limit, backwards=backwards, **bound)
                found += step.events
                if step.is_last:
                    break
                bound = {"before" if backwards else "after": step.reached}
            assert found[:: -1 if backwards else 1] == list(filter(compile_filter(text), events)), text

    async def recovers(self):
        """Searches are right before the index has caught up, and after."""
        await self.finds_what_filters_take()
        await self.index.catch_up()
        assert await self.index.unindexed() < event_index.BATCH
        await self.finds_what_filters_take()


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    monkeypatch.setattr(event_index, "BATCH", 20)
    monkeypatch.setattr(event_index, "_PAGE", 10)
    monkeypatch.setattr(event_index.file, "PART_EVENTS", 40)
    monkeypatch.setattr(search, "_AT_ONCE", 30)
    monkeypatch.setattr(search, "_SPAN", 50)


@pytest.fixture
async def bench(tmp_path):
    made = Bench(tmp_path / "state")
    await made.open()
    await made.add(80)
    await made.index.catch_up()
    await made.add(10)
    yield made
    await made.log.close()


def test_folding_hides_no_letter_from_tolower_or_toupper():
    letters = "".join(
        each for each in map(chr, range(sys.maxunicode)) if each.swapcase() != each or each.istitle()
    )
    for change in (values.lower, values.upper):
        assert fold(change(letters)) == fold(letters)
        assert change(change(letters)) == change(letters)
    assert fold(letters) == "".join(map(fold, letters))


async def test_a_search_with_the_index_finds_exactly_what_the_filter_takes(bench):
    assert await bench.index.unindexed() == 10
    await bench.finds_what_filters_take(250)


async def test_filters_too_deep_or_too_long_for_fts5_find_the_same(bench):
    deep = 'Message.Contains("a")'
    for joint in ("And", "Or") * 20:
        deep = f'Message.Contains("{"b" if joint == "Or" else "1"}") {joint} ({deep})'
    names = ", ".join(f'"name of file {number}"' for number in range(400))
    for text in (deep, f'FileName In ({names}, "a")'):
        found = await Search(bench.log, text, bench.index).some(100)
        assert found.events == list(filter(compile_filter(text), await bench.log.read())) != []
    assert await bench.index.unindexed() == 10


async def test_an_event_is_found_from_either_side_of_its_time(bench):
    years = [1, 1969, 1970, 2001, 2106, 2107, 9998]
    times = [clock.now().replace(year, 2, 3) for year in years]
    times += [clock.now() + timedelta(seconds=sign * 3**power) for sign in (1, -1) for power in range(14)]
    await bench.log.append([Event(type="log.message", message="", time=each) for each in times])
    await bench.index.catch_up()
    events = await bench.log.read()
    for time, side in zip(times[1:], cycle(["<=", ">="])):
        text = f'TimeGenerated {side} DateTime.Parse("{time.isoformat()}")'
        found = await Search(bench.log, text, bench.index).some(1000)
        assert found.events == list(filter(compile_filter(text), events)), text


@pytest.mark.parametrize(
    "text",
    [
        'Message.ToLower().Contains("the nä")',
        'Message = "The NÄdle"',
        'FileName.ToUpper().EndsWith(".XML") Or Transfer In ("x", "y")',
        'Source = "billing" And Message.Length > 0',
        'Headers.ContainsKey("batch")',
        "TimeGenerated < DateTime(2001, 1, 1)",
        'Message.Contains("N")',
        'FileName.Contains("ml")',
    ],
)
async def test_only_the_events_that_may_match_are_read(bench, monkeypatch, text):
    wanted = Event(
        type="file.found",
        message="The NÄdle",
        source="billing",
        headers={"file": "a.xml", "batch": ""},
        time=clock.now().replace(2000, 1, 1),
    )
    await bench.log.append([wanted, Event(type="file.found", message="The Ädle: he nädle, he n")])
    await bench.add(8)
    await bench.index.catch_up()
    tested, test = [], Search._test
    monkeypatch.setattr(Search, "_test", lambda self, events: tested.extend(events) or test(self, events))
    found = await Search(bench.log, text, bench.index).some(100, backwards=True)
    assert [each.id for each in found.events] == [each.id for each in tested] == [wanted.id]


async def test_large_events_make_short_batches(bench, monkeypatch):
    monkeypatch.setattr(event_index, "_BATCH_CHARACTERS", 60)
    await bench.add(20)
    sizes, add = [], event_index.IndexFile.add
    monkeypatch.setattr(
        event_index.IndexFile, "add", lambda *given: sizes.append(len(given[1])) or add(*given)
    )
    await bench.recovers()
    assert max(sizes) < event_index.BATCH


async def test_short_batches_do_not_have_events_read_again(bench, monkeypatch):
    monkeypatch.setattr(event_index, "_BATCH_CHARACTERS", 60)
    await bench.add(40)
    read, pages = bench.log.read, []

    async def noting(**options):
        pages.append(await read(**options))
        return pages[-1]

    monkeypatch.setattr(bench.log, "read", noting)
    await bench.index.catch_up()
    assert 50 <= sum(map(len, pages)) < 60


async def test_the_index_leaves_the_last_of_the_disk_to_transfers(bench, monkeypatch):
    await bench.add(50)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: (10**9, 0, 10**7))
        with pytest.raises(FerrybusError, match="nearly full"):
            await bench.index.catch_up()
    assert await bench.index.unindexed() == 60
    await bench.recovers()


async def test_an_index_that_cannot_be_reached_hides_nothing(bench):
    shutil.rmtree(bench.file.parent)
    bench.file.parent.symlink_to("x" * 300)  # fails like another user's folder, even for root
    await bench.finds_what_filters_take()
    assert await bench.index.unindexed() == 90


@pytest.mark.parametrize("backwards", [False, True])
async def test_a_search_goes_on_through_a_cleaning(bench, backwards):
    steps = Search(bench.log, "ErrorLevel >= 0", bench.index).steps(backwards=backwards)
    found = (await anext(steps)).events
    await bench.clean(up_to=50)
    found += (await anext(steps)).events
    await bench.index.catch_up()
    found += [event async for step in steps for event in step.events]
    left = await bench.log.read()
    assert [each for each in found if each in left][:: -1 if backwards else 1] == left


async def test_a_log_in_postgresql_is_indexed_across_its_gaps(tmp_path):
    bench = Bench(tmp_path)
    bench.log = await PostgresStore.open(empty_log())
    try:
        bench.index = EventIndex(bench.log, tmp_path, RightOfWay())
        for gap in (1, 30, 10**10):
            await bench.add(30)
            sql(f"SELECT setval('ferrybus.positions', nextval('ferrybus.positions') + {gap})")
        await bench.add(5)
        await bench.recovers()
        await bench.clean(up_to=45)
        await bench.recovers()
    finally:
        await bench.log.close()


async def test_the_text_of_cleaned_events_leaves_the_index(bench):
    await bench.log.append([Event(type="log.message", message=f"{n} {SECRET}") for n in range(20)])
    await bench.add(30)
    await bench.index.catch_up()
    before = bench.file.read_bytes()
    await bench.clean(up_to=115)
    await bench.recovers()
    assert TRACE in before
    assert not any(TRACE in each.read_bytes() for each in bench.file.parent.iterdir())
    assert bench.file.stat().st_size < len(before)


async def test_a_cleaning_leaves_the_later_parts_alone(bench):
    await bench.clean(up_to=30)
    assert await bench.index.unindexed() == 50
    await bench.recovers()


async def test_an_index_in_an_earlier_format_is_replaced(bench):
    bench.file.unlink()
    with closing(sqlite3.connect(bench.file)) as database, database:
        database.execute("CREATE TABLE about (format, log_id, cleaning_id, cleaned_to)")
        database.execute("INSERT INTO about VALUES ('2, Unicode 14.0.0', ?, '', 0)", [bench.log.log_id])
        database.execute("CREATE TABLE segments (last, last_id, events, earliest, latest)")
    await bench.recovers()
    assert b"segments" not in bench.file.read_bytes()


async def test_a_cleaning_that_the_index_did_not_finish_following_loses_nothing(bench, monkeypatch):
    await bench.clean(up_to=50)
    with monkeypatch.context() as patch:
        patch.setattr(event_index.IndexFile, "add", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            await bench.index.catch_up()
    await bench.recovers()


async def test_a_log_from_before_a_cleaning_has_its_events_found_again(bench):
    copy = await bench.keep_a_copy()
    await bench.clean(up_to=50)
    await bench.index.catch_up()
    await bench.open(copy)
    await bench.recovers()


@pytest.mark.parametrize("new_events", [0, 70])
async def test_an_older_log_is_not_taken_for_the_one_that_was_indexed(bench, new_events):
    copy = await bench.keep_a_copy()
    await bench.add(50)
    await bench.index.catch_up()
    await bench.open(copy)
    await bench.add(new_events)
    await bench.recovers()


async def test_another_log_gets_another_index(bench, tmp_path):
    await (await SqliteStore.open(tmp_path / "other")).close()
    await bench.open(tmp_path / "other/log.sqlite")
    await bench.add(90)
    await bench.recovers()


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: None,
        lambda content: b"",
        lambda content: b"not a database" * 99,
        lambda content: content[: len(content) // 2],
        lambda content: content.replace(b"CREATE TABLE parts", b"CREATE T@BLE parts"),
    ],
)
async def test_a_missing_or_damaged_index_hides_nothing_and_is_built_anew(bench, damage):
    content = damage(bench.file.read_bytes())
    bench.file.unlink() if content is None else bench.file.write_bytes(content)
    await bench.finds_what_filters_take(0)
    assert await bench.index.unindexed() == 90
    await bench.recovers()


async def test_the_console_builds_the_index_follows_the_cleaner_and_no_backup_holds_it(project, monkeypatch):
    monkeypatch.setattr(event_index, "_IDLE_SECONDS", 0.01)
    project.configure()
    old = clock.now() - timedelta(days=99)
    async with open_console(project, background=True) as site:
        client, file = await site.client("admin"), site.config.state / "search-index/events.sqlite"
        await site.log.append(
            [Event(type="log.message", message=f"{SECRET} {n}", time=old) for n in range(60)]
        )
        await site.log.append([Event(type="log.message", message=f"Fresh {n}") for n in range(60)])
        while await site.console.event_index.unindexed() >= 20:
            await asyncio.sleep(0.01)
        assert TRACE in file.read_bytes()
        found = await client.get("/api/events", params={"filter": 'Message.ToLower() = "fresh 7"'})
        assert [each["message"] for each in found.json()["events"]] == ["Fresh 7"]
        for chore in ("backup", "log"):
            await asyncio.to_thread(project.start("run", f"housekeeping:{chore}").communicate)
        async with asyncio.timeout(30):
            while not file.exists() or TRACE in file.read_bytes():
                await asyncio.sleep(0.01)
    with tarfile.open(next(site.config.state.glob("backups/*.tar.gz"))) as backup:
        assert not [name for name in backup.getnames() if "events.sqlite" in name]
