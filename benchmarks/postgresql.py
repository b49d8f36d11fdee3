"""What an event and a run cost in PostgreSQL.

python benchmarks/postgresql.py URL [SECONDS]     # an empty database on a server with fsync on and no other work
"""

import asyncio
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import psycopg

from ferrybus.bus.events import Event
from ferrybus.bus.postgres.link import Link
from ferrybus.bus.postgres.store import PostgresStore
from ferrybus.service.checks import load_config
from ferrybus.service.storage import open_storage
from ferrybus.transfer.collecting import run_parts

RUNS = 30
CONFIG = """
log: {url}
transfers:
  t:
    source: {{type: file, path: in, after: delete, quiet_for: 0}}
    destination: {{type: file, path: out}}
"""
USAGE = """SELECT pg_current_wal_insert_lsn() - '0/0', pg_total_relation_size('ferrybus.events'),
    (SELECT count(*) FROM ferrybus.events), pg_snapshot_xmax(pg_current_snapshot())::text::bigint"""


def ask(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchone() if cursor.description else None


def used_since(url, before):
    """Bytes of WAL, bytes of table and indexes, events, and transactions that wrote."""
    return [float(now - then) for now, then in zip(ask(url, USAGE), before, strict=True)]


def write(url, batch, seconds):
    async def run():
        log, written = await PostgresStore.open(url), 0
        started = time.perf_counter()
        while time.perf_counter() - started < seconds:
            fields = {"type": "log.message", "source": "billing", "headers": {"batch": "42"}}
            await log.append([Event(message=f"Invoice {n} was booked", **fields) for n in range(batch)])
            written += batch
        rate = written / (time.perf_counter() - started)
        await log.close()
        return rate

    return asyncio.run(run())


def measure_events(url, seconds):
    write(url, 1, 0.1)
    for batch, writers in ((1, 1), (1, 8), (500, 1), (500, 8)):
        before = ask(url, USAGE)
        with multiprocessing.Pool(writers) as pool:
            rate = sum(pool.starmap(write, [(url, batch, seconds)] * writers, chunksize=1))
        wal, table, events, _ = used_since(url, before)
        print(
            f"{batch:3} a commit, {writers} writers: {rate:7,.0f} events/s; "
            f"{table / events:.0f} bytes on disk and {wal / events:.0f} of WAL each"
        )


async def measure_runs(url, folder):
    (folder / "in").mkdir()
    (folder / "ferrybus.yaml").write_text(CONFIG.format(url=url))
    config = load_config(folder / "ferrybus.yaml")
    async with open_storage(config.home, create=True) as storage:
        await run_parts(config.parts("t"), storage)
        for label, has_file in (("idle poll", False), ("one file", True)):
            before, started = ask(url, USAGE), time.perf_counter()
            with mock.patch.object(Link, "run", autospec=True, side_effect=Link.run) as statements:
                for number in range(RUNS):
                    if has_file:
                        (folder / f"in/{number}.txt").write_text("payment")
                    await run_parts(config.parts("t"), storage)
            took = time.perf_counter() - started
            wal, table, events, commits = (each / RUNS for each in used_since(url, before))
            print(
                f"{label}: {statements.call_count / RUNS:.0f} statements, {commits:.0f} commits, {events:.0f} events, "
                f"{table:,.0f} bytes on disk, {wal:,.0f} of WAL, {took / RUNS * 1000:.1f} ms"
            )


def main(url, seconds="3"):
    if ask(url, "SELECT to_regnamespace('ferrybus')")[0]:
        sys.exit("This database has a log. Name an empty one.")
    print("PostgreSQL {}, fsync {}".format(*ask(url, "SHOW server_version"), *ask(url, "SHOW fsync")))
    try:
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(measure_runs(url, Path(folder)))
        measure_events(url, float(seconds))
    finally:
        ask(url, "DROP SCHEMA IF EXISTS ferrybus CASCADE")


if __name__ == "__main__":
    main(*sys.argv[1:])
