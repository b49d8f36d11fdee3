"""SQL statements as a task."""

import json
import math
import re
import ssl
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import date, time
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from ferrybus.foundation.connection_data import Filled
from ferrybus.foundation.errors import FerrybusError, NotHere, SettingError, suggest
from ferrybus.foundation.plugins import Extra
from ferrybus.foundation.program_settings import holds_reference
from ferrybus.foundation.redaction import redact
from ferrybus.foundation.references import read_named_file
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import LocalPath, OneOrMany, PathText, Settings, local_path
from ferrybus.foundation.text import count
from ferrybus.foundation.tls import read_authorities
from ferrybus.routines.tasks import sql_databases
from ferrybus.routines.tasks.base import Cancellation, Task, TaskContext, TaskResult
from ferrybus.routines.tasks.sql_databases import ConnectionLost, DatabaseError, Execute
from ferrybus.routines.tasks.sql_text import Statement, statements_of, without_own_transaction
from ferrybus.routines.tasks.values import Value, evaluate

_POSTGRESQL = Extra("postgresql", "psycopg")
_ROOM = 48 * 2**10  # for rows, within the limit of a result
_AS_PARAMETER = "would become part of the SQL. Put it in 'parameters', and write :name here."
_SSL_MODES = {"verify": "verify-full", "unverified": "require", "none": "disable"}


def _only_sql(given: object) -> object:
    if isinstance(given, Filled):
        raise ValueError(f"connection data {_AS_PARAMETER}")
    if holds_reference(given):
        raise ValueError(f"${{...}} {_AS_PARAMETER}")
    return given


class SqlSettings(Settings):
    database: PathText
    """An SQLite file or, with `host`, the name of a PostgreSQL database."""
    sql: OneOrMany[Annotated[str, BeforeValidator(_only_sql)]] = []  # noqa: RUF012
    """One statement or several. `:name` stands for a parameter."""
    sql_file: LocalPath | None = None
    """A UTF-8 file of statements, in place of `sql`."""
    parameters: dict[str, Value] = {}  # noqa: RUF012
    """A value for each `:name`: text with macros and connection data, a secret, or an earlier task's result."""
    max_rows: int = Field(100, ge=0, le=10_000)
    """The most rows to keep in the result. The rest are counted."""
    transaction: bool = True
    """Whether all of it is one transaction. Switch it off for VACUUM and its like."""
    create: bool = False
    """Create the SQLite file if it is missing."""
    host: Annotated[str, Field(min_length=1)] | None = None
    """A PostgreSQL server's name or address, or the folder of its socket."""
    port: int = Field(5432, ge=1, le=65535)
    """The server's port."""
    user: str | None = None
    """The name to log in with. Default: that of the account that runs ferrybus."""
    password: Secret | None = None
    """That user's password."""
    tls: Literal["verify", "unverified", "none"] = "verify"
    """Whether the connection to the server is encrypted, and its certificate checked."""
    ca_file: LocalPath | None = None
    """Certificates to trust in place of the system's, in PEM or DER format."""

    @field_validator("database", "host", mode="before")
    @classmethod
    def _no_url(cls, value: object) -> object:
        if re.search(r"://|password=", str(value)):
            raise ValueError("write the parts as 'host', 'port', 'database', 'user' and 'password'.")
        return value

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.sql and self.sql_file:
            raise SettingError("sql_file", "there is 'sql' too. Remove one of them.")
        if not (self.sql or self.sql_file):
            raise ValueError("'sql' is missing. Add it, or 'sql_file'.")
        for key in ("port", "user", "password", "tls", "ca_file"):
            if key in self.model_fields_set and not self.host:
                raise SettingError(key, "this is for PostgreSQL. Add 'host', or remove it.")
        if self.create and self.host:
            raise SettingError("create", "this is for SQLite. Remove it.")
        return self


class _Rows:
    """The first rows of a query, as JSON."""

    def __init__(self, settings: SqlSettings) -> None:
        self._settings, self._room = settings, _ROOM
        self.kept: list[dict[str, Any]] = []
        self.count = 0

    def take(self, names: Sequence[str], row: Sequence[Any]) -> None:
        self.count += 1
        if self.count <= self._settings.max_rows and self._room > 0:
            kept: dict[str, Any] = {}
            for number, (name, value) in enumerate(zip(names, row, strict=True), 1):
                kept[f"{name}_{number}" if name in kept else name] = _as_json(value)
            self._room -= len(json.dumps(kept)) + 2
            self.kept += [kept] if self._room > 0 else []


def _as_json(value: Any) -> Any:
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, dict):
        return {key: _as_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if isinstance(value, date | time):
        return value.isoformat()
    return value.hex() if isinstance(value, bytes) else str(value)  # a decimal stays exact as text


class SqlTask(Task):
    """Runs statements in SQLite or PostgreSQL. It is `empty` if they found or changed no rows."""

    settings: SqlSettings

    def check(self) -> None:
        self._statements()
        self._check_database()

    def execute(self, context: TaskContext) -> TaskResult:
        statements, values = self._statements(), evaluate(self.settings.parameters, context)
        self._check_database()
        rows, changed, found, place = _Rows(self.settings), 0, 0, ""
        try:
            with self._connect(context.cancellation) as execute:
                for statement in self._in_transaction(statements):
                    context.cancellation.raise_if_requested()
                    place = f"line {statement.line}: " if statement.line else f"{statement.text}: "
                    latest = _Rows(self.settings)
                    changed += execute(
                        statement, [values[name] for name in statement.parameters], latest.take
                    )
                    found += latest.count
                    rows = latest if latest.count or statement.is_query else rows
        except DatabaseError as error:
            context.cancellation.raise_if_requested()
            return self._failure(error, place)
        is_empty = not (found or changed) and (statements[-1].is_query or statements[-1].is_change)
        message = f"{count(rows.count, 'row')} returned, {changed:,} changed"
        data = {"rows": rows.kept, "row_count": rows.count, "changed": changed}
        return TaskResult("empty" if is_empty else "succeeded", message, data)

    def _failure(self, error: DatabaseError, place: str) -> TaskResult:
        message = f"{self.settings.database}: {place}{redact(str(error), self.settings).rstrip('.')}"
        if isinstance(error, ConnectionLost) and (place == "COMMIT: " or not self.settings.transaction):
            return TaskResult("failed", f"{message}. It may have been committed", interrupted=True)
        return TaskResult(
            "failed", message + (". Nothing was changed." if self.settings.transaction else ".")
        )

    def _statements(self) -> list[Statement]:
        settings, key = self.settings, "sql_file" if self.settings.sql_file else "sql"
        try:
            text = read_named_file(settings.sql_file, "the SQL") if settings.sql_file else ""
            if "{CP:" in text:
                raise FerrybusError(f"connection data {_AS_PARAMETER}")
            text = text or "\n;".join(settings.sql)
            statements = statements_of(text, is_sqlite=not settings.host)
            if settings.transaction:
                statements = without_own_transaction(statements)
            elif (
                sum(
                    {"BEGIN": 1, "START": 1, "COMMIT": -1, "END": -1}.get(each.verb, 0) for each in statements
                )
                > 0
            ):
                raise FerrybusError("a BEGIN lacks its COMMIT, so the work would be undone. Add it.")
            if not statements:
                raise FerrybusError("there is no statement in it. Add one.")
        except FerrybusError as error:
            raise SettingError(key, str(error)) from None
        used = {name: each.line for each in statements for name in each.parameters}
        for name, line in used.items():
            if name not in settings.parameters:
                hint = suggest(name, settings.parameters) if settings.parameters else "Add it."
                raise SettingError(key, f"line {line}: :{name} is not in 'parameters'. {hint}")
        for name in settings.parameters:
            if name not in used:
                raise SettingError(
                    "parameters", f"'{name}' is not used. Write :{name} in the SQL, without quotes."
                )
        return statements

    def _in_transaction(self, statements: list[Statement]) -> list[Statement]:
        if not self.settings.transaction:
            return statements
        first = 0
        while first < len(statements) and statements[first].is_connection_setting:
            first += 1
        # An SQLite transaction that starts to write late fails at once if another writer came between.
        is_plain = self.settings.host or all(each.is_query for each in statements)
        begin = Statement(0, "BEGIN" if is_plain else "BEGIN IMMEDIATE", words=["BEGIN"])
        return [*statements[:first], begin, *statements[first:], Statement(0, "COMMIT", words=["COMMIT"])]

    @property
    def _file(self) -> Path:
        return Path(local_path(self.settings.database, self.settings.config_folder))

    def _check_database(self) -> None:
        if self.settings.host and not _POSTGRESQL.is_installed:
            raise SettingError(
                "host", "this needs an extra. In ferrybus's folder: pip install '.[postgresql]'"
            )
        if not (self.settings.host or self.settings.create or self._file.is_file()):
            raise SettingError(
                "database",
                f"there is no SQLite file {self._file}. Correct the path, set 'create: true', "
                "or add 'host' for PostgreSQL.",
            ) from NotHere()

    @contextmanager
    def _connect(self, cancellation: Cancellation) -> Iterator[Execute]:
        settings = self.settings
        with ExitStack() as stack:
            if not settings.host:
                yield stack.enter_context(
                    sql_databases.sqlite(self._file, cancellation, create=settings.create)
                )
                return
            trusted = ssl.get_default_verify_paths().cafile or "system"
            if settings.ca_file and settings.tls == "verify":  # libpq takes only a file, and only PEM
                copy = stack.enter_context(NamedTemporaryFile("w", buffering=1))
                copy.write(read_authorities(settings.ca_file))
                trusted = copy.name
            yield stack.enter_context(sql_databases.postgresql(self._options(trusted), cancellation))

    def _options(self, trusted: str) -> dict[str, Any]:
        settings = self.settings
        return {
            "host": settings.host,
            "port": settings.port,
            "dbname": settings.database,
            "user": settings.user,
            "password": settings.password.reveal() if settings.password else None,
            "sslmode": _SSL_MODES[settings.tls],
            "sslrootcert": trusted if settings.tls == "verify" else None,
        }
