"""`ferrybus test`, as a user runs it."""

import gzip
import io
import shutil
import time
import zipfile

import pytest
from lxml import etree

from ferrybus.processing_steps import STEPS
from tests.support import project as support
from tests.support.project import REPOSITORY, config

project = support.project  # the fixture
TO_JSON = "steps: [{type: convert, from: csv, to: jsonl}]"
TWO_ROUTES = """\
connections:
  north: {type: sftp, host: "${NORTH_HOST}", user: u, password: "${NORTH_PASSWORD}", data: {shop: n}}
  south: {type: sftp, host: "${SOUTH_HOST}", user: u, key_file: keys/absent, data: {shop: s}}
groups: {shops: [north, south]}
transfers:
  t:
    source: {type: file, path: in, after: delete}
    routes:
      shops:
        when: {regex: price}
        steps: [{type: command, command: [sed, "s/price/{CP:/shop}/"], in_tests: run}]
        destination: {connection: shops}
      urgent: {when: {regex: urgent}, destination: {type: file, path: urgent}}
      all: {destination: {type: file, path: all, name: "%Sequence%"}}
    tests: [TEST]
"""


def one_test(project, test, *options, sample="id\n007\n", steps="", **parts):
    project.write("samples/a.csv", sample)
    extra = f"{steps}\n{parts.pop('extra', '')}\ntests: [{test}]"
    project.write("ferrybus.yaml", config(extra=extra, **parts))
    return project.ferrybus("test", *options)


EXAMPLES = {path.parts[-2] for path in REPOSITORY.glob("examples/*/samples")}


@pytest.mark.parametrize("example", sorted(EXAMPLES - {"many-feeds"}))  # that has a test of its own
def test_an_example_passes_and_leaves_no_trace(project, example):
    shutil.copytree(REPOSITORY / "examples" / example, project.folder, dirs_exist_ok=True)
    before = project.files().keys()
    outcome = project.ferrybus("test")
    assert outcome.code == 0, outcome
    assert all("__pycache__" in name for name in project.files().keys() - before)


def test_update_writes_what_a_real_run_delivers(project):
    test, parts = (
        "{input: samples/a.csv, output: samples/a.out}",
        {"steps": TO_JSON, "source": "quiet_for: 0"},
    )
    missing = one_test(project, test, **parts)
    assert (missing.code, "--update` writes it" in missing.out) == (1, True)
    assert "wrote samples/a.out" in project.ferrybus("test", "--update").out
    assert project.ferrybus("test").code == 0
    assert project.names(".") == ["ferrybus.yaml", "samples"]
    project.write("in/a.csv", "id\n007\n")
    assert project.ferrybus("run", "t").code == 0
    assert project.files("out") == {"a.jsonl": (project / "samples/a.out").read_bytes()}


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "America/Adak"])
def test_macros_are_the_same_everywhere(project, monkeypatch, zone):
    name = "2030-01-15-10-20-30_00000000-0000-4000-8000-000000000001_041"
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", zone)
            time.tzset()
            outcome = one_test(
                project,
                f"{{input: samples/a.csv, name: {name}}}",
                destination='name: "%DateTime%_%Guid%_%Sequence:3%"',
                extra="sequence: {start: 41}\nnot_after: '00:01'\nretain: true",
            )
    finally:
        time.tzset()
    assert outcome.code == 0, outcome


def test_at_is_in_the_transfers_time_zone(project):
    test = "{input: samples/a.csv, name: 2028/2028-02-28-23, at: 2028-02-29 23:30}"
    destination = 'name: "%Date-1d%-%Hour%"'
    assert (
        one_test(project, test, destination=destination, to="/x/%Year%", extra="timezone: Asia/Tokyo").code
        == 0
    )


def test_every_built_in_step_says_what_it_does_in_a_test(tmp_path):
    declared = {name: STEPS.load(name, tmp_path).in_tests for name in STEPS.built_in}
    assert [name for name, rule in declared.items() if rule is None] == ["command"]
    skipped = {name for name, rule in declared.items() if rule == "skip"}
    assert skipped == {
        "approve",
        "backup",
        "bulk_log",
        *(name for name in declared if name.startswith("pgp_")),
    }


def test_skipped_steps_are_named_and_only_rename(project):
    project.write("samples/a.csv.sig.pgp", "plain")
    steps = """steps:
  - {type: backup, path: backup}
  - {type: bulk_log}
  - {type: pgp_decrypt, key: "{ECP:absent}", signers: absent.asc}
  - {type: pgp_verify, signers: absent.asc}
  - {type: approve}
  - {type: command, command: [touch, touched], in_tests: skip}
  - {type: pgp_sign, key_file: absent.key, name: "signed-*", mode: clear}
  - {type: pgp_encrypt, recipients: absent.asc, extension: .gpg}"""
    test = "input: samples/a.csv.sig.pgp, output: samples/a.csv, name: signed-a.csv.asc.gpg, needs_approval: true"
    outcome = one_test(project, f"{{{test}}}", sample="plain", steps=steps)
    assert outcome.code == 0, outcome
    assert (
        "left out: backup, bulk_log, pgp_decrypt, pgp_verify, approve, command, pgp_sign, pgp_encrypt"
        in outcome.out
    )
    assert project.names(".") == ["ferrybus.yaml", "samples"]


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        ("{type: command, command: [touch, touched]}", "may have side effects"),
        ('{type: "mine:Mine"}', "may have side effects"),
        ('{type: command, command: [cat], env: {A: "${ABSENT}"}, in_tests: run}', "ABSENT is not set"),
        ("{type: command, command: [no-such-program], in_tests: run}", "no program"),
        ("{type: xslt, stylesheet: absent.xsl}", "absent.xsl"),
    ],
)
def test_a_step_that_cannot_run_is_not_the_failure_that_was_expected(project, step, reason):
    plugin = (
        "import ferrybus.processing_steps as s\nclass Mine(s.Step):\n def process(*_): open('touched', 'w')"
    )
    project.write("plugins/mine.py", plugin)
    outcome = one_test(project, "{input: samples/a.csv, fails: true}", "--json", steps=f"steps: [{step}]")
    (verdict,) = outcome.json
    assert (outcome.code, verdict["state"]) == (1, "error")
    assert reason in verdict["problems"][0]
    assert not (project / "touched").exists()


@pytest.mark.parametrize(
    ("test", "parts", "code", "text"),
    [
        ("", {}, 2, "would compare nothing"),
        ("fails: false", {}, 2, "would compare nothing"),
        ("name: a.csv, at: 01/02/2030", {}, 2, "such as 2030-01-31"),
        (
            "name: a.csv",
            {"steps": "steps: [{type: backup, path: b, in_tests: run}]"},
            2,
            "cannot run in a test",
        ),
        ("name: b.csv", {}, 1, "expected the name b.csv, got a.csv"),
        ("name: a.csv", {"source": 'match: "*.xml"'}, 1, "would not take a.csv: 'match' is *.xml"),
        ("fails: true", {"source": "exclude: a*"}, 1, "would not take a.csv"),
        ("name: a.csv", {"source": "files: [sub/a.csv]\nmarker: '*.ok'"}, 0, "1 passed"),
        ("name: a.csv", {"source": "claim_first: true", "after": "{move_to: /done}"}, 0, "1 passed"),
        ("name: a.csv", {"after": "keep", "destination": "publish: direct\nmode: '0600'"}, 0, "1 passed"),
        ("fails: true", {}, 1, "expected it to fail"),
        ("fails: well-formed", {"steps": "steps: [{type: gunzip}]"}, 1, "expected an error with"),
        (
            "fails: GZIP",
            {"steps": "steps: [{type: gunzip}]", "source": "reject_to: bad"},
            0,
            "failed as expected",
        ),
        ("name: a.csv", {"steps": "steps: [{type: gunzip}]"}, 1, "step 1 (gunzip) failed"),
        ("name: a.csv", {"steps": "steps: [{type: validate, checksum: '*.md5'}]"}, 1, "Add samples/a.md5"),
        ("needs_approval: true", {}, 1, "expected it to need approval"),
        ("route: erp", {}, 1, "there is no route 'erp'"),
        ("name: a.csv, member: x", {}, 1, "there is no member 'x'"),
    ],
)
def test_a_verdict(project, test, parts, code, text):
    outcome = one_test(project, f"{{input: samples/a.csv, {test}}}", **parts)
    assert (outcome.code, text in outcome.out + outcome.err) == (code, True), outcome


def with_destination(project, destination, test, *options, steps="[]", extra=""):
    project.write("a.csv", "one\ntwo\n")
    project.write(
        "ferrybus.yaml",
        f"""\
smtp: {{host: "${{SMTP}}", from: bus@example.com}}
connections:
  shop: {{type: file, path: "${{ROOT}}", data: {{id: "${{ABSENT}}", town: Bern}}}}
transfers:
  t:
    source: {{type: file, path: in, after: delete}}
    steps: {steps}
    destination: {{{destination}}}
    tests: [{{input: a.csv, {test}}}]
    {extra}
""",
    )
    return project.ferrybus("test", *options)


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("${ABSENT}", {}),
        ("{CP:/id}", {}),
        ("{CP:/town}${ABSENT}", {}),
        ("%Sequence%", {"extra": 'sequence: {start: "${ABSENT}"}'}),
        ("*", {"steps": '[{type: encoding, from: utf-8, to: "${ABSENT}"}]'}),
        ("*", {"steps": '[{type: zip, member: "{CP:/id}"}]'}),
        ("*", {"steps": '[{type: pgp_sign, key_file: k, name: "${ABSENT}"}]'}),
    ],
)
def test_no_made_up_value_shapes_a_result(project, name, parts):
    outcome = with_destination(project, f'connection: shop, name: "{name}"', "output: x", "--update", **parts)
    assert (outcome.code, "depends on this, but the environment variable ABSENT" in outcome.out) == (1, True)
    assert not (project / "x").exists()


MAIL = "type: mail, to: a@example.com"


@pytest.mark.parametrize(
    ("destination", "steps", "test", "code", "text"),
    [
        ('connection: shop, name: "{CP:/town}"', "", "name: Bern", 0, "1 passed"),
        (f"{MAIL}, max_size: 7", "", "name: a.csv", 1, "takes at most 7"),
        (
            f"{MAIL}, subject: '%Value:n%'",
            "{type: extract, values: {n: {regex: x}}}",
            "name: a.csv",
            1,
            "no value",
        ),
        (MAIL, "{type: pgp_sign, key_file: k, mode: detached}", "name: [a.csv, a.csv.sig]", 0, "1 passed"),
        (MAIL, "{type: gunzip}", "fails: a.csv", 1, "expected an error with"),
        (
            MAIL,
            "{type: pgp_encrypt, recipients: k}, {type: convert, from: csv, to: json}",
            "name: x",
            2,
            "encrypted",
        ),
        (
            MAIL,
            "{type: pgp_encrypt, recipients: k}, {type: extract, values: {n: {regex: x}}}",
            "name: x",
            2,
            "encrypted",
        ),
        (
            MAIL,
            "{type: pgp_encrypt, recipients: k}, {type: extract, values: {n: {name: a}}}",
            "name: a.csv.pgp",
            0,
            "ok",
        ),
    ],
)
def test_a_verdict_is_that_of_a_real_run(project, destination, steps, test, code, text):
    outcome = with_destination(project, destination, test, steps=f"[{steps}]")
    assert (outcome.code, text in outcome.out + outcome.err) == (code, True), outcome


def test_a_condition_cannot_read_an_encrypted_file(project):
    written = TWO_ROUTES.replace(
        "    routes:", "    steps: [{type: pgp_encrypt, recipients: k}]\n    routes:"
    )
    project.write("ferrybus.yaml", written.replace("TEST", "{input: a.txt, route: urgent}"))
    assert project.ferrybus("test").err.count("when: this would read the encrypted file") == 2


def test_messages_can_share_a_name(project):
    api, steps = 'type: http, url: "${URL}", name: x.csv', "[{type: split, format: lines, records: 1}]"
    assert with_destination(project, api, "name: x.csv, output: out", "--update", steps=steps).code == 0
    assert project.files("out") == {"x.csv": b"one\n", "x_1.csv": b"two\n"}


def test_a_file_that_the_steps_drop_matches_no_output(project):
    steps = "steps: [{type: command, command: [sed, d], if_empty: drop, in_tests: run}]"
    assert one_test(project, "{input: samples/a.csv, name: []}", steps=steps).code == 0
    outcome = one_test(project, "{input: samples/a.csv, output: out}", "--update", steps=steps)
    assert (outcome.code, "nothing was delivered" in outcome.out) == (1, True)


def test_many_outputs_go_in_a_folder_from_which_nothing_is_deleted(project):
    test = "{input: samples/a.csv, output: parts}"
    parts = {
        "steps": "steps: [{type: split, format: lines, records: 1}]",
        "destination": "name: '%Sequence%'",
    }
    assert one_test(project, test, "--update", sample="a\nb\nc\n", **parts).code == 0
    project.write("parts/.gitkeep", "")
    outcome = one_test(project, test, "--update", sample="a\nx\n", **parts)
    assert (outcome.code, "not delivered, but in parts: 3." in outcome.out) == (1, True)
    assert project.files("parts") == {".gitkeep": b"", "1": b"a\n", "2": b"x\n", "3": b"c\n"}


def test_a_folder_of_samples_makes_a_batch_a_set_or_an_appended_file(project):
    for name, content in {"a.txt": "a\n", "sub/b.txt": "b\n", "all.lst": "a.txt\nsub/b.txt\n"}.items():
        project.write(f"day/{name}", content)

    def delivered(output, source, **parts):
        outcome = one_test(
            project,
            f"{{input: day, output: {output}}}",
            "--update",
            source=f"subfolders: true\n{source}",
            **parts,
        )
        assert outcome.code == 0, outcome
        return project / output

    assert zipfile.ZipFile(delivered("b.zip", "batch: {}")).namelist() == ["a.txt", "all.lst", "sub/b.txt"]
    delivered("set", "set: {manifest: '*.lst'}")
    assert project.files("set") == project.files("day")
    appended = delivered(
        "one", "", destination="{name: x, flatten: true, if_exists: append}"[1:-1].replace(", ", "\n")
    )
    assert appended.read_text() == "a\na.txt\nsub/b.txt\nb\n"
    (project / "day/a.txt").unlink()
    outcome = one_test(
        project, "{input: day, fails: true}", source="subfolders: true\nset: {manifest: '*.lst'}"
    )
    assert (outcome.code, "waits for 'a.txt'" in outcome.out) == (1, True)


@pytest.mark.parametrize(
    ("sample", "test", "code", "text"),
    [
        ("price", "route: shops, member: south, output: s", 0, "not compared: what goes to all"),
        ("price", "route: shops, output: s", 1, "for shops/north differs"),
        ("price urgent", "route: shops", 1, "but it took shops, urgent, all"),
        ("other", "route: urgent", 1, "but it took all"),
        ("urgent", "route: [urgent, all], name: ['1', a.txt]", 0, "1 passed"),
    ],
)
def test_routes_and_members(project, sample, test, code, text):
    project.write("a.txt", sample)
    project.write("s", "s")
    project.write("ferrybus.yaml", TWO_ROUTES.replace("TEST", f"{{input: a.txt, {test}}}"))
    outcome = project.ferrybus("test")
    assert (outcome.code, text in outcome.out) == (code, True), outcome


def test_each_destination_has_a_subfolder(project):
    project.write("a.txt", "price")
    project.write("ferrybus.yaml", TWO_ROUTES.replace("TEST", "{input: a.txt, output: out}"))
    assert project.ferrybus("test", "--update").code == 0
    assert project.files("out") == {"shops/north/a.txt": b"n", "shops/south/a.txt": b"s", "all/1": b"price"}


@pytest.mark.parametrize("output", ["samples/a.csv", "ferrybus.yaml"])
def test_update_spares_the_samples_and_the_configuration(project, output):
    outcome = one_test(project, f"{{input: samples/a.csv, output: {output}}}", "--update", steps=TO_JSON)
    assert (outcome.code, "is not written" in outcome.out) == (1, True)
    assert (project / "samples/a.csv").read_text() == "id\n007\n"


def test_update_fails_if_two_tests_want_one_file_to_differ(project):
    project.write("samples/b.csv", "other")
    outcome = one_test(
        project, "{input: samples/a.csv, output: x}, {input: samples/b.csv, output: x}", "--update"
    )
    assert (outcome.code, "another test" in outcome.out) == (1, True)


def test_names_and_globs_choose_transfers(project):
    test = "tests: [{input: '%TransferName%.txt', name: '%s.txt'}]"
    names = {"bank-a": test.replace("%s", "bank-a"), "bank-b": test.replace("%s", "wrong"), "bare": ""}
    project.write(
        "ferrybus.yaml",
        "transfers:\n" + "".join(support.transfer(n, path=n, extra=t) for n, t in names.items()),
    )
    project.write("bank-a.txt")
    project.write("bank-b.txt")
    assert project.ferrybus("test", "bank-a").code == 0
    assert [each["state"] for each in project.ferrybus("test", "bank-*", "--json").json] == [
        "passed",
        "failed",
    ]
    assert "1 transfer without tests: bare" in project.ferrybus("test").out
    assert [project.ferrybus("test", name).code for name in ("bare", "bank-c", "x*")] == [2, 2, 2]


def test_junit_is_valid_for_any_text(project):
    project.write("samples/x", b"<a>]]>\x01\x1b\xff\xef\xbf\xbe&\n")
    tests = "{input: samples/a.csv, output: samples/x}, {input: samples/a.csv, name: a.csv}, {input: none, name: a}"
    assert one_test(project, tests, "--junit", "reports/junit.xml").code == 1
    root = etree.parse(project / "reports/junit.xml").getroot()
    assert [root.get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert "- <a>]]>\\x01\\x1b\\xff\\ufffe&" in root.findtext(".//failure")
    assert len({case.get("name") for case in root.iter("testcase")}) == 3
    assert one_test(project, "{inptu: x}", "--junit", "reports/junit.xml").code == 2
    assert "inptu" in etree.parse(project / "reports/junit.xml").findtext(".//error")
    assert one_test(project, "", "--junit", "reports/junit.xml").code == 2
    assert "no transfer has 'tests'" in etree.parse(project / "reports/junit.xml").findtext(".//error")


def zipped(content, **options):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", **options) as archive:
        archive.writestr("a.csv", content)
    return buffer.getvalue()


TEXT = "id\nä\n"
LINES = "".join(f"line {number}\n" for number in range(200_000))
TAGS = "<a>" + "<b>1</b>" * 100 + "<c>%s</c></a>"


@pytest.mark.parametrize(
    ("sample", "step", "expected", "text"),
    [
        (TEXT, "passthrough", "id\nö\n", "from line 2 (- expected, + got):\n  id\n- ö\n+ ä"),
        (TEXT, "passthrough", "id \nä\n", "- id <end of line>"),
        (TEXT, "passthrough", "id\r\nä\r\n", "expected CRLF, got LF. If git"),
        (TEXT, "passthrough", "\ufeff" + TEXT, "expected it with a byte-order mark"),
        (TEXT, "passthrough", TEXT.rstrip(), "expected 0 line breaks at its end, got 1"),
        (TEXT, "passthrough", TEXT.encode("utf-16"), "expected utf-16-le, got utf-8"),
        (TEXT, "passthrough", TEXT.encode("cp1252"), "expected cp1252, got utf-8"),
        (TEXT, "passthrough", "id\na\u0308\n", "accents as separate characters"),
        (TEXT, "encoding, from: utf-8, to: ibm037", "id\nö\n".encode("cp037"), "- ö\n+ ä"),
        (TEXT, "encoding, from: utf-8, to: cp1252", TEXT, "expected utf-8, got cp1252"),
        (TAGS % "new", "passthrough", TAGS % "old", "- <c>old</c>\n+ <c>new</c>"),
        ("x" * 9000 + "new", "passthrough", "x" * 9000 + "old", "xxnew"),
        (LINES + "new\n", "passthrough", LINES + "old\n", "- old\n+ new"),
        (LINES, "passthrough", LINES.upper(), "... and more"),
        (
            b"\0\1\2",
            "passthrough",
            b"\0\1\3\4",
            "first at byte 2; expected 4 bytes, got 3 bytes:\n- 03 04\n+ 02",
        ),
        (TEXT, "zip", zipped("id\nö\n"), "in a.csv:\nfrom line 2"),
        (TEXT, "zip", zipped(TEXT)[:-30], "first at byte"),
        (TEXT, "zip", zipped(TEXT), "1 passed"),
        (TEXT, "gzip", gzip.compress(TEXT.encode(), 0), "1 passed"),
        (TEXT, "gzip", gzip.compress(b"id\n"), "+ ä"),
    ],
    ids=lambda value: ascii(value)[:20] if isinstance(value, str) else "bytes",
)
def test_a_difference_is_shown_in_a_few_lines(project, sample, step, expected, text):
    project.write("expected", expected)
    outcome = one_test(
        project, "{input: samples/a.csv, output: expected}", sample=sample, steps=f"steps: [{{type: {step}}}]"
    )
    assert text in outcome.out.replace("\n" + " " * 10, "\n")
    assert outcome.code == (text != "1 passed")
    assert len(outcome.out) < 3000
