"""Edits as changes to a file's text."""

import copy
import random
from importlib.resources import files
from pathlib import Path

import pytest

from ferrybus.config.files import ConfigFiles
from ferrybus.foundation.errors import UsageError
from ferrybus.service.editing.document import parse
from ferrybus.service.editing.hiding import SecretKeys, exchanged, starred, with_stand_ins
from ferrybus.service.editing.patching import text_of, with_text, with_value

KEYS = SecretKeys(
    frozenset({"password", "key", "answers", "account"}), {"azure": frozenset({"account"})}, frozenset(), {}
)
TEXT = """\
# top
x-base: &base {type: file, quiet_for: 0}
transfers:
  a:   # the first
    source:
      <<: *base
      path:   "in"   # aligned
      match: ['*.xml', no, 0123, 12:30]
    steps:
    - type: zip  # packed
      level: '9'
    # between
    - {type: gzip}
    note: |
      one
      two

  b: {id: "${ID}", group: x}"""


def edited(change, text=TEXT, name="a"):
    value = copy.deepcopy(parse(text).section("transfers")[name])
    change(value)
    return with_value(parse(text), "transfers", name, name, value).text


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("change", "old", "new"),
    [
        (lambda a: a["source"].update(path="out"), '"in"', '"out"'),
        (lambda a: a["source"].update(quiet_for="5s"), "12:30]\n", "12:30]\n      quiet_for: 5s\n"),
        (lambda a: a["source"]["match"].remove("no"), " no,", ""),
        (lambda a: a["source"]["match"].insert(0, "a, b"), "['*", "['a, b', '*"),
        (lambda a: a["steps"].pop(), "    - {type: gzip}\n", ""),
        (lambda a: a["steps"].insert(0, {"type": "x"}), "steps:\n", "steps:\n    - type: x\n"),
        (lambda a: a["steps"][0].update(level="null"), "'9'", "'null'"),
        (lambda a: a.update(note="one\nthree\n"), "two", "three"),
    ],
)
def test_a_change_touches_only_its_own_characters(change, old, new, newline):
    assert edited(change, TEXT.replace("\n", newline)) == TEXT.replace(old, new).replace("\n", newline)


def test_an_items_own_text_gives_the_same_file_back():
    document = parse(TEXT.replace("\n", "\r\n", 7))
    for name in "ab":
        assert (
            with_text(document, "transfers", name, text_of(document, "transfers", name))[0].text
            == document.text
        )


@pytest.mark.parametrize("text", ["", "# a\n", "routines:  # none\nstate: x", "routines: {}\n", "{state: x}"])
def test_the_first_item_finds_its_place(text):
    result, name = with_text(parse(text), "routines", None, "r:\n  tasks: {}\n")
    assert (name, result.value) == ("r", parse(text).value | {"routines": {"r": {"tasks": {}}}})
    assert with_value(result, "routines", "r", None, None).section("routines") == {}


COMMENTED = """\
transfers:
  # about a
  a:
    steps:
      # about one
      - type: one  # beside
        # level: 9
      - type: two
    path: in
      # or out

    # if_exists: error

  # about b
  b: {id: x}
    # group: y
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_comments_stay_with_their_keys(newline):
    def after(*edit):
        document = parse(COMMENTED.replace("\n", newline))
        return with_value(document, *edit).text.replace(newline, "\n")

    assert after("groups", None, "g", "x") == COMMENTED + "groups:\n  g: x\n"
    assert after("transfers", None, "c", {}) == COMMENTED + "  c: {}\n"
    assert (
        after("transfers", "a", None, None) == "transfers:\n\n" + COMMENTED[COMMENTED.index("  # about b") :]
    )
    one, two = COMMENTED[COMMENTED.index("      # about one") :].partition("      - type: two\n")[:2]
    swapped = {"steps": [{"type": "two"}, {"type": "one"}], "path": "in"}
    assert after("transfers", "a", "a", swapped) == COMMENTED.replace(one + two, two + one)
    assert text_of(parse(COMMENTED), "transfers", "a").endswith("  # if_exists: error\n")


def test_the_first_connection_leaves_the_starter_whole():
    starter = files("ferrybus.cli").joinpath("starter.yaml").read_text()
    assert with_value(parse(starter), "connections", None, "c", {"type": "file"}).text.startswith(starter)


def test_a_script_can_end_a_file_that_had_no_last_line_break():
    result = with_value(parse("state: x"), "routines", None, "r", {"script": "a\nb\n"})
    assert result.text == "state: x\nroutines:\n  r:\n    script: |\n      a\n      b\n"


def test_a_form_never_changes_another_item_through_an_anchor():
    with pytest.raises(UsageError, match="anchor"):
        edited(lambda a: a.update(id="2"), "transfers:\n  a: &a {id: 1}\n  b: *a\n")


def test_any_change_reads_back_as_it_was_given():
    chance = random.Random(1)
    samples = [
        "",
        "no",
        "~",
        " x",
        "a: b #c",
        "it's",
        "*.xml",
        "a\nb",
        "a\n b\n",
        "\t\x85é",
        ["x"],
        {"k": ["y"]},
        {},
    ]

    def disturb(value):
        keys = list(value) if isinstance(value, dict) else range(len(value))
        key, act = chance.choice(keys), chance.random()
        if isinstance(value[key], dict | list) and value[key] and act < 0.6:
            disturb(value[key])
        elif act < 0.7:
            del value[key]
        elif act < 0.85:
            value[key] = copy.deepcopy(chance.choice(samples))
        elif isinstance(value, list):
            value.insert(key, copy.deepcopy(chance.choice(samples)))
        else:
            value[f"new {act:.3f}"] = copy.deepcopy(chance.choice(samples))

    for name in "aab" * 60:
        value = copy.deepcopy(parse(TEXT).section("transfers")[name])
        for _ in range(3 if name == "a" else 1):
            disturb(value)
        assert with_value(parse(TEXT), "transfers", name, name, value).section("transfers")[name] == value


@pytest.mark.parametrize(
    "settings",
    [
        "{password: hunter2}",
        "{Pasword: 'hunter2'}",
        "{password: *shared}",
        '{password: "${PW:-hunter2}"}',
        "{answers: {code: hunter2}}",
        "{type: ftp, account: hunter2}",
        "{env: {DB_PASSWORD: hunter2}}",
        "{host: 'sftp://me:hunter2@host'}",
        "\n    key: |\n      a\n      hunter2\n    user: me",
        "\n    password:hunter2",
        "\n    password: #hunter2\n    user: me",
        "\n    # password: hunter2 as before\n    user: me",
    ],
)
def test_a_password_is_hidden_and_kept_however_it_was_typed(settings):
    original = parse(f"x-a: &shared hunter2\nconnections:\n  c: {settings}\n")
    shown = with_stand_ins(original, KEYS)
    assert "hunter2" not in shown.text + starred(original, KEYS)
    result, typed = exchanged(
        with_value(shown, "connections", "c", "d", shown.value["connections"]["c"]), original, KEYS
    )
    assert (result.text, typed) == (original.text.replace("  c:", "  d:"), {})


def test_references_and_names_are_not_hidden():
    text = "connections:\n  key: {type: azure, account: acme, password: '${PW}', key: '{ECP:k}'}\n"
    assert starred(parse(text), KEYS) == text


def test_a_hidden_value_cannot_be_moved_into_sight():
    original = parse("connections:\n  c: {password: hunter2}\n")
    moved = with_value(with_stand_ins(original, KEYS), "connections", "c", "c", {"user": "•••1•••"})
    with pytest.raises(UsageError, match="where it would show"):
        exchanged(moved, original, KEYS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("key", "namespace", "attribute"),
    [("stylesheet", "1999/XSL/Transform", "href"), ("xsd", "2001/XMLSchema", "schemaLocation")],
)
def test_included_sheets_and_schemas_are_part_of_a_version(tmp_path, encoding, key, namespace, attribute):
    (tmp_path / "sub").mkdir()
    text = f'<a xmlns="http://www.w3.org/{namespace}"><include {attribute}="sub\\ä b.xml"/></a>'
    (tmp_path / "a.xml").write_text(text, encoding)
    for name in ("sub/ä b.xml", "to.asc", "from.asc", "private.asc"):
        (tmp_path / name).write_text("<b/>")
    files = ConfigFiles(tmp_path / "ferrybus.yaml")
    files.add_named_in(
        {key: "a.xml", "recipients": ["to.asc"], "signers": "from.asc", "key_file": "private.asc"}
    )
    assert {Path(each).name for each in files.contents} == {"a.xml", "ä b.xml", "to.asc", "from.asc"}
