"""Which files the `approve` step stops."""

import pytest

from ferrybus.processing_steps import File
from ferrybus.processing_steps.conditions import Condition

HEADER = "<Doc xmlns='urn:x'><GrpHdr>{}</GrpHdr><Tx><Amt Ccy='EUR'>7</Amt><IBAN>DE1</IBAN></Tx></Doc>"
SEVERAL = "<a><b>2</b><b>9</b><b>1</b><b>4</b></a>"


def judged(content, values=None, **when):
    file = File.of("p.xml", content if isinstance(content, bytes) else content.encode())
    verdict = Condition(**when).judge(file.with_values(values or {}), lambda: None)
    return "unknown" if verdict.doubt else verdict.holds


@pytest.mark.parametrize(
    "xpath",
    [
        "//GrpHdr/CtrlSum > 100",
        "//GrpHdr/CtrlSum>=100.5",
        "100 < //CtrlSum",
        "//GrpHdr[CtrlSum > 100]",
        "//CtrlSum[. > 100]",
        "//CtrlSum/text() > 100",
        "(//CtrlSum)[1] > 100",
        "number(//CtrlSum) > 100",
        "sum(//CtrlSum) > 100",
        "//CtrlSum * 2 > 200",
        "//CtrlSum div (1 + 1) > 50",
        "-//CtrlSum < -100",
        "//CtrlSum > 100 and //Amt/@Ccy != 'a > b'",
        "count(//IBAN) > 5 or (//CtrlSum > 100)",
    ],
)
@pytest.mark.parametrize(
    ("total", "expected"),
    [
        ("101", True),
        (" 500.00\n", True),
        ("100", False),
        (None, "unknown"),
        ("", "unknown"),
        ("1,500", "unknown"),
    ],
)
def test_an_amount_that_cannot_be_compared_is_not_below_the_limit(xpath, total, expected):
    assert (
        judged(HEADER.format("" if total is None else f"<CtrlSum>{total}</CtrlSum>"), xpath=xpath) == expected
    )


@pytest.mark.parametrize(
    ("content", "when", "expected"),
    [
        (HEADER, {"xpath": "//Urgent"}, False),
        (HEADER, {"xpath": "//Amt/@Ccy = 'USD'"}, False),
        (HEADER, {"xpath": "//Amt[. > 5 and @Ccy = 'USD']"}, False),
        (HEADER, {"xpath": "//Tx/* > 100"}, "unknown"),
        ("<a><b n='5'/></a>", {"xpath": "//b/@n > 100"}, False),
        ("<a><b n='5 EUR'/></a>", {"xpath": "//b/@n > 100"}, "unknown"),
        ("<a><b>5</b></a>", {"xpath": "(//b | //c) > 100"}, False),
        (SEVERAL, {"xpath": "sum(//b) > 15 and //c > 1"}, "unknown"),
        (SEVERAL, {"xpath": "sum (//b) > 16 and //c > 1"}, False),
        (SEVERAL, {"xpath": "//b > 8 and //c > 1"}, "unknown"),
        (SEVERAL, {"xpath": "//b < 2 and //c > 1"}, "unknown"),
        (SEVERAL, {"xpath": "//b/text() > 9"}, False),
        ("<a><b>+500</b></a>", {"xpath": "//b > 100"}, "unknown"),
        ("a,b", {"xpath": "//Urgent"}, "unknown"),
        ("a,b", {"xpath": "//Urgent", "match": "*.csv"}, False),
        ("a,b", {"regex": "URGENT"}, False),
        ("URGENT".encode("utf-16-le"), {"regex": "URGENT"}, "unknown"),
        ("a,b", {"value": {"kind": "salary"}}, "unknown"),
        ("a,b", {"value": {"kind": "salary"}, "larger_than": 10}, False),
        ("a,b", {"value": {"kind": "salary"}, "values": {"kind": "rent"}}, False),
        ("a,b", {"value": {"kind": "salary"}, "values": {"kind": "salary"}}, True),
    ],
)
def test_other_conditions(content, when, expected):
    assert judged(content, **when) == expected
