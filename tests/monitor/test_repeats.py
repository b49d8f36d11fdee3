"""What clients and outside sources say again and again."""

import shutil
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from ferrybus.bus.events import Event
from ferrybus.foundation import clock
from ferrybus.monitor import held, source_pass
from ferrybus.monitor.repeats import KINDS_KEPT, Repeats
from tests.monitor.test_floods import NAMES
from tests.monitor.test_reporting import XML, said, write_xml
from tests.support.evtx_file import Record, evtx_bytes

START = datetime(2026, 3, 2, tzinfo=UTC)


def orders(*numbers):
    return [f"Order {number} failed" for number in numbers]


def slow_down(site, say=write_xml):
    """Order 5 is left waiting. `write_xml` keeps nothing that the file had before, as in a rotation."""
    site.configure(**{"events": XML} if say is write_xml else {})
    for number in range(6):
        say(site, *orders(number))
        assert said(site.monitor()) == orders(number) * (number < 5)


def stored(site):
    return [path for path in (site.project / ".ferrybus/content").rglob("*") if path.is_file()]


def client(message, minute=0, **fields):
    fields = {"type": "log.message", "level": "error", "source": "billing"} | fields
    return Event(message=message, time=START + timedelta(minutes=minute), **fields)


def minutes_with_mail(events_at, minutes, repeats=None):
    repeats, mailed = repeats or Repeats(), []
    for minute in minutes:
        now = START.timestamp() + minute * 60
        for event in events_at(minute):
            repeats.see(event, now)
        if repeats.is_due(900, now):
            repeats.note_mail(900, now)
            mailed.append(minute)
    return mailed


def test_an_error_that_never_ends_slows_down_to_one_mail_a_day():
    mailed = minutes_with_mail(lambda minute: [client(*orders(minute), minute)], range(70 * 60))
    assert [later - earlier for earlier, later in pairwise(mailed)] == [1] * 4 + [
        15,
        60,
        240,
        960,
        1440,
        1440,
    ]


def test_passes_two_hours_apart_slow_down_too():
    mailed = minutes_with_mail(
        lambda minute: [client("down", each) for each in range(minute - 110, minute + 1, 10)],
        range(0, 48 * 60, 120),
    )
    assert [minute / 60 for minute in mailed] == [0, 2, 4, 6, 8, 10, 12, 16, 32]


def test_an_error_with_quiet_hours_between_is_always_mailed_at_once():
    minutes = list(range(0, 610, 61))
    assert minutes_with_mail(lambda minute: [client("down", minute)], minutes) == minutes


def test_a_mail_servers_lines_about_our_mail_do_not_feed_a_flood():
    ids = ["4F2A91C0D3", "ABCDEFABCD", "1rXyzA-000AbC-De", "0b1c2d3e-abcd-4eef-face-0123456789ab"]
    line = "{}: to=<ops@example.com>, delay={}, status=sent"
    mailed = minutes_with_mail(
        lambda minute: [client(line.format(ids[minute % 4], minute / 7), minute)], range(60)
    )
    assert mailed == [0, 1, 2, 3, 4, 19]


@pytest.mark.parametrize(
    "other",
    [
        client("注文17が成功 /var", 6),
        client("注文17が失敗 /home", 6),
        client("注文17が失敗 /var", 6, source="shop"),
        client("注文17が失敗 /var", 6, level="warning"),
        client("注文17が失敗 /var", 6, data={"event_id": 7}),
        client("注文17が失敗 /var", 6, type="log.forwarded", data={"type": "file.in_doubt"}),
    ],
)
def test_another_kind_is_news(other):
    mailed = minutes_with_mail(
        lambda minute: [other if minute == 6 else client(f"注文{minute}が失敗 /var", minute)], range(8)
    )
    assert mailed == [0, 1, 2, 3, 4, 6]


def test_a_crowd_of_new_kinds_takes_bounded_memory_and_does_not_push_out_a_lasting_one():
    repeats = Repeats()
    minutes_with_mail(lambda minute: [client("down", minute)], range(5), repeats)
    crowd = [client(f"{word} {name}", 5) for name in NAMES for word in ("no", "bad", "late")]
    assert minutes_with_mail(lambda _: crowd, [5], repeats) == [5]
    assert len(repeats.streaks) == KINDS_KEPT
    assert minutes_with_mail(lambda _: [client("down", 6)], [6], repeats) == []


@pytest.mark.slow
@pytest.mark.parametrize("say", [write_xml, lambda site, *messages: site.log(*messages)], ids=["xml", "bus"])
def test_lasting_repeats_go_with_news_or_in_a_reminder_and_each_once(site, say):
    slow_down(site, say)
    assert "wait for a reminder" in site.ferrybus("status").out
    say(site, *orders(6), "disk full", *orders(7))
    (mail,) = site.monitor()
    assert said([mail]) == ["disk full", *orders(5, 6, 7)]
    assert "disk full" in mail.subject
    say(site, *orders(8))
    assert site.monitor() == []
    site.wait(minutes=16)
    assert "Order 8 failed" in site.ferrybus("monitor", "--dry-run").out
    assert said(site.monitor()) == orders(8)
    say(site, *orders(9))
    assert site.monitor() == []
    site.wait(minutes=61)
    assert said(site.monitor()) == orders(9)
    say(site, *orders(10))
    assert said(site.monitor()) == orders(10)
    assert (site.monitor(), stored(site)) == ([], [])


def test_held_events_are_mailed_though_the_source_has_become_unreadable(site):
    slow_down(site)
    site.project.write("events.xml", "<Events><Event><EntryType>Error</EntryType></Event>")
    site.ferrybus("monitor")
    site.wait(minutes=16)
    site.ferrybus("monitor")
    assert "cannot read" in site.mails[5].subject
    assert said(site.mails) == orders(*range(6))


@pytest.mark.parametrize("now_reads", [{}, {"events": {"type": "xml", "path": "other.xml"}}])
def test_held_events_are_mailed_when_the_monitor_gets_another_source(site, now_reads):
    slow_down(site)
    site.project.write("other.xml", "<Events/>")
    site.configure(**now_reads)
    assert (said(site.monitor()), site.monitor()) == (orders(5), [])


def test_held_events_go_early_when_they_fill_their_room(site, monkeypatch):
    monkeypatch.setattr(held, "MOST_BYTES", 2000)
    slow_down(site)
    write_xml(site, *orders(*range(6, 20)))
    assert said(site.monitor()) == orders(*range(5, 20))


def test_a_lost_copy_of_held_events_is_told_of(site):
    slow_down(site)
    shutil.rmtree(site.project / ".ferrybus/content")
    write_xml(site, *orders(6))
    assert site.monitor() == []
    site.wait(minutes=16)
    told, order = said(site.monitor())
    assert (told.startswith("The copy of 1 event"), order) == (True, "Order 6 failed")


def test_an_outside_source_is_read_through_an_outage_but_adds_few_mails(site):
    site.configure(events=XML)
    site.server.answers = {"MAIL": "451 busy"}
    for name in NAMES[:14]:
        write_xml(site, name)
        site.ferrybus("monitor")
    assert len(stored(site)) <= 5 + 4
    site.server.answers = {}
    mails = site.monitor()
    assert (len(mails), said(mails)) == (6, NAMES[:14])


@pytest.mark.parametrize("spoil", [lambda path: path.unlink(), lambda path: path.write_text("{}")])
def test_a_lost_memory_of_an_xml_file_is_told_once_and_the_file_is_read_whole(site, monkeypatch, spoil):
    monkeypatch.setattr(source_pass, "_LARGEST_PLACE", 0)
    site.configure(events=XML)
    write_xml(site, "a")
    site.monitor(), site.monitor()
    spoil(*stored(site))
    write_xml(site, "a", "b")
    told, *events = said(site.monitor())
    assert "reads the source again from its start" in told
    assert (events, site.monitor()) == (["a", "b"], [])


def test_a_log_whose_memory_is_lost_is_read_from_before_it_was_saved(site, monkeypatch):
    monkeypatch.setattr(source_pass, "_LARGEST_PLACE", 0)
    site.configure(events={"type": "evtx", "path": "a.evtx"})
    records = [
        Record(number, clock.now() + timedelta(minutes=minutes), [(None, text)])
        for number, (minutes, text) in enumerate([(-300, "old"), (-10, "mailed"), (10, "unread")], 1)
    ]
    site.project.write("a.evtx", evtx_bytes(records[:2]))
    site.monitor()
    shutil.rmtree(site.project / ".ferrybus/content")
    site.project.write("a.evtx", evtx_bytes(records))
    site.wait(days=1)
    told, *events = said(site.monitor())
    assert "missing from the state folder" in told
    assert (events, site.monitor()) == (["mailed", "unread"], [])
