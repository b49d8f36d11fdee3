"""Many transfers on one folder are checked without trying each pair."""

import json
import random
from itertools import combinations

import pytest

from ferrybus.config.checks import places
from ferrybus.config.checks.neighbours import neighbours
from ferrybus.config.checks.overlap import common_file, common_marker
from ferrybus.config.loading import read_config

GLOBS = [
    "*",
    "*.csv",
    "*.CSV",
    "a*",
    "a*.csv",
    "a*.xml",
    "ab*.csv",
    "?b*",
    "[ab]_*.xml",
    "*_a.csv",
    "*_a.xml",
]
GLOBS += ["b.csv", "*.done", "*.sha256", "*.lst", "a.b*", "READY", "%Year%*", "[!a]*.x?l"]
MASKS = [
    r"a\d+.csv",
    "a*.(csv|xml)",
    "a.csv|b.xml",
    "?.csv",
    r"<regex>^ab?\d\.csv$",
    "<regex>xml",
    "ab{0,1}.csv",
]
MARKERS = ["READY", "*.done", "*_ok", "%SourceFileName%.ok%SourceFileExtension%", "ok_%SourceFileName%"]


def write(project, sources):
    common = {"type": "file", "path": "in", "after": "delete"}
    transfers = {
        f"t{number}": {"source": common | source, "destination": {"type": "file", "path": "out"}}
        for number, source in enumerate(sources)
    }
    return project.write("ferrybus.yaml", json.dumps({"transfers": transfers}))


@pytest.mark.slow
def test_no_pair_that_competes_is_ruled_out(project):
    choose = random.Random(1).choice
    selections = (
        [{"match": each} for each in GLOBS] + [{"mask": each} for each in MASKS] + [{"files": "a1.csv"}]
    )
    extras = [{}, {"set": {"manifest": "*.lst"}}, *({"marker": each} for each in MARKERS)]
    folders = [{}, {}, {}, {"path": "in/below"}]
    sources = [each | choose(extras) | choose(folders) for each in selections * 3] + [{"subfolders": True}]
    config = read_config(write(project, sources), problems := [])
    assert not problems
    transfers = {name: config.parts(name)[0] for name in config.transfers}
    values = {name: places.example_macros(each) for name, each in transfers.items()}
    competing = {
        (one, other)
        for one, other in combinations(transfers, 2)
        for compare in (common_file, common_marker)
        if compare(transfers[one].source, values[one], transfers[other].source, values[other])
    }
    assert len(competing) > 100
    assert competing <= {(one.name, other.name) for one, other in neighbours(transfers, values)}


@pytest.mark.parametrize(
    "source",
    [
        lambda number: {"match": f"p{number}_*.csv"},
        lambda number: {"match": f"*_p{number}.csv", "marker": "*.done"},
        lambda number: {"match": f"ORD_????_p{number}_*"},
        lambda number: {"mask": rf"p{number}_\d+.(csv|xml)"},
        lambda number: {"files": f"p{number}.csv"},
        lambda number: {"after": "keep"},
    ],
)
def test_transfers_with_names_of_their_own_are_never_compared(project, monkeypatch, source):
    monkeypatch.setattr(places, "common_file", pytest.fail)
    write(project, map(source, range(30)))
    assert len(project.load().transfers) == 30


def test_a_transfer_is_reported_once_however_many_it_competes_with(project):
    write(project, [{}] * 30)
    assert len(project.mistakes()) == 29
