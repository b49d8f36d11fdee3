"""Mistakes in routes."""

import pytest

from tests.support import project as support

project = support.project  # the fixture
OUT, OTHER = "destination: {type: file, path: out}", "destination: {type: file, path: other}"


def config(*routes, source="", extra=""):
    lines = "".join(f"      {each}\n" for each in routes)
    return f"transfers:\n  t:\n    source: {{type: file, path: in, after: delete{source}}}\n    routes:\n{lines}{extra}"


@pytest.mark.parametrize(
    ("text", "line", "problem"),
    [
        (config(f"a: {{{OUT}}}", extra=f"    {OTHER}"), 6, "each route has its own 'destination'"),
        (config("a: {when: {match: x}}"), 5, "'destination' is missing"),
        (config(f"- {{{OUT}}}"), 4, "routes must be a mapping"),
        (config("{}"), 4, "there are none"),
        (config(f"a/b: {{{OUT}}}"), 5, "cannot be a name"),
        (config(f"a: {{when: else, {OUT}}}"), 5, "write a condition"),
        (config(f"a: {{when: [x], {OUT}}}"), 5, "write a condition"),
        (config(f"a: {{when: {{}}, {OUT}}}"), 5, "say what must hold"),
        (config("a:", "  when:", f"  {OUT}"), 6, "when"),
        (config(f"a: {{when: {{mach: x}}, {OUT}}}"), 5, "Did you mean 'match'?"),
        (config(f"a: {{wen: {{match: x}}, {OUT}}}"), 5, "Did you mean 'when'?"),
        (config(f"a: {{when: otherwise, {OUT}}}"), 5, "no other route has a condition"),
        (config(f"a: {{when: {{match: x}}, {OUT}}}", source=", batch: {}"), 5, "one archive of many files"),
        (config(f"a: {{{OUT}}}", f"b: {{when: {{match: x}}, {OUT}}}"), 6, "'a' and 'b' would both deliver"),
        (
            config(f"a: {{{OUT}}}", "b: {destination: {type: file, path: in}}"),
            6,
            "the same place as the source",
        ),
        (config(f"a: {{steps: [{{type: backup, path: in}}], {OUT}}}"), 5, "would take what this step writes"),
        (
            config(f"a: {{steps: [{{type: validate, checksum: '*.md5'}}], {OUT}}}"),
            5,
            "the transfer's 'steps'",
        ),
        (
            config(f"erp: {{{OUT}}}", extra="    expect: {by: '07:00', routes: epr}"),
            6,
            "there is no route 'epr'",
        ),
    ],
    ids=lambda each: each if isinstance(each, str) and "\n" not in each else "",
)
def test_a_mistake_is_named_with_its_line(project, text, line, problem):
    mistake = project.mistake(text)
    assert (f"ferrybus.yaml:{line}" in mistake, problem in mistake) == (True, True), mistake


def test_routes_may_share_a_folder_if_their_conditions_or_steps_differ(project):
    routes = [
        f"a: {{when: {{match: x}}, {OUT}}}",
        f"b: {{when: otherwise, {OUT}}}",
        f"c: {{steps: [{{type: zip}}], {OUT}}}",
    ]
    assert list(project.load(config(*routes)).transfer("t").destinations) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("format_name", "later", "problem"),
    [
        ("csv", "convert, from: csv, to: json, read: {footer_rows: 1}", "last rows of every part"),
        ("csv", "extract, values: {a: {column: a}}, read: {footer_rows: 1}", "last rows of every part"),
        ("lines", "convert, from: csv, to: json", "each lose a row"),
        ("lines", "convert, from: fixed, to: json, read: {fields: {a: 1}, header_row: 1}", "each lose a row"),
        ("lines", "convert, from: csv, to: json, read: {columns: [a]}", None),
        ("csv", "convert, from: csv, to: json, read: {header_row: 2, footer_rows: 0}", None),
    ],
)
def test_no_step_may_drop_rows_of_every_part(project, format_name, later, problem):
    steps = f"    steps: [{{type: split, format: {format_name}, records: 2}}, {{type: passthrough}}]"
    text = config(f"a: {{steps: [{{type: {later}}}], {OUT}}}", extra=steps)
    assert problem in project.mistake(text) if problem else project.load(text)
