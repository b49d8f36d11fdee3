"""What an event and a run cost in PostgreSQL, and what another node adds. It starts its own server, with fsync on.

Run it from the repository's root: python -m benchmarks.postgresql [runs] [events] [dispatch] [nodes]
"""

import asyncio
import json
import multiprocessing
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import psycopg

from ferrybus.bus.events import Event
from ferrybus.bus.postgres.link import DatabaseLink
from ferrybus.bus.postgres.store import PostgresStore
from ferrybus.config.checks.cross_checks import load_config
from ferrybus.service.storage.opening import open_storage
from ferrybus.transfer.group_run import run_parts
from tests.support.cluster import Cluster
from tests.support.postgres import Postgres

RUNS = 30
WINDOW = 5  # seconds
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
            with mock.patch.object(
                DatabaseLink, "run", autospec=True, side_effect=DatabaseLink.run
            ) as statements:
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


def per_second(cluster, counter):
    """How fast `counter` and the USAGE grow."""
    before, count, started = ask(cluster.url, USAGE), counter(), time.perf_counter()
    time.sleep(WINDOW)
    grown = [counter() - count, *used_since(cluster.url, before)]
    return [each / (time.perf_counter() - started) for each in grown]


def measure_dispatch(server, folder):
    """What a node spends with polls to do, less what it spends with none."""
    transfers = {
        f"t{number}": {
            "source": {"type": "file", "path": "in", "match": f"*.{number}", "after": "delete"},
            "destination": {"type": "file", "path": "out"},
            "schedule": {"every": "1s"},
        }
        for number in range(5)
    }
    (folder / "in").mkdir()
    with Cluster(folder, server, "") as cluster:
        cluster.write("polls.yaml", f"transfers: {json.dumps(transfers)}")

        def jobs():
            return ask(cluster.url, "SELECT last_value FROM ferrybus.procrastinate_jobs_id_seq")[0]

        rates = []
        for config in ("ferrybus.yaml", "polls.yaml"):
            node = cluster.add("a", config=config)
            cluster.wait_for_all()
            time.sleep(2)
            rates.append(per_second(cluster, jobs))
            node.stop()
    print(f"a node with nothing to do: {rates[0][4]:.1f} commits/s, {rates[0][1]:,.0f} bytes of WAL/s")
    polls, wal, _, events, commits = (busy - idle for idle, busy in zip(*rates, strict=True))
    print(
        f"dispatched idle poll: {commits / polls:.0f} commits, {events / polls:.0f} events, "
        f"{wal / polls:,.0f} bytes of WAL"
    )


def measure_nodes(server, folder):
    """The tasks only wait, because nodes that share one machine share its cores too."""
    routine = {"schedule": {"every": "1s"}, "tasks": {"wait": {"type": "shell", "command": ["sleep", "1"]}}}
    routines = json.dumps({f"r{number}": routine for number in range(24)})
    config = f"service: {{tasks_at_once: 3}}\nroutines: {routines}"
    with Cluster(folder, server, config, consoles=True) as cluster:
        for number, name in enumerate("abc", start=1):
            cluster.add(name)
            cluster.wait_for_all()
            time.sleep(1.5)
            runs = per_second(cluster, lambda: len(cluster.events("routine.finished")))[0]
            own = "SELECT count(*) - 2 FROM pg_stat_activity WHERE datname = current_database()"  # less ours
            print(
                f"{number} nodes, 3 tasks each: {runs:.1f} runs/s of 1 s, {ask(cluster.url, own)[0]} connections"
            )


def main(parts):
    with Postgres(fsync=True) as server:
        url = server.url(server.new_database()) + "?sslmode=disable"
        print("PostgreSQL {}, fsync {}".format(*ask(url, "SHOW server_version"), *ask(url, "SHOW fsync")))
        measures = {
            "runs": lambda folder: asyncio.run(measure_runs(url, folder)),
            "events": lambda folder: measure_events(url, 2),
            "dispatch": partial(measure_dispatch, server),
            "nodes": partial(measure_nodes, server),
        }
        for part in parts or measures:
            with tempfile.TemporaryDirectory() as folder:
                measures[part](Path(folder))


if __name__ == "__main__":
    if not set(sys.argv[1:]) <= {"runs", "events", "dispatch", "nodes"}:
        sys.exit(__doc__)
    main(sys.argv[1:])
