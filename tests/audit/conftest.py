import json
import sqlite3
from contextlib import closing

import pytest

from tests.service.housekeeping.conftest import site  # noqa: F401
from tests.support.postgres_log import empty_log, sql
from tests.support.smtp import MailServer

PAYMENTS = """
connections:
  erp: {type: file, path: erp}
  bank: {type: file, path: bank}
  archive: {type: file, path: archive}
transfers:
  t:
    source: {type: file, path: in, after: delete, quiet_for: 0}
    destination: {connection: bank}
    duplicates: 7d
  routed:
    source: {connection: erp, after: delete, quiet_for: 0}
    steps: [{type: extract, values: {order: {regex: 'order (\\S+)'}}}]
    routes:
      pay: {destination: {connection: bank}}
      keep: {steps: [{type: gzip}], destination: {connection: archive}}
"""


@pytest.fixture
def bus(site):  # noqa: F811
    """`tamper` runs SQL on the log, as someone with access to it could."""

    def configure(top=""):
        site.write("ferrybus.yaml", site.log_setting + top + PAYMENTS)

    def tamper(statement):
        if site.log_setting:
            sql(f"SET search_path = ferrybus; {statement}")
        else:
            with closing(sqlite3.connect(site / ".ferrybus/log.sqlite")) as log:
                log.executescript(statement)

    site.log_setting, site.configure, site.tamper = "", configure, tamper
    site.records = lambda: [json.loads(each["text"]) for each in site.ok("audit", "list", "--json").json]
    (site / "in").mkdir()
    configure()
    return site


@pytest.fixture(params=["sqlite", "postgresql"])
def either(bus, request):
    if request.param == "postgresql":
        bus.log_setting = f"log: {empty_log()}\n"
        bus.configure()
    return bus


@pytest.fixture
def mail(tmp_path):
    server = MailServer(tmp_path).start()
    server.setting = f"smtp: {json.dumps(server.settings)}\n"
    yield server
    server.stop()
