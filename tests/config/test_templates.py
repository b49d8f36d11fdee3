"""`templates` and `like`."""

import json

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

BASE = """\
templates:
  plain:
    retain: 90d
    source: {type: file, path: "in/%TransferName%", after: delete, quiet_for: 0, match: ["*.xml", "*.csv"]}
    destination: {type: file, path: "out/%TransferName%"}
  zipped:
    like: plain
    steps: [{type: gzip}]
transfers:
"""


def test_mappings_are_merged_and_lists_and_values_replaced(project):
    config = project.load(
        BASE + "  a: {like: zipped, retain: 1d, source: {match: ['*.txt']}}\n  b: {like: plain}"
    )
    a, b = (config.transfers[name] for name in "ab")
    assert (a.settings.retain, b.settings.retain) == (86400, 90 * 86400)
    assert (a.section["source"]["match"], a.section["source"]["after"]) == (["*.txt"], "delete")
    assert b.section["source"]["match"] == ["*.xml", "*.csv"]
    assert ([each.type for each in a.steps], b.steps) == (["gzip"], [])


def test_a_template_in_another_file_delivers_and_its_paths_start_at_the_main_file(project):
    project.write("ferrybus.yaml", "include: [feeds/*.yaml, shared/*.yaml]")
    project.write("feeds/a.yaml", "transfers: {a: {like: zipped}}")
    project.write("shared/templates.yaml", BASE)
    project.write("in/a/1.xml")
    assert project.ferrybus("run", "a").code == 0
    assert project.names("out/a") == ["1.xml.gz"]


def test_an_inherited_line_that_is_wrong_for_one_transfer_names_it(project):
    text = (
        BASE.replace("after: delete, ", "") + "  a: {like: plain, source: {after: keep}}\n  b: {like: plain}"
    )
    assert project.mistake(text).endswith("The line is inherited: look at 'b'.")


def test_null_removes_an_inherited_value(project):
    own = project.load(
        BASE + "  a: {like: zipped, retain: null, steps: null, source: {match: null}}"
    ).transfers["a"]
    assert (own.settings.retain, own.steps, "match" in own.section["source"]) == (False, [], False)


@pytest.mark.parametrize("value", ["", "~", "#*.xml"])
def test_a_value_that_is_left_out_removes_nothing(project, value):
    text = BASE + f"  a:\n    like: plain\n    source:\n      match: {value}\n"
    assert project.mistake(text).startswith("ferrybus.yaml:13: 'match' has no value")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("retain: 90d", "parallel: x", "ferrybus.yaml:3: parallel:"),
        ("retain", "retian", "ferrybus.yaml:3: 'retian' is not a setting here. Did you mean 'retain'?"),
        ("after: delete, ", "", "ferrybus.yaml:4: 'after' is missing"),
        ("gzip", "gzpi", "ferrybus.yaml:8: "),
        (
            "like: plain",
            "like: plian",
            "ferrybus.yaml:7: there is no template 'plian'. Did you mean 'plain'?",
        ),
        ("like: plain", "like: [plain]", "ferrybus.yaml:7: like: write the name of one template"),
        ("like: plain", "like:", "ferrybus.yaml:7: 'like' has no value"),
        ("like: plain", "like: t1", "ferrybus.yaml:7: there is no template 't1'. Move what"),
        (
            "retain: 90d",
            "like: zipped",
            "ferrybus.yaml:3: like: these templates go in a circle: plain → zipped → plain",
        ),
        ("steps: [{type: gzip}]", "retian: null", "ferrybus.yaml:8: 'retian' has no value"),
    ],
)
def test_a_mistake_in_a_template_is_reported_once_at_its_line(project, old, new, expected):
    users = "".join(f"  t{number}: {{like: zipped}}\n" for number in range(5))
    assert project.mistake(BASE.replace(old, new) + users).startswith(expected)


def test_a_mistake_in_a_transfer_is_at_its_own_line(project):
    text = BASE + "  a: {like: plain}\n  b:\n    like: plain\n    source:\n      quiet_for: long\n"
    assert project.mistake(text).startswith("ferrybus.yaml:14: quiet_for:")


@pytest.mark.slow
def test_a_long_chain_of_templates_is_refused(project):
    chain = "".join(f"  t{number}: {{like: t{number + 1}}}\n" for number in range(2000))
    assert "over 16 deep" in project.mistakes(f"templates:\n{chain}  t2000: {{}}\n")[0]


def test_empty_steps_could_mean_either_and_are_refused(project):
    assert "Write 'steps: []'" in project.mistake(BASE + "  a:\n    like: zipped\n    steps:\n")
    assert project.load(BASE + "  a: {like: zipped, steps: []}").transfers["a"].steps == []


def test_the_schema_takes_partial_items_only_where_something_completes_them(project):
    validator = Draft202012Validator(json.loads(project.ferrybus("schema").out))

    def fits(text):
        return validator.is_valid(YAML(typ="safe").load(text))

    assert fits(BASE + "  a: {like: zipped, retain: null, source: {type: sftp, match: null}}")
    assert fits(
        "connections: {a: {}}\nenvironments: {live: , t: {log: null, connections: {a: {host: x}}, shares: a}}"
    )
    assert not fits("transfers: {a: {retain: 1d}}")
    assert not fits(BASE + "  a: {like: zipped, retian: 1d}")
    assert not fits("templates: {a: {steps: [{level: 1}]}}")
    assert not fits("environments: {t: {conections: {}}}")
