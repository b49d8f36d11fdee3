"""The queue of runs, on procrastinate. Each routine has a queue of its own, so a node takes only what it can do.

The log says what is due and what is open. A job only wakes a node for it, so one that is lost is made again, and one
that is done twice finds nothing to do.
"""

import asyncio
import hashlib
import logging
import os
import socket
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import psycopg
from procrastinate import PsycopgConnector
from procrastinate.exceptions import AlreadyEnqueued, ConnectorException, UniqueViolation
from procrastinate.jobs import Job, Status
from procrastinate.manager import JobManager
from procrastinate.schema import SchemaManager
from psycopg_pool import AsyncConnectionPool

from ferrybus.bus.postgres.address import Address
from ferrybus.bus.store import LogError
from ferrybus.foundation.secrets import Secret
from ferrybus.routines.definition import RunRequest

_TASK = "ferrybus.run"
_DEFAULTS: dict[str, Any] = {"application_name": "ferrybus queue", "connect_timeout": 3}
_SCHEMA_LOCK = 0x6665727279_01  # an advisory lock; any number that others do not use
_FORGOTTEN_AFTER = 3600  # seconds of silence, for a node's row among procrastinate's workers
_LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)  # for "at once", whatever the clocks say
# Unlike procrastinate's own listing, it says which jobs are stalled. It has a row for each routine at most.
_LISTING = """
SELECT job.id, job.args->>'routine' AS routine, job.status = 'todo' AS waits, job.worker_id AS worker,
       job.status = 'doing' AND NOT coalesce(last_heartbeat > now() - make_interval(secs => %(seconds)s), false)
           AS is_stalled
FROM procrastinate_jobs job LEFT JOIN procrastinate_workers worker ON worker.id = job.worker_id
WHERE job.status IN ('todo', 'doing') AND job.task_name = %(task)s
"""


@dataclass(frozen=True)
class Listed:
    id: int
    routine: str
    waits: bool
    worker: int | None
    is_stalled: bool


class _Connection(psycopg.AsyncConnection[Any]):
    async def cancel_safe(self, *, timeout: float = 30.0) -> None:
        """psycopg would ask the server to cancel, and then wait for its answer for ever."""
        with suppress(OSError), socket.socket(fileno=os.dup(self.fileno())) as line:
            line.shutdown(socket.SHUT_RDWR)


class Jobs:
    """Every call raises LogError if the database does not answer within `failover_after`."""

    def __init__(self, url: Secret, failover_after: float) -> None:
        logging.getLogger("psycopg.pool").setLevel(logging.ERROR)  # the node reports an outage itself, once
        self._url, self._seconds = url, failover_after
        self._pool: AsyncConnectionPool | None = None
        self._connector = PsycopgConnector()
        self._manager = JobManager(self._connector)
        self._opening = asyncio.Lock()
        self.worker: int | None = None

    async def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            await pool.close(timeout=0.5)

    @asynccontextmanager
    async def _asking(self) -> AsyncIterator[JobManager]:
        try:
            if self._pool is None:
                await self._open()
            async with asyncio.timeout(self._seconds):
                yield self._manager
        except (ConnectorException, psycopg.Error, TimeoutError) as error:
            cause = (error.__cause__ or error) if isinstance(error, ConnectorException) else error
            if isinstance(cause, psycopg.OperationalError | TimeoutError):
                await self.close()  # a pool that is left to itself comes back with growing pauses
            reason = str(cause).partition("\n")[0] or "no answer"
            raise LogError(f"the queue of runs cannot be used: {reason}") from error

    async def _open(self) -> None:
        address = Address.parse(self._url.reveal())
        options = _DEFAULTS | address.parameters
        # The primary may be the last server, with none before it answering.
        seconds = self._seconds + (address.servers - 1) * float(options["connect_timeout"])
        async with asyncio.timeout(seconds), self._opening:
            if self._pool:
                return
            # With autocommit, a node that freezes holds no lock.
            options["autocommit"] = True
            async with await _Connection.connect(**options) as connection:
                await _enter_schema(connection)
                await _set_up(connection)
                if address.servers > 1:  # after a fault the pool is closed, and the search begins again
                    found = connection.info
                    options |= {"host": found.host, "hostaddr": found.hostaddr, "port": found.port}
            pool: AsyncConnectionPool = AsyncConnectionPool(
                connection_class=_Connection, kwargs=options, configure=_enter_schema, min_size=1, open=False
            )
            await pool.open()
            self._pool, self._connector = pool, PsycopgConnector()
            self._manager = JobManager(self._connector)
            await self._connector.open_async(pool)

    async def beat(self) -> None:
        async with self._asking() as manager:
            query = "UPDATE procrastinate_workers SET last_heartbeat = now() WHERE id = %(id)s RETURNING id"
            if not await self._connector.execute_query_all_async(query, id=self.worker):
                await manager.prune_stalled_workers(_FORGOTTEN_AFTER)
                self.worker = await manager.register_worker()

    async def leave(self) -> None:
        if self.worker is not None:
            async with self._asking() as manager:
                await manager.unregister_worker(self.worker)

    async def listing(self) -> list[Listed]:
        """A job is stalled after half of `failover_after`, so that another node is ready when its lease runs out."""
        async with self._asking():
            rows = await self._connector.execute_query_all_async(
                _LISTING, seconds=self._seconds / 2, task=_TASK
            )
        return [Listed(**row) for row in rows]

    async def add(self, request: RunRequest) -> None:
        """Unless a job of that routine waits already."""
        queue = _queue_of(request.routine)
        arguments = {"routine": request.routine, "due": request.due.isoformat() if request.due else None}
        job = Job(queue=queue, lock=queue, queueing_lock=queue, task_name=_TASK, task_kwargs=dict(arguments))
        async with self._asking() as manager:
            with suppress(AlreadyEnqueued):
                await manager.defer_job_async(job)

    async def take(self, routines: Collection[str]) -> tuple[int, RunRequest] | None:
        assert self.worker is not None
        async with self._asking() as manager:
            job = await manager.fetch_job(list(map(_queue_of, routines)), self.worker)
        if job is None or job.id is None:
            return None
        routine, due = job.task_kwargs["routine"], job.task_kwargs["due"]
        return job.id, RunRequest(str(routine), datetime.fromisoformat(str(due)) if due else None)

    async def finish(self, job: int) -> None:
        async with self._asking() as manager:
            try:
                await manager.finish_job_by_id_async(job, Status.SUCCEEDED, delete_job=True)
            except ConnectorException as error:
                if not _is_gone(error):
                    raise

    async def withdraw(self, job: int) -> None:
        """Unless a node has taken it."""
        async with self._asking() as manager:
            await manager.cancel_job_by_id_async(job, delete_job=True)

    async def retry(self, job: int) -> None:
        """procrastinate leaves a stalled job as it is. One that has a successor is only removed."""
        async with self._asking() as manager:
            try:
                await manager.retry_job_by_id_async(job, _LONG_AGO)
            except UniqueViolation:
                await self.finish(job)
            except ConnectorException as error:
                if not _is_gone(error):
                    raise


def _is_gone(error: ConnectorException) -> bool:
    """procrastinate's functions raise when another node has dealt with the job first."""
    return isinstance(error.__cause__, psycopg.errors.RaiseException)


def _queue_of(routine: str) -> str:
    """A queue's name is part of a channel's, which has at most 63 bytes."""
    return "ferrybus-" + hashlib.sha256(routine.encode()).hexdigest()[:24]


async def _enter_schema(connection: psycopg.AsyncConnection[Any]) -> None:
    """Beside the log, and apart from any other use of procrastinate in that database."""
    await connection.execute("SET search_path = ferrybus; SET client_min_messages = error")


async def _set_up(connection: psycopg.AsyncConnection[Any]) -> None:
    """One statement, so that nodes which start together take turns, and none can freeze half-way."""
    await connection.execute(
        f"""DO $ferrybus$ BEGIN
        IF to_regclass('procrastinate_jobs') IS NULL THEN
            PERFORM pg_advisory_xact_lock({_SCHEMA_LOCK});
            IF NOT EXISTS (
                SELECT FROM pg_tables WHERE tablename = 'procrastinate_jobs' AND schemaname = 'ferrybus'
            ) THEN
                EXECUTE $schema$ {SchemaManager.get_schema()} $schema$;
            END IF;
        END IF;
        END $ferrybus$""".encode()
    )
