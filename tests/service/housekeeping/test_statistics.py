import asyncio
from datetime import UTC, datetime, timedelta

from ferrybus.bus.events import Event
from ferrybus.service.housekeeping.statistics import bring_up_to_date, read_statistics


def totals(site, unit, **choice):
    periods = site.on_log(lambda log: read_statistics(log, unit, **choice))
    return [sum(column) for column in zip(*(each[1:] for each in periods), strict=True)]


def test_counts_outlive_the_events_and_each_unit_has_its_own_time(site):
    site.set_up()
    site.send("a", "123")
    site.write("in/a")
    site.write("in/b", "4567")
    site.ferrybus("run", "t")
    site.clean("statistics", "statistics")
    assert totals(site, "minute") == totals(site, "minute", transfer="t") == [2, 7, 1]
    site.wait(days=40)
    site.clean()
    assert site.events("file.delivered") == []
    assert [totals(site, unit) for unit in ("minute", "hour", "day")] == [[], [2, 7, 1], [2, 7, 1]]
    site.wait(days=60)
    site.clean("statistics")
    assert [totals(site, unit, transfer="t") for unit in ("hour", "day")] == [[], [2, 7, 1]]


def test_the_log_cleaner_counts_before_it_deletes(site):
    site.set_up()
    site.send("a", "123")
    site.wait(days=11)
    site.clean("log")
    assert (site.events("file.delivered"), totals(site, "day")) == ([], [1, 3, 0])


def test_each_event_counts_once_in_its_period_whoever_asks(site):
    start = datetime(2026, 12, 31, 23, 58, tzinfo=UTC)
    events = [
        Event(
            type="file.delivered",
            message="",
            headers={"transfer": "ab"[second % 2]},
            data={"size": 2},
            time=start + timedelta(seconds=second),
        )
        for second in range(2400)
    ]

    async def count(log):
        await log.append(events)
        await asyncio.gather(bring_up_to_date(log), bring_up_to_date(log))
        return await read_statistics(log, "day", transfer="a")

    assert site.on_log(count) == [
        (datetime(2026, 12, 31, tzinfo=UTC), 60, 120, 0),
        (datetime(2027, 1, 1, tzinfo=UTC), 1140, 2280, 0),
    ]
    assert totals(site, "minute", since=start + timedelta(minutes=1)) == [2340, 4680, 0]


def test_view_shows_them_without_an_addin(site):
    site.set_up()
    site.send("a", "123")
    (row,) = site.ok("view", "statistics", "--by", "day", "--transfer", "t", "--json").json
    assert (row["files"], row["bytes"], row["failures"]) == (1, 3, 0)
    assert "FAILURES" in site.ok("view", "statistics").out
