import json

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from ferrybus import __version__
from tests.support.project import config


def test_init_writes_a_configuration_that_runs(project):
    assert "ferrybus run example -c new/my.yaml" in project.ferrybus("init", "-c", "new/my.yaml").out
    project.write("new/my.yaml", (project / "new/my.yaml").read_text().replace("2s", "0"))
    project.write("new/outbox/a.txt", "hello")
    assert project.ferrybus("-c", "new/my.yaml", "run", "example").code == 0
    assert project.files("new/inbox") == project.files("new/sent") == {"a.txt": b"hello"}


def test_init_never_overwrites(project):
    project.write("ferrybus.yaml", "mine")
    assert project.ferrybus("init").code == 2
    assert project.files() == {"ferrybus.yaml": b"mine"}


def test_check_states_each_guarantee_and_creates_nothing(project):
    project.write("ferrybus.yaml", config())
    assert project.ferrybus("check").out.endswith("ferrybus.yaml is valid: 1 transfer\n")
    outcome = project.ferrybus("check", "--json")
    assert (outcome.code, outcome.json[0]["transfer"]) == (0, "t")
    assert "whole and once" in outcome.json[0]["guarantee"]
    assert project.names(".") == ["ferrybus.yaml"]


def test_check_lists_mistakes_for_people_and_for_programs(project):
    project.write("ferrybus.yaml", config(source="a: 1\nb: 2"))
    outcome = project.ferrybus("check")
    assert (outcome.code, outcome.out) == (2, "")
    assert outcome.err.endswith("2 mistakes in the configuration\n")
    outcome = project.ferrybus("check", "--json")
    assert outcome.code == 2
    assert [(each["file"], each["line"]) for each in outcome.json] == [
        ("ferrybus.yaml", 7),
        ("ferrybus.yaml", 8),
    ]


def test_the_environment_can_name_the_configuration(project, monkeypatch):
    project.write("other.yaml", config())
    monkeypatch.setenv("FERRYBUS_CONFIG", "other.yaml")
    assert "other.yaml is valid" in project.ferrybus("check").out
    assert project.ferrybus("check", "-c", "absent.yaml").code == 2


@pytest.mark.parametrize(
    ("command", "fix"),
    [
        ("", "usage:"),
        ("rnu", "invalid choice"),
        ("run", "NAME"),
        ("run tt", "Did you mean 't'?"),
        ("run t --dry-run --baseline", "use --dry-run alone"),
        ("events -n -1", "whole number"),
        ("status -c absent.yaml", "ferrybus init"),
        ("status -c ferrybus.yml", "but there is ferrybus.yaml"),
        ("check -c in", "is a folder"),
        ("demo --keep in", "needs a new folder"),
    ],
)
def test_wrong_usage_exits_with_2_and_says_what_to_do(project, command, fix):
    project.configure()
    outcome = project.ferrybus(*command.split())
    assert (outcome.code, outcome.out) == (2, "")
    assert fix in outcome.err


def test_a_fault_of_the_system_is_one_line(project):
    outcome = project.ferrybus("check", "-c", "x" * 300)
    assert outcome.code in (1, 2)  # Python versions differ on whether such a file "exists"
    assert outcome.err.count("\n") == 1


def test_the_version_is_shown(project):
    assert project.ferrybus("--version") == (0, f"ferrybus {__version__}\n", "")


def test_plugins_lists_the_built_in_types(project):
    listed = project.ferrybus("plugins", "--json").json
    assert {"file", "sftp", "backup", "encoding", "passthrough", "xslt"} <= {each["type"] for each in listed}
    assert all(each["about"] and not each["error"] for each in listed)
    assert len(project.ferrybus("plugins").out.splitlines()) == len(listed)


@pytest.mark.slow
def test_the_schema_accepts_what_ferrybus_does_and_rejects_typos(project):
    (schema,) = project.ferrybus("schema", "--json").json
    assert json.loads(project.ferrybus("schema").out) == schema
    Draft202012Validator.check_schema(schema)

    def accepts(text):
        return Draft202012Validator(schema).is_valid(YAML(typ="safe").load(text))

    sftp = "connections:\n  bank: {type: sftp, host: a, user: 123, port: '${PORT}', password: b}\n"
    steps = "steps: [{type: encoding, from: 850, to: utf-8}, {type: 'mine:Step', any: thing}]"
    text = sftp + config(source="match: '*.xml'\nquiet_for: 0", after="{move_to: sent}", extra=steps)
    assert accepts(text)
    assert accepts("x-mine: 1\ninclude: a.yaml\n" + config(after="${AFTER}", extra="order: ${ORDER}"))
    for word in ("transfers", "host", "sftp", "match", "move_to", "after", "from", "encoding", "steps"):
        assert not accepts(text.replace(word, word + "x")), word


def test_the_demo_delivers_an_order_and_tells_its_story(project):
    outcome = project.ferrybus("demo", "--keep", "kept")
    assert outcome.code == 0
    assert all(word in outcome.out for word in ("(backup)", "(xslt)", "(encoding)", "file.disposed"))
    (delivered,) = project.files("kept/supplier").values()
    assert "1001;C-17;Crème brûlée;12".encode("latin-1") in delivered
    assert project.ferrybus("verify", "-c", "kept/ferrybus.yaml").code == 0
