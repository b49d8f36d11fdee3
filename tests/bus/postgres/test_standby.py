"""A URL with several hosts, on a real primary and a real standby."""

import asyncio
import socket

import pytest

from ferrybus.bus.postgres import link
from ferrybus.bus.postgres.store import PostgresStore
from ferrybus.bus.store import LogError
from ferrybus.foundation.secrets import Secret
from ferrybus.service.cluster.jobs import Jobs
from tests.bus.store_suite import event, messages
from tests.support.postgres import Postgres
from tests.support.servers import wait_until

pytestmark = pytest.mark.anyio


def url_of(*ports):
    hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
    return f"postgresql://{Postgres.user}:{Postgres.password}@{hosts}/postgres?sslmode=disable"


async def test_the_primary_is_found_and_followed_through_a_failover(monkeypatch):
    with Postgres() as primary, primary.standby() as standby:
        primary.query("postgres", "ALTER SYSTEM SET synchronous_standby_names = '*'")
        primary.query("postgres", "SELECT pg_reload_conf()")
        replicas = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"
        wait_until(lambda: primary.query("postgres", replicas), "the standby")
        url = url_of(standby.port, primary.port)
        log, jobs = await PostgresStore.open(url), Jobs(Secret(url), failover_after=5)
        try:
            await log.append([event("before")])
            await jobs.beat()

            primary.stop(crash=True)
            with monkeypatch.context() as hurry:
                hurry.setattr(link, "PATIENCE", 0.2)
                with pytest.raises(LogError, match=rf"{standby.port},127.0.0.1:.*read-only.*refused"):
                    await log.append([event("in between")])
            with pytest.raises(LogError):
                await jobs.beat()

            appending = asyncio.create_task(log.append([event("after")]))
            standby.query("postgres", "SELECT pg_promote()")
            await appending
            await jobs.beat()
            assert messages(await log.read()) == ["before", "after"]
        finally:
            await jobs.close()
            await log.close()


async def test_the_queue_of_runs_gets_past_a_host_that_does_not_answer():
    with Postgres() as primary, socket.create_server(("127.0.0.1", 0)) as silent:
        primary.query("postgres", "CREATE SCHEMA ferrybus")
        url = url_of(silent.getsockname()[1], primary.port) + "&connect_timeout=2"
        jobs = Jobs(Secret(url), failover_after=1.9)
        try:
            await jobs.beat()
            assert await jobs.listing() == []
        finally:
            await jobs.close()
