"""Times that were stored before the clock was set back hold nothing up."""

from datetime import timedelta

import pytest

from ferrybus.bus.postgres.store import PostgresStore
from ferrybus.bus.sqlite.store import SqliteStore
from ferrybus.bus.store import LeaseHeld
from ferrybus.foundation import clock
from ferrybus.service.accounts.throttle import Allowance
from ferrybus.service.gateway import board
from tests.monitor.conftest import site  # noqa: F401
from tests.support.postgres_log import sql, url  # noqa: F401


@pytest.fixture
def move(monkeypatch):
    def by(**time):
        now = clock.now() + timedelta(**time)
        monkeypatch.setattr(clock, "now", lambda: now)

    return by


@pytest.mark.anyio
async def test_a_frozen_holder_loses_its_lease_in_the_usual_time_and_no_sooner(tmp_path, move):
    log = await SqliteStore.open(tmp_path)
    await log.acquire("job", "frozen", 30)
    move(hours=-10)
    with pytest.raises(LeaseHeld):
        await log.acquire("job", "next", 30)
    move(seconds=31)
    assert (await log.acquire("job", "next", 30)).contested
    await log.close()


@pytest.mark.anyio
async def test_so_it_does_when_the_clock_of_postgresql_is_set_back(url):  # noqa: F811
    log = await PostgresStore.open(lambda: url, create=True)
    await log.acquire("job", "frozen", 0)
    sql("UPDATE ferrybus.leases SET renewed = renewed + interval '10 hours'")
    sql("UPDATE ferrybus.starts SET noticed = noticed + interval '10 hours'")
    with pytest.raises(LeaseHeld):
        await log.acquire("job", "next", 30)
    assert (await log.acquire("job", "next", 30)).epoch == 2
    await log.close()


def test_one_login_does_not_lock_an_account_for_hours(move):
    allowance = Allowance(5, 60)
    allowance.take("ann")
    move(hours=-10)
    assert allowance.wait("ann") <= 60
    move(seconds=60)
    assert allowance.wait("ann") == 0


def test_a_gateway_that_has_gone_is_offered_no_work(move):
    seen = board.now()
    move(hours=-10)
    assert not board.is_fresh(seen)


def test_a_monitor_goes_on_mailing(site):  # noqa: F811
    site.configure()
    site.monitor()
    site.log("the first")
    assert len(site.monitor()) == 1
    site.wait(hours=-10)
    site.log("another")
    site.wait(minutes=30)
    assert len(site.monitor()) == 1
