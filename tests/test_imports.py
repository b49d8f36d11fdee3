"""What others may import from ferrybus, and what its own modules may import from each other."""

import re
from graphlib import TopologicalSorter
from importlib import import_module

import grimp

import ferrybus
from tests.support.project import REPOSITORY


def public_names():
    page = (REPOSITORY / "docs/reference/python.md").read_text(encoding="utf-8")
    return {
        (section.split("`")[1], name)
        for section in page.split("\n## ")[1:]
        for cell in re.findall(r"^\|(.*?)\|", section, re.MULTILINE)
        for name in re.findall(r"`(\w+)`", cell)
    }


def test_every_public_name_can_be_imported():
    assert [each for each in public_names() if not hasattr(import_module(each[0]), each[1])] == []
    assert {name for module, name in public_names() if module == "ferrybus"} == set(ferrybus.__all__)


def test_the_manual_and_the_examples_import_only_public_names():
    patterns = ("README.md", "docs/**/*.md", "examples/**/*.md", "examples/**/*.py")
    text = "\n".join(path.read_text(encoding="utf-8") for each in patterns for path in REPOSITORY.glob(each))
    imports = re.findall(r"from (ferrybus[\w.]*) import (\w+(?:, \w+)*)", text)
    shown = {(module, name) for module, names in imports for name in names.split(", ")}
    assert ("ferrybus", "LogClient") in shown
    assert shown - public_names() == set()


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside a function or under TYPE_CHECKING count too. A CycleError names the circle."""
    graph = grimp.build_graph("ferrybus", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("ferrybus.cli.grammar") < order.index("ferrybus.cli.main")
