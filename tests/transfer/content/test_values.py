"""Values and dated names, from the configuration to the destination and back through `trace`."""

import gzip

import pytest

from tests.support.project import config, project
from tests.support.world import Folder
from tests.test_docs import blocks
from tests.transfer.sweeps import kill_at_each_step

__all__ = ["project"]

EXTRACT = "{type: extract, values: {order: {xpath: //OrderId}}}"
SHEET = """<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform"><xsl:param name="p"/>
<xsl:output omit-xml-declaration="yes"/><xsl:template match="/"><r><xsl:value-of select="$p"/></r></xsl:template>
</xsl:stylesheet>"""


def order(number):
    return f"<Order><OrderId>{number}</OrderId></Order>"


def from_the_page(project, number):
    project.write(
        "ferrybus.yaml", blocks("values", "yaml")[number].replace("path: in,", "path: in, quiet_for: 0,")
    )


def traced(project, text):
    return sorted({each["data"]["source_name"] for each in project.ferrybus("trace", text, "--json").json})


def test_a_file_is_named_archived_and_found_by_its_values(project):
    from_the_page(project, 0)
    for name, number in (("north_1.xml", "0017"), ("south_1.xml", "INV/00170"), ("south_2.xml", "00170")):
        project.write(f"in/{name}", order(number))
    assert "erp/order-{order}.xml" in project.ferrybus("run", "orders", "--dry-run").out
    assert project.ferrybus("run", "orders").code == 0
    assert project.names("erp") == ["order-0017.xml", "order-00170.xml", "order-INV_00170.xml"]
    assert sorted(project.files("archive")) == ["north/north_1.xml", "south/south_1.xml", "south/south_2.xml"]
    assert "found order=0017, shop=north" in project.ferrybus("trace", "order=0017").out
    assert traced(project, "order=0017") == traced(project, "0017") == ["north_1.xml"]
    assert traced(project, "order = inv/00170") == ["south_1.xml"]
    assert traced(project, "order=*170") == traced(project, "shop=SOUTH") == ["south_1.xml", "south_2.xml"]
    assert traced(project, "shop=0017") == []


def test_each_part_of_a_split_file_has_its_own_values(project):
    from_the_page(project, 1)
    project.write("in/a.csv", "Order no;Sum\r\n007;1\r\n008;2\r\n")
    assert project.ferrybus("run", "orders").code == 0
    assert project.files("erp") == {
        "order-007.csv": b"Order no;Sum\r\n007;1\r\n",
        "order-008.csv": b"Order no;Sum\r\n008;2\r\n",
    }
    assert traced(project, "order=008") == ["a.csv"]
    story = project.ferrybus("trace", "order=008").out
    assert ("order-008.csv" in story, "order-007" in story, "order=007" in story) == (True, False, False)
    assert "Left out: 3 events of its other parts" in story
    assert "order-007.csv" in project.ferrybus("trace", "a.csv").out


def test_values_pass_later_steps_as_text_and_are_the_same_in_a_replay(project):
    steps = f"""
    retain: true
    steps:
      - {EXTRACT}
      - {{type: xslt, stylesheet: a.xsl, parameters: {{p: "%Value:order%"}}}}
      - {{type: backup, path: "copies/%Value:order%"}}
      - {{type: gzip}}
    """
    project.write("a.xsl", SHEET)
    project.configure(extra=steps, destination='name: "%Value:order%.gz"\nmarker: "%Value:order%.ok"')
    project.write("in/a.xml", order("../&lt;b&gt;'%Date%"))
    assert project.ferrybus("run", "t").code == 0
    first, name = project.files("out"), "_.__b_'%Date%"
    assert sorted(first) == [f"{name}.gz", f"{name}.ok"]
    assert gzip.decompress(first[f"{name}.gz"]).strip() == b"<r>../&lt;b&gt;'%Date%</r>"
    assert list(project.files("copies")) == [f"{name}/a.xml"]
    for each in first:
        (project / "out" / each).unlink()
    project.write("ferrybus.yaml", (project / "ferrybus.yaml").read_text().replace("//OrderId", "//Other"))
    assert f"{name}.gz" in project.ferrybus("replay", "a.xml", "--reason", "lost", "--dry-run").out
    assert project.ferrybus("replay", "a.xml", "--reason", "lost").code == 0
    assert project.files("out") == first


@pytest.mark.parametrize(
    "use", [{"destination": 'name: "%Value:order%.xml"'}, {"after": '{move_to: "done/%Value:order%"}'}]
)
def test_a_file_without_a_needed_value_stays_until_it_has_a_default(project, use):
    project.configure(extra=f"steps: [{EXTRACT}]", **use)
    project.write("in/a.xml", order(" "))
    failed = project.ferrybus("run", "t")
    assert failed.code == 1
    assert "%Value:order% has no value for this file" in failed.out + failed.err
    assert (project.names("in"), project.names("out")) == (["a.xml"], [])
    project.configure(extra=f"steps: [{EXTRACT.replace('Id', 'Id, default: none')}]", **use)
    assert project.ferrybus("run", "t").code == 0
    assert (project / "out/none.xml").exists() or (project / "done/none/a.xml").exists()


def test_a_default_that_is_added_later_frees_the_routes_that_lack_the_file(project):
    text = f"""
    transfers:
      t:
        source: {{type: file, path: in, after: delete, quiet_for: 0}}
        steps: [{EXTRACT}]
        routes:
          plain: {{destination: {{type: file, path: plain}}}}
          named: {{destination: {{type: file, path: named, name: "%Value:order%"}}}}
          packed: {{steps: [{{type: gzip, name: "%Value:order%.gz"}}], destination: {{type: file, path: packed}}}}
          other:
            steps: [{{type: extract, values: {{order: {{name: zz, default: own}}}}}}]
            destination: {{type: file, path: other, name: "%Value:order%"}}
    """
    project.write("ferrybus.yaml", text)
    project.write("in/a.xml", order(""))
    assert project.ferrybus("run", "t").code == 1
    assert (project.names("plain"), project.names("other"), project.names("named")) == (
        ["a.xml"],
        ["own"],
        [],
    )
    project.write("ferrybus.yaml", text.replace("//OrderId", "//OrderId, default: none"))
    assert project.ferrybus("run", "t").code == 0
    assert (project.names("named"), project.names("packed"), project.names("in")) == (
        ["none"],
        ["none.gz"],
        [],
    )


@pytest.mark.slow
@pytest.mark.parametrize("source", [{}, {"spool": True}, {"set": {"by": "marker"}, "marker": "READY"}])
def test_a_kill_at_any_step_changes_no_name(nursery, new_world, source):
    def scenario(world):
        world.configure(
            source | {"after": {"move_to": "done/%Value:order%"}},
            {"name": "%Value:order%_%Sequence:3%"},
            steps=[{"type": "extract", "values": {"order": {"xpath": "//OrderId"}}}],
        )
        world.source.put("a", content := order("007").encode())
        if "marker" in source:
            world.source.put("READY", b"")
        world.eager_receiver = True

        def check():
            assert world.received() == {("007_001", content): 1}, world.account()
            assert set(Folder(world.root / "done").names()) - {"007/READY"} == {"007/a"}, world.account()
            assert world.source.names() == []
            world.assert_tidy()

        return check

    kill_at_each_step(nursery, new_world, scenario)


def test_a_file_that_is_dropped_before_its_steps_is_archived_without_values(project):
    project.configure(extra=f"duplicates: 1d\nsteps: [{EXTRACT}]", after='{move_to: "done/%Value:order%"}')
    for name in ("a.xml", "b.xml"):
        project.write(f"in/{name}", order(17))
        project.ferrybus("run", "t")
    assert project.ferrybus("drop", "--all", "t").code == 0
    assert project.ferrybus("run", "t").code == 0
    assert sorted(project.files("done")) == ["17/a.xml", "unknown/b.xml"]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (
            {"destination": 'name: "%Value:oder%"'},
            "name: no earlier step extracts 'oder'. Did you mean 'order'?",
        ),
        ({"after": '{move_to: "%Value:x%"}'}, "move_to: no earlier step extracts 'x'"),
        ({"extra": f'steps: [{{type: gzip, name: "%Value:order%"}}, {EXTRACT}]'}, "no earlier step extracts"),
        ({"extra": 'steps: [{type: command, command: [cat, "%Value:x%"]}]'}, "command: no earlier step"),
        ({"source": 'reject_to: "bad/%Value:order%"'}, "%Value% has no value here"),
        ({"source": 'match: "%Value:order%"'}, "%Value% has no value here"),
        ({"source": 'batch: {name: "%Value:order%.zip"}'}, "%Value% has no value here"),
        (
            {"source": "batch: {after_step: 1}", "destination": 'name: "%Value:order%"'},
            "archive has no values",
        ),
        ({"destination": 'temp_name: "*.%Value:order%"'}, "%Value% has no value here"),
        ({"destination": 'properties: {a: "%Value:order%"}'}, "is for queues"),
        ({"extra": "calendar: bnak"}, "there is no calendar 'bnak'"),
        ({"after": '{rename_to: "%Date:yyyy/MM%_*"}'}, "cannot hold a folder"),
    ],
)
def test_check_finds_a_value_that_cannot_be_there(project, parts, message):
    assert message in project.mistake(config(**{"extra": f"steps: [{EXTRACT}]"} | parts))


def test_a_dated_source_follows_its_calendar_and_looks_back_at_the_run_before(project, set_time):
    project.configure(
        path='"in/%Date-1wd:yyyy/MM%"',
        source='match: "stmt_%Date-1wd:yyyyMMdd%*"',
        destination='name: "%Date-1wd:ddMMyy%_%Sequence:3%.txt"',
        extra="timezone: Europe/Helsinki\ncalendar: bank",
    )
    with (project / "ferrybus.yaml").open("a") as file:
        file.write("calendars: {bank: {country: FI}}\n")
    project.write("in/2027/03/stmt_20270325.txt", "Thursday")
    project.write("in/2027/03/stmt_20270329.txt", "Easter Monday")
    set_time("2027-03-29T22:00:00Z")  # Tuesday in Helsinki
    assert project.ferrybus("run", "t").code == 0
    assert project.files("out") == {"250327_001.txt": b"Thursday"}
    project.write("in/2027/03/stmt_20270325_late.txt", "late")
    project.write("in/2027/04/stmt_20270401.txt", "April")
    set_time("2027-04-02T06:00:00Z")
    assert project.ferrybus("run", "t").code == 0
    assert sorted(project.files("out").values()) == [b"April", b"Thursday", b"late"]
    assert project.names("out") == ["010427_002.txt", "010427_003.txt", "250327_001.txt"]


@pytest.mark.parametrize("in_a_route", [False, True])
def test_a_fault_in_one_part_names_that_part(project, in_a_route):
    split, out = "{type: split, format: csv, records: 1}", "destination: {type: file, path: out}"
    convert = "{type: convert, from: csv, to: fixed, write: {fields: {a: 2, b: 2}}}"
    rest = f"steps: [{split}, {convert}], {out}"
    if in_a_route:
        rest = f"steps: [{split}], routes: {{erp: {{steps: [{convert}], {out}}}}}"
    source = "source: {type: file, path: in, after: delete, quiet_for: 0}"
    project.write("ferrybus.yaml", f"transfers: {{t: {{{source}, {rest}}}}}")
    project.write("in/a.csv", "a;b\nx;1\nlong;2\n")
    assert project.ferrybus("run", "t").code == 1
    assert "(convert) failed on a_00002.csv: line 2, column 'a'" in project.ferrybus("status").out
