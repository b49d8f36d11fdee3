import json
import shutil
from datetime import timedelta

import pytest

from ferrybus.foundation import clock
from tests.support import project as support

EXAMPLE = support.REPOSITORY / "examples/mixed-inbox"
project = support.project  # the fixture


@pytest.fixture(autouse=True)
def example(project, monkeypatch):
    monkeypatch.setenv("QUIET_FOR", "10ms")
    shutil.copytree(EXAMPLE, project.folder, dirs_exist_ok=True)


def test_each_file_goes_where_its_content_belongs(project):
    for command in (["check"], ["run", "inbound"], ["verify"], ["status"]):
        outcome = project.ferrybus(*command)
        assert outcome.code == 0, outcome.err
    orders = project.files("erp")
    assert sorted(orders) == ["04712_0017.json", "04713_0018.json"]
    assert json.loads(orders["04713_0018.json"])["Order"]["Line"] == [{"Article": "B-200", "Quantity": "1"}]
    assert project.files("warehouse") == {"1001.dat": (EXAMPLE / "inbox/1001.dat").read_bytes()}
    assert json.loads(project.files("shop")["stock.json"])[1] == {"article": "B-200", "stock": "007"}
    assert (project.names("unknown"), project.names("inbox")) == (["note.txt"], [])
    assert "by the route warehouse" in project.ferrybus("trace", "1001.dat").out


def test_broken_xml_is_rejected_and_takes_no_number(project):
    project.write("inbox/1000.dat", "<Order><Id>16</Order>")
    assert project.ferrybus("run", "inbound").code == 1
    assert project.names("rejected") == ["1000.dat", "1000.dat.reason.txt"]
    assert project.names("erp") == ["04712_0017.json", "04713_0018.json"]


def test_an_order_without_an_id_takes_no_number_and_goes_once_the_step_has_a_default(project):
    project.write("inbox/1000.dat", '<Order urgent="yes"><Line/></Order>')
    assert project.ferrybus("run", "inbound").code == 1
    assert project.names("warehouse") == ["1000.dat", "1001.dat"]
    project.write(
        "ferrybus.yaml", (EXAMPLE / "ferrybus.yaml").read_text().replace("/Order/Id", "/Order/Id, default: x")
    )
    assert project.ferrybus("run", "inbound").code == 0
    assert project.names("erp") == ["04712_0017.json", "04713_0018.json", "04714_x.json"]


@pytest.mark.parametrize(("routes", "missed"), [(", routes: stock", ["stock"]), ("", ["warehouse", "stock"])])
def test_a_deadline_is_missed_by_each_expected_route_that_got_nothing(project, monkeypatch, routes, missed):
    project.write("ferrybus.yaml", (EXAMPLE / "ferrybus.yaml").read_text().replace(", routes: stock", routes))
    start = clock.now().astimezone().replace(hour=12) + timedelta(days=1)
    monkeypatch.setattr(clock, "now", lambda: start)
    project.ferrybus("monitor")
    for name in ("1001.dat", "1002.dat", "note.txt"):
        (project / "inbox" / name).unlink()
    assert project.ferrybus("run", "inbound").code == 0
    monkeypatch.setattr(clock, "now", lambda: start + timedelta(hours=7))
    project.ferrybus("monitor")
    events = project.ferrybus("events", "--json", "--all").json
    assert [each["headers"]["member"] for each in events if each["type"] == "file.missing"] == missed
