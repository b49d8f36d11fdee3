import asyncio
from datetime import datetime, timedelta

import pytest

from ferrybus.bus.sqlite.store import SqliteStore
from ferrybus.bus.store import LogError
from ferrybus.config.home import Home
from ferrybus.foundation import clock
from ferrybus.service.serve import deadlines
from ferrybus.service.serve.deadlines import check_deadlines, keep_deadlines, missed_deadlines
from ferrybus.service.storage.opening import open_storage
from tests.support.project import config
from tests.support.smtp import MailServer

DAILY = "expect: {by: '07:00'}"
GROUP = """
connections: {a: {type: file, path: a}, b: {type: file, path: b}, c: {type: file, path: c}}
groups: {shops: [%s]}
transfers:
  t:
    source: {%s, after: delete, quiet_for: 0}
    destination: {%s, if_exists: number}
    timezone: UTC
    expect: {by: "07:00"}
"""


class Office:
    """A project whose clock stands where it is put. 2027-01-04 is a Monday."""

    def __init__(self, project):
        self.project, self.files = project, 0
        self.go("01-04 06:00")

    def go(self, time):
        self.now = datetime.fromisoformat(f"2027-{time}Z")

    def configure(self, extra, top=""):
        (self.project / "in").mkdir(exist_ok=True)
        self.project.write(
            "ferrybus.yaml", config(source="quiet_for: 0", extra=f"timezone: UTC\n{extra}") + top
        )

    def deliver(self, time, folder="in"):
        self.go(time)
        self.files += 1
        self.project.write(f"{folder}/{self.files}.txt")
        return self.project.ferrybus("run", "t").code

    def check(self, time, *options):
        self.go(time)
        outcome = self.project.ferrybus("monitor", "--json", *options)
        assert outcome.code == 0, outcome.err
        return [f"{each['deadline'][5:16]} {each.get('member', '')}".strip() for each in outcome.json]

    def on_log(self, work):
        async def run():
            async with open_storage(Home(self.project / ".ferrybus"), create=True) as storage:
                return await work(storage.log)

        return asyncio.run(run())

    def clean(self, time):
        self.go(time)
        return self.on_log(lambda log: log.prune({"info": self.now - timedelta(days=10)}))

    @property
    def events(self):
        return self.on_log(lambda log: log.read())

    @property
    def unmet(self):
        return [each.message for each in self.on_log(missed_deadlines)]


@pytest.fixture
def office(project, monkeypatch):
    made = Office(project)
    monkeypatch.setattr(clock, "now", lambda: made.now)
    return made


def test_a_missed_deadline_is_one_error_however_often_it_is_checked(office):
    office.configure(DAILY)
    assert office.check("01-04 06:00") == office.check("01-04 06:59") == office.events == []
    assert office.check("01-04 07:00", "--dry-run") == ["01-04T07:00"]
    assert office.events == []
    assert office.check("01-04 07:00") == ["01-04T07:00"]
    assert office.check("01-04 07:01") == office.check("01-04 06:59") == office.check("01-04 08:00") == []
    assert [(each.type, each.level) for each in office.events] == [("file.missing", "error")]
    assert office.project.ferrybus("verify").code == 0


def test_a_new_expectation_ignores_past_deadlines_and_counts_earlier_files(office):
    office.configure("")
    office.deliver("01-04 08:00")
    office.configure(DAILY)
    assert office.check("01-04 09:00") == office.check("01-05 07:30") == []
    office.configure("expect: {by: '08:00'}")
    assert office.check("01-05 09:00") == []
    assert office.check("01-06 09:00") == ["01-06T08:00"]


def test_after_downtime_each_deadline_is_judged_by_when_the_files_came(office):
    calendar = "calendars: {bank: {country: FI}}"
    office.configure(f"{DAILY}\nschedule: {{at: 6:30, weekdays: mon-fri, except: bank}}", calendar)
    office.check("01-04 06:00")
    for time in ("01-04 06:30", "01-05 07:10", "01-09 12:00"):
        office.deliver(time)
    assert office.check("01-11 12:00") == ["01-05T07:00", "01-07T07:00", "01-08T07:00", "01-11T07:00"]
    assert office.unmet == ["no file delivered by 07:00 UTC on Mon 2027-01-11"]


def test_own_day_keys_replace_the_schedules(office):
    office.configure("expect: {by: 7:00, weekdays: wed}\nschedule: {cron: 0 22 * * 2, except: 13.1.2027}")
    office.check("01-04 06:00")
    assert office.check("01-21 06:00") == ["01-06T07:00", "01-20T07:00"]


def test_a_miss_is_shown_until_the_files_that_it_lacks_have_come(office):
    office.configure("expect: {by: 7:00, at_least: 3}")
    office.check("01-04 06:00")
    office.deliver("01-04 06:30")
    office.check("01-04 07:00")
    office.deliver("01-04 07:10")
    assert office.unmet == ["only 1 of 3 files delivered by 07:00 UTC on Mon 2027-01-04"]
    office.deliver("01-04 07:20")
    assert office.unmet == office.check("01-04 07:30") == office.unmet == []
    assert office.events[-1].type == "deadline.settled"


def test_each_member_of_a_source_group_has_its_own_deadline(office):
    for member in "abc":
        (office.project / member).mkdir()
    sides = ("connection: shops", "type: file, path: out")
    office.project.write("ferrybus.yaml", GROUP % ("a, b", *sides))
    office.check("01-04 06:00")
    office.deliver("01-04 06:30", "a")
    office.project.write("ferrybus.yaml", GROUP % ("a, b, c", *sides))
    assert office.check("01-04 07:30") == ["01-04T07:00 b"]
    assert office.check("01-05 07:30") == ["01-05T07:00 a", "01-05T07:00 b", "01-05T07:00 c"]


def test_each_member_of_a_destination_group_has_its_own_deadline(office):
    office.project.write("ferrybus.yaml", GROUP % ("a, b", "type: file, path: in", "connection: shops"))
    (office.project / "in").mkdir()
    office.check("01-04 06:00")
    office.project.write("b", "a file where the folder should be")
    assert office.deliver("01-04 06:30") == 1
    assert office.check("01-04 07:30") == ["01-04T07:00 b"]


@pytest.mark.parametrize("checks", [["01-04 06:00"], ["01-04 06:00", "01-06 06:00"], []])
def test_cleaning_the_log_causes_no_false_alarm(office, checks):
    office.configure("expect: {by: 7:00, days: last}")
    for time in checks[:1]:
        office.check(time)
    office.deliver("01-05 12:00")
    for time in checks[1:]:
        office.check(time)
    assert bool(office.clean("01-20 12:00")) == (len(checks) != 1)  # what is not yet counted is kept
    office.project.ferrybus("log", "the log goes on")
    assert office.check("01-21 12:00") == office.check("01-31 12:00") == []
    assert office.check("02-28 12:00") == ["02-28T07:00"]


def test_a_removed_expectation_leaves_nothing_behind(office):
    office.configure(DAILY)
    office.check("01-04 06:00")
    office.check("01-04 07:00")
    office.configure("")
    assert office.check("01-09 07:00") == office.unmet == []
    assert office.on_log(lambda log: log.cursors()) == office.on_log(lambda log: log.marks("deadline")) == {}


@pytest.mark.parametrize("is_committed", [False, True])
def test_a_check_that_dies_at_its_commit_neither_loses_nor_doubles(office, monkeypatch, is_committed):
    office.configure(DAILY)
    office.check("01-04 06:00")
    append = SqliteStore.append

    async def die(*arguments, **options):
        if is_committed:
            await append(*arguments, **options)
        raise LogError("gone")

    with monkeypatch.context() as patch:
        patch.setattr(SqliteStore, "append", die)
        office.go("01-04 07:00")
        assert office.project.ferrybus("monitor").code == 1
    office.check("01-04 07:01")
    assert [each.type for each in office.events] == ["file.missing"]


@pytest.mark.anyio
async def test_the_service_and_other_checkers_report_a_miss_once_between_them(office, monkeypatch):
    monkeypatch.setattr(deadlines, "POLL_SECONDS", 0.01)
    office.configure(DAILY)
    loaded, stop, said = office.project.load(), asyncio.Event(), asyncio.Queue()
    async with (
        open_storage(loaded.home, create=True) as one,
        open_storage(loaded.home, create=True) as other,
    ):
        await check_deadlines(loaded, one)
        office.go("01-04 07:00")
        found = await asyncio.gather(check_deadlines(loaded, one), check_deadlines(loaded, other))
        assert sorted(map(len, found)) == [0, 1]
        keeper = asyncio.create_task(keep_deadlines(loaded, one, stop, said.put_nowait))
        for day in ("01-05", "01-06"):
            office.go(f"{day} 07:00")
            assert (await asyncio.wait_for(said.get(), 20)).endswith(day)
        stop.set()
        await keeper
        assert await check_deadlines(loaded, other) == []
        assert len(await one.log.read()) == 3


def test_the_mail_says_what_is_missing(office, tmp_path):
    server = MailServer(tmp_path)
    server.start()
    try:
        smtp = f"smtp: {{host: 127.0.0.1, port: {server.port}, tls: none, from: bus@example.com}}\n"
        office.configure(DAILY, smtp + "monitors: {m: {to: ops@example.com}}")
        for time in ("01-04 06:00", "01-04 07:00", "01-04 07:30"):
            office.go(time)
            assert office.project.ferrybus("monitor").code == 0
    finally:
        server.stop()
    (mail,) = server.mails
    assert mail.subject.strip().startswith(
        "t missed a deadline: no file delivered by 07:00 UTC on Mon 2027-01-04"
    )
    assert "Nothing is failing" not in mail.text


@pytest.mark.parametrize("late", ["01-04 07:10", "01-04 23:00"])
def test_a_late_file_counts_only_for_the_deadline_that_it_missed(office, late):
    office.configure(DAILY)
    office.check("01-04 06:00")
    office.deliver(late)
    assert (office.check("01-05 06:00"), office.unmet) == (["01-04T07:00"], [])
    assert office.check("01-05 07:00") == ["01-05T07:00"]


def test_files_that_make_up_for_several_misses_do_not_hide_the_next(office):
    office.configure(DAILY)
    office.check("01-04 06:00")
    office.deliver("01-05 09:00")
    office.deliver("01-05 09:01")
    assert office.check("01-06 07:00") == ["01-04T07:00", "01-05T07:00", "01-06T07:00"]


@pytest.mark.parametrize("usual", ["01-%02d 06:30", "01-%02d 18:00"])
def test_a_file_that_never_comes_does_not_make_each_later_one_late(office, usual):
    office.configure(DAILY)
    office.check("01-04 07:30")
    first = 5 if usual.endswith("06:30") else 4
    for day in (0, 2, 3):
        office.deliver(usual % (first + day))
    assert (office.check("01-08 07:00"), office.unmet) == (["01-06T07:00"], [])


def test_a_deadline_is_judged_after_the_clock_has_been_set_back(office):
    office.configure(DAILY)
    office.check("01-04 16:00")
    assert (office.check("01-04 06:00"), office.check("01-04 07:00")) == ([], ["01-04T07:00"])
