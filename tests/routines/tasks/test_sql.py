import json
import sqlite3
import ssl
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.routines.tasks.test_support import events, routine, run, shop
from tests.support import project as support
from tests.support.postgres import Postgres
from tests.support.servers import wait_until

project = support.project  # the fixture
TABLE = "CREATE TABLE sales (shop text, amount integer)"
COUNTING = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n{})"


class Database(NamedTuple):
    settings: dict
    query: object

    def task(self, sql, **more):
        return {"type": "sql", "sql": sql} | self.settings | more


@pytest.fixture(scope="module")
def server():
    with Postgres() as started:
        yield started


@pytest.fixture
def postgresql(server):
    name = server.new_database()
    server.query(name, TABLE)
    settings = {key: getattr(server, key) for key in ("host", "port", "user", "password", "ca_file")}
    return Database(settings | {"database": name}, lambda sql: server.query(name, sql))


@pytest.fixture
def sqlite(project):
    with closing(sqlite3.connect(project / "a #?.sqlite", isolation_level=None)) as connection:
        connection.execute(TABLE)
        yield Database({"database": "a #?.sqlite"}, lambda sql: connection.execute(sql).fetchall())


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.mark.slow_except("postgresql")
def test_parameters_take_data_macros_and_results_as_text(project, database):
    name = "O'Neil A/S'); DROP TABLE sales; -- 5% %Date% :amount"
    parameters = {"name": "{CP:/name}", "amount": {"result": "a.data.rows.0.n"}, "by": "%TransferName%"}
    sql = [
        "INSERT INTO sales VALUES (:name, :amount); -- it's :not; here",
        "INSERT INTO sales VALUES (:by, 1), ('50%; :x', :amount) /* ; ' */",
    ]
    second = database.task(sql, parameters=parameters, connection="shop", after={"a": "succeeded"})
    found = run(project, shop(name=name), a=database.task("SELECT 7 AS n"), b=second)
    assert found["b"]["data"] == {"rows": [], "row_count": 0, "changed": 3}
    assert database.query("SELECT * FROM sales") == [(name, 7), ("r", 1), ("50%; :x", 7)]


@pytest.mark.slow_except("sqlite")
def test_a_failing_statement_undoes_those_before_it(project, database):
    sql = "CREATE TABLE more (a text);\nINSERT INTO sales VALUES ('a', 1);\nINSERT INTO nowhere VALUES (1)"
    found = run(project, t=database.task(sql))["t"]
    assert "line 3: " in found["detail"]
    assert "nowhere" in found["detail"]
    assert database.query("SELECT * FROM sales") == []
    database.query("CREATE TABLE more (a text)")


@pytest.mark.slow_except("sqlite")
def test_end_states_follow_the_rows(project, database):
    states = {
        "SELECT * FROM sales WHERE amount = 0": "empty",
        "CREATE TABLE b (a text); DELETE FROM b": "empty",
        "CREATE TABLE c (a text)": "succeeded",
        "WITH x AS (SELECT 'a', 1) INSERT INTO sales SELECT * FROM x; DELETE FROM sales WHERE 1 = 0": "succeeded",
        "INSERT INTO sales VALUES ('b', 2) RETURNING shop": "succeeded",
    }
    found = run(project, **{f"t{number}": database.task(sql) for number, sql in enumerate(states)})
    assert [found[f"t{number}"]["state"] for number in range(len(states))] == list(states.values())
    assert found["t4"]["data"] == {"rows": [{"shop": "b"}], "row_count": 1, "changed": 1}


@pytest.mark.slow_except("sqlite")
def test_only_the_first_rows_are_kept(project, database):
    many = COUNTING.format(" WHERE i < 5000")
    wide = database.task(f"{many} SELECT '{'x' * 1000}' AS x FROM n")
    found = run(project, a=database.task(f"{many} SELECT i FROM n", max_rows=2), b=wide)
    assert found["a"]["data"] == {"rows": [{"i": 1}, {"i": 2}], "row_count": 5000, "changed": 0}
    assert 40 < len(found["b"]["data"]["rows"]) < 100


@pytest.mark.slow_except("sqlite")
def test_a_time_limit_interrupts_the_statement(project, database):
    sql = ["INSERT INTO sales VALUES ('a', 1)", f"{COUNTING.format('')} SELECT count(*) FROM n"]
    assert "time_limit" in run(project, t=database.task(sql, time_limit="200ms"))["t"]["detail"]
    database.query("DROP TABLE sales")  # which its lock would prevent


def test_a_file_from_windows_with_a_trigger_and_its_own_transaction(project, sqlite):
    text = """PRAGMA foreign_keys = ON;
    BEGIN TRANSACTION;
    CREATE TRIGGER doubling AFTER INSERT ON sales BEGIN
      UPDATE sales SET amount = CASE WHEN amount > 0 THEN amount * 2 END;
    END;
    INSERT INTO sales VALUES ('Sähkö
x', 2); PRAGMA foreign_keys;
    COMMIT; -- done"""
    project.write("book.sql", text.replace("\n", "\r\n").encode("utf-8-sig"))
    found = run(project, t={"type": "sql", "sql_file": "book.sql"} | sqlite.settings)["t"]
    assert found["data"]["rows"] == [{"foreign_keys": 1}]
    assert sqlite.query("SELECT * FROM sales") == [("Sähkö\nx", 4)]


def test_the_syntax_and_types_of_postgresql(project, postgresql):
    sql = r"""DO $x$ BEGIN INSERT INTO sales VALUES (':a;', 1); END $x$; /* /* ; */ ' */
    CREATE FUNCTION one() RETURNS int BEGIN ATOMIC SELECT 1; END;
    SELECT shop INTO copy FROM sales;
    SELECT one(), :n::numeric AS n, DATE '2027-01-02' AS d, E'it\'s;' AS e, (ARRAY[1, 2])[1:amount] AS a FROM sales"""
    vacuum = postgresql.task("VACUUM", transaction=False)
    found = run(project, t=postgresql.task(sql, parameters={"n": "0.10"}), v=vacuum)
    assert found["t"]["data"]["rows"] == [{"one": 1, "n": "0.10", "d": "2027-01-02", "e": "it's;", "a": [1]}]
    assert found["v"]["state"] == "succeeded"


def test_the_authority_may_be_a_der_file(project, postgresql, server):
    (project / "ca.cer").write_bytes(ssl.PEM_cert_to_DER_cert(Path(server.ca_file).read_text()))
    assert run(project, a=postgresql.task("SELECT 1", ca_file="ca.cer"))["a"]["state"] == "succeeded"


def test_errors_hold_no_password_and_an_unknown_certificate_is_refused(project, postgresql, server):
    untrusting = postgresql.task("SELECT 1")
    del untrusting["ca_file"]
    quoting = postgresql.task(f"SELECT '{server.password}'::int")
    found = run(project, a=postgresql.task("SELECT 1", password="wrong@pass/word"), b=quoting, c=untrusting)
    assert "password authentication failed" in found["a"]["detail"]
    assert "********" in found["b"]["detail"]
    assert "certificate" in found["c"]["detail"]
    logged = json.dumps(events(project, "task.failed"))
    assert "wrong@" not in logged
    assert server.password not in logged


@pytest.mark.slow
def test_the_statement_of_a_killed_ferrybus_ends(project, postgresql):
    project.write("ferrybus.yaml", routine(t=postgresql.task("SELECT pg_sleep(600)")))
    process, sleeping = (
        project.start("run", "r"),
        "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'",
    )
    wait_until(lambda: postgresql.query(sleeping), "the statement")
    process.kill()
    wait_until(lambda: not postgresql.query(sleeping), "its end")


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"sql": "SELECT '{CP:/v}'"}, "Put it in 'parameters'"),
        ({"sql": ["SELECT 1", "SELECT '${PATH}'"]}, "Put it in 'parameters'"),
        ({"sql": "SELECT '%Date%'"}, "in 'parameters'"),
        ({"sql": "SELECT :dya", "parameters": {"day": "1"}}, "Did you mean 'day'?"),
        ({"sql": "SELECT ':day'", "parameters": {"day": "1"}}, "without quotes"),
        ({"sql": "SELECT 1; COMMIT; SELECT 2"}, "Remove COMMIT"),
        ({"sql": "BEGIN; SELECT 2", "transaction": False}, "lacks its COMMIT"),
        ({"sql": "SELECT 1;\nSELECT 'a"}, "line 2: ' is not closed"),
        ({"sql": "-- nothing"}, "no statement"),
        ({"database": "mistyped.sqlite"}, "there is no SQLite file"),
        ({"database": "postgresql://a:hidden@127.0.0.1/b"}, "write the parts"),
    ],
)
def test_check_refuses_with_the_fix(project, sqlite, settings, fix):
    task = sqlite.task("SELECT 1", connection="shop") | settings
    assert fix in (mistake := project.mistake(routine(shop(v="a"), t=task)))
    assert "hidden" not in mistake
    assert not (project / "mistyped.sqlite").exists()
