import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from tests.support import project as support
from tests.support.project import REPOSITORY
from tests.support.smtp import MailServer
from tests.support.sshd import Sshd

EXAMPLES = REPOSITORY / "examples"
project = support.project  # the fixture


@pytest.fixture
def server(tmp_path, monkeypatch):
    with Sshd(tmp_path / "sshd") as sshd:
        for key, value in sshd.settings.items():
            monkeypatch.setenv(f"SFTP_{key.upper()}", str(value))
        yield sshd


@pytest.fixture
def run(project, monkeypatch):
    monkeypatch.setenv("QUIET_FOR", "10ms")

    def run_example(example, transfer):
        shutil.copytree(EXAMPLES / example, project.folder, dirs_exist_ok=True)
        schema = Draft202012Validator(project.ferrybus("schema", "--json").json[0])
        for path in project.folder.rglob("*.yaml"):
            schema.validate(YAML(typ="safe").load(path))
        for command in (["check"], ["run", transfer], ["verify"]):
            outcome = project.ferrybus(*command)
            assert outcome.code == 0, outcome.err

    return run_example


def test_archive_with_markers(project, run):
    run("archive-with-markers", "payroll")
    assert project.names("ledger") == ["payroll_1.csv", "payroll_1.ready"]
    assert project.names("export") == ["south.csv"]
    assert sorted(path.name for path in project.folder.glob("archive/*/*")) == ["north.csv", "north.ok"]
    project.write("export/south.ok", "")
    assert project.ferrybus("run", "payroll").code == 0
    assert project.files("ledger")["payroll_2.csv"] == b"employee;hours\n2077;160\n"


def test_bank_payments(project, server, run):
    run("bank-payments", "payments")
    (delivered,) = (server.home / "payments/in").iterdir()
    assert delivered.match("batch-17_????-??-??.txt")
    assert (
        delivered.read_bytes() == b"001;FI0000000001;1250.50;S\xe4hk\xf6\r\n001;FI0000000002;80.00;Vesi\r\n"
    )
    (backup,) = project.folder.glob("backup/*/batch-17.xml")
    assert backup.read_bytes() == (EXAMPLES / "bank-payments/outbox/batch-17.xml").read_bytes()
    assert project.names("outbox") == []


def test_supplier_orders(project, server, run):
    orders = server.home / "orders"
    orders.mkdir()
    for name in ("order0001.xml", "order2.xml"):
        (orders / name).write_text(name)
    run("supplier-orders", "shop-orders")
    assert project.files("erp/import") == {"shop_order0001.xml": b"order0001.xml"}
    assert sorted(project.files(orders)) == ["fetched/order0001.xml", "order2.xml"]


def test_own_plugins(project, run):
    run("own-plugins", "invoices")
    with closing(sqlite3.connect(project / "invoices.sqlite")) as database:
        assert dict(database.execute("SELECT * FROM files")) == {
            "new/part1_january.csv": b"invoice;amount\n1;10.00\n2;25.50\n",
            "new/part2_january.csv": b"invoice;amount\n3;7.25\n",
        }


def test_nightly_routine(project, run, tmp_path, monkeypatch, request):
    request.addfinalizer((mail := MailServer(tmp_path).start()).stop)
    monkeypatch.setenv("SMTP_PORT", str(mail.port))
    run("nightly-routine", "nightly")
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=project / "ledger", check=True)
    with closing(sqlite3.connect(project / "books.sqlite")) as database:
        assert database.execute("SELECT customer, invoices FROM nights").fetchall() == [("001", 2)]
    project.write("outbox/invoices.csv", "a name that the ledger has")
    assert project.ferrybus("run", "nightly").code == 1
    assert [each.subject for each in mail.mails] == ["The ledger holds 2 invoices", "nightly: send failed"]


def test_the_example_endpoint_passes_the_conformance_suite(project):
    shutil.copytree(EXAMPLES / "own-plugins", project.folder, dirs_exist_ok=True)
    command = [sys.executable, "-m", "pytest", "-q", "--basetemp", project / "scratch"]
    outcome = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": "plugins"}, capture_output=True, text=True
    )
    assert outcome.returncode == 0, outcome.stdout


def test_every_example_is_listed_and_has_a_test():
    for folder in filter(os.path.isdir, EXAMPLES.iterdir()):
        assert f"({folder.name})" in (EXAMPLES / "README.md").read_text()
        tests = (EXAMPLES.parent / "tests").rglob("test_*.py")
        assert any(re.search(f'examples.*{folder.name}|"{folder.name}"', each.read_text()) for each in tests)
