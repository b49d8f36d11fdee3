import json
import shutil
import subprocess

import pytest
from lxml import etree

from tests.support import project as support

project = support.project  # the fixture


@pytest.fixture
def example(project, monkeypatch):
    monkeypatch.setenv("QUIET_FOR", "10ms")
    return lambda name: shutil.copytree(
        support.REPOSITORY / "examples" / name, project.folder, dirs_exist_ok=True
    )


def run(project, transfer):
    return subprocess.run(
        [support.COMMAND, "run", transfer], cwd=project.folder, capture_output=True, text=True
    )


def test_an_excel_price_list_becomes_json(project, example):
    example("excel-price-list")
    assert (outcome := run(project, "prices")).returncode == 0, outcome.stderr
    names = ["Article", "Name", "Net price", "With VAT", "Valid from"]
    assert json.loads(project.files("shop")["prices.json"]) == [
        dict(zip(names, [*values, "2026-02-01"], strict=True))
        for values in (
            ["00417", "Hinge, brass", "10.50", "12.60"],
            ["00920", "Washer Ø8", "0.80", "0.96"],
            ["12001", "Oak shelf", "1250.00", "1500.00"],
        )
    ]


def test_an_edifact_order_becomes_xml_and_a_miscounted_one_is_rejected_whole(project, example):
    example("edifact-order")
    miscounted = (project / "in/order-4711.edi").read_bytes().replace(b"QTY+21:12'\n", b"")
    project.write("in/short.edi", miscounted)
    assert "segment 12 (UNT) counts '12', but the message has 11" in run(project, "orders").stderr
    assert project.names("erp") == ["order-4711.xml"]
    order = etree.parse(project / "erp/order-4711.xml").find("interchange/message[@type='ORDERS']")
    assert order.xpath("BGM/BGM02/text() | NAD/NAD04/text()") == ["004711", "Nuts + Bolts Ltd"]
    assert order.xpath("PRI/PRI01.2/text()") == ["10.50", "0.80"]
    assert (project / "rejected/short.edi").read_bytes() == miscounted
