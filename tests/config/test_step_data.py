"""`{CP:xpath}` in the settings of steps."""

import json

import pytest

from tests.processing_steps.sheets import TEXT, sheet, value

ODD = "%Date% ' or 1=1 {$p} 5%"
STEP = {"type": "xslt", "stylesheet": "main.xsl", "parameters": {"p": "%TransferName%:{CP:/id}"}}


def show(project, name="main.xsl", mark="", version="1.0"):
    project.write(name, sheet(mark + value("$p"), f'{TEXT}<xsl:param name="p"/>', f'version="{version}"'))


def configured(source, destination, *steps):
    connections = {name: {"type": "file", "path": name, "data": {"id": name}} for name in ("a", "b", "c")}
    connections |= {"bare": {"type": "file", "path": "bare"}, "odd": {"data": {"id": ODD}}}
    transfer = {
        "source": {"connection": source, "path": "in", "after": "delete", "quiet_for": "0"},
        "steps": steps,
        "destination": {"connection": destination, "path": "out"},
    }
    return json.dumps(
        {"connections": connections, "groups": {"all": ["a", "b"]}, "transfers": {"t": transfer}}
    )


def run(project, text, *sources):
    project.write("ferrybus.yaml", text)
    for each in sources:
        project.write(f"{each}/in/{each}.xml", "<a/>")
    outcome = project.ferrybus("run", "t")
    assert outcome.code == 0, outcome.err
    return {path.name: path.read_text() for path in project.folder.glob("*/out/*.xml")}


@pytest.mark.parametrize(
    ("source", "destination", "named", "expected"),
    [
        ("a", "bare", None, "a"),
        ("bare", "c", None, "c"),
        ("a", "c", "c", "c"),
        ("c", "all", "c", "c"),
        ("a", "c", "odd", ODD),
    ],
)
def test_a_step_reads_the_one_side_with_data_or_the_connection_it_names(
    project, source, destination, named, expected
):
    show(project)
    text = configured(source, destination, STEP | ({"connection": named} if named else {}))
    assert run(project, text, source) == {f"{source}.xml": f"t:{expected}"}


def test_each_member_of_a_source_group_gets_steps_of_its_own(project):
    show(project, "a.xsl", "first ")
    show(project, "b.xsl", "second ", version="3.0")
    steps = [
        {"type": "backup", "path": "kept/{CP:/id}"},
        {"type": "passthrough"},
        STEP | {"stylesheet": "{CP:/id}.xsl"},
    ]
    assert run(project, configured("all", "c", *steps), "a", "b") == {
        "a.xml": "first t:a",
        "b.xml": "second t:b",
    }
    assert set(project.files("kept")) == {"a/a.xml", "b/b.xml"}


def test_an_edited_include_of_a_sheet_named_by_data_makes_a_new_version(project):
    project.write("a.xsl", sheet(top='<xsl:include href="lib.xsl"/>', root='version="2.0"'))
    show(project, "lib.xsl")
    before = project.load(configured("a", "bare", STEP | {"stylesheet": "{CP:/id}.xsl"}))
    show(project, "lib.xsl", "edited")
    assert not before.as_read.is_on_disk()
    assert project.load().version != before.version


@pytest.mark.parametrize(
    ("source", "destination", "extra", "message"),
    [
        ("a", "c", {}, "could read 'a' or 'c'"),
        ("bare", "bare", {}, "no data on either side"),
        ("bare", "all", {}, "steps run once"),
        ("c", "all", {"connection": "all"}, "steps run once"),
        ("c", "bare", {"connection": "all"}, "not this transfer's source"),
        ("a", "c", {"connection": "od"}, "Did you mean 'odd'"),
        ("a", "c", {"connection": "bare"}, "has no 'data'"),
        ("a", "bare", {"stylesheet": "{CP:/gone}"}, "for 'a', {CP:/gone} finds nothing"),
    ],
)
def test_data_that_is_missing_or_ambiguous_is_refused(project, source, destination, extra, message):
    show(project)
    assert message in project.mistake(configured(source, destination, STEP | extra))
