"""The results as JUnit XML, which CI systems show."""

from collections.abc import Sequence
from itertools import groupby
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ferrybus.foundation.text import printable
from ferrybus.service.sample_tests.judging import Verdict


def junit_xml(verdicts: Sequence[Verdict]) -> bytes:
    """A suite for each transfer. Texts are made printable, as XML cannot hold most control characters."""
    root = Element("testsuites", {"name": "ferrybus"} | _totals(verdicts))
    for transfer, group in groupby(verdicts, lambda each: each.transfer):
        own = list(group)
        suite = SubElement(root, "testsuite", {"name": printable(transfer)} | _totals(own))
        for each in own:
            facts = {"classname": transfer, "name": each.test, "file": each.file, "line": str(each.line)}
            case = SubElement(
                suite,
                "testcase",
                {key: printable(text) for key, text in facts.items()},
                time=f"{each.seconds:.3f}",
            )
            if lines := _lines(each.problems):
                kind = "failure" if each.state == "failed" else "error"
                SubElement(case, kind, message=lines[0]).text = "\n".join(lines)
            if lines := _lines(each.remarks):
                SubElement(case, "system-out").text = "\n".join(lines)
    indent(root)
    document: bytes = tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"


def _lines(texts: Sequence[str]) -> list[str]:
    return [printable(line) for text in texts for line in text.split("\n")]


def _totals(verdicts: Sequence[Verdict]) -> dict[str, str]:
    states = [each.state for each in verdicts]
    return {
        "tests": str(len(states)),
        "failures": str(states.count("failed")),
        "errors": str(states.count("error")),
        "time": f"{sum(each.seconds for each in verdicts):.3f}",
    }
