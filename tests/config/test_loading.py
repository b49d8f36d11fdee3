from textwrap import dedent

import pytest

from ferrybus.config.checks.cross_checks import load_config
from ferrybus.foundation.errors import ConfigError
from tests.support.project import config, transfer

BANK = "connections:\n  bank: {type: sftp, host: 127.0.0.1, user: acme, password: '${BANK_PASSWORD}'}\n"
TO_BANK = (
    "  {}:\n    source: {{type: file, path: {}, after: keep}}\n    destination: {{connection: bank{}}}\n"
)


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("BANK_PASSWORD", "hunter2")
    monkeypatch.delenv("UNSET", raising=False)


def test_all_mistakes_of_all_files_are_reported_together(project):
    project.write("partners/a.yaml", "connections:\n  bank:\n    type: sftp\n    host: a\n    usr: b\n")
    project.write("partners/b.yaml", "state: x\n" + config(name="u", path="u", source="quiet_for: soon"))
    text = """\
        include: partners/*.yaml
        transfers:
          t:
            source: {type: file, path: in}
            steps:
              - {type: passthrough}
              - {type: xlst}
            destination:
              connection: bnak
              if_exists: replace
            parallel: 0
        """
    expected = [
        ("ferrybus.yaml:4: ", "'after' is missing. What becomes of"),
        ("ferrybus.yaml:7: ", "Did you mean 'xslt'?"),
        ("ferrybus.yaml:9: ", "Did you mean 'bank'?"),
        ("ferrybus.yaml:10: ", "overwrite"),
        ("ferrybus.yaml:11: ", "parallel: must be greater than or equal to 1"),
        ("partners/a.yaml:5: ", "Did you mean 'user'?"),
        ("partners/b.yaml:1: ", "belongs in the main file"),
        ("partners/b.yaml:8: ", "a number and a unit"),
    ]
    for mistake, (place, fix) in zip(project.mistakes(dedent(text)), expected, strict=True):
        assert mistake.startswith(place)
        assert fix in mistake


@pytest.mark.parametrize(
    ("right", "wrong", "line", "fix"),
    [
        ("after:", "afer:", 6, "Did you mean 'after'?"),
        ("after: delete", "after:", 6, "has no value"),
        ("after: delete", "after: move_to sent", 6, "{move_to: FOLDER}"),
        ("path: in", "path:", 5, "has no value"),
        ("path: in", "pth: in", 5, "Did you mean 'path'?"),
        ("path: in", "match: a", 3, "'path' is missing"),
        ("source:", "sorce:", 3, "Did you mean 'source'?"),
        ("type: file", "Type: file", 4, "Did you mean 'type'?"),
        ("type: file", "conection: x", 4, "Did you mean 'connection'?"),
        ("type: file", "type:", 4, "has no value"),
        ("  t:", "  a/b:", 2, "cannot be a name"),
    ],
)
def test_one_slip_is_one_mistake(project, right, wrong, line, fix):
    mistake = project.mistake(config().replace(right, wrong, 1))
    assert mistake.startswith(f"ferrybus.yaml:{line}: ")
    assert fix in mistake


@pytest.mark.parametrize(
    ("parts", "fix"),
    [
        ({"source": "match: a\nmask: b"}, ":8: mask: this cannot be used with 'match'"),
        ({"source": "marker: '*'"}, "the file's own name"),
        ({"source": "files: ~/a"}, "~ has no meaning here"),
        ({"path": "in/*.xml"}, "Use 'match'"),
        ({"path": "in/%Guid%"}, "has no value here"),
        ({"path": "in/%TransferGroupName%", "extra": "group: ../x"}, ":10: a macro in the source's path"),
        ({"destination": "append_newline: lf"}, "needs 'if_exists: append'"),
        ({"destination": "temp_name: fixed"}, "same name"),
        ({"extra": "timezone: europe/helsinki"}, "Did you mean 'Europe/Helsinki'?"),
        ({"extra": "time_limit: 0"}, "greater than 0"),
        ({"extra": "steps: [{type: xslt, stylesheet: absent.xsl}]"}, ":10: stylesheet"),
    ],
)
def test_settings_that_cannot_work_are_refused(project, parts, fix):
    assert fix in project.mistake(config(**parts))


def test_includes_nest_are_read_once_and_start_at_the_main_folder(project, monkeypatch, tmp_path):
    project.write(
        "parts/a.yaml", "include: [ferrybus.yaml, parts/deep/b.yaml]\n" + config(name="a", path="a")
    )
    project.write("parts/deep/b.yaml", BANK)
    (project / "parts/link.yaml").symlink_to("a.yaml")
    monkeypatch.chdir(tmp_path)
    loaded = project.load("include: ['parts/*', 'none/*.yaml']\n")
    assert [path.name for path in loaded.files] == ["ferrybus.yaml", "a.yaml", "b.yaml"]
    assert loaded.transfer("a").source.locate_fixed("a") == str(project / "a")
    assert loaded.state == project / ".ferrybus"


@pytest.mark.parametrize(
    ("include", "start"),
    [
        ("absent.yaml", "ferrybus.yaml:3: include: there is no"),
        ("parts", "ferrybus.yaml:3: include: this is a folder. Write 'parts/*.yaml'"),
        ("parts/broken.yaml", "parts/broken.yaml:2: a { or ["),
    ],
)
def test_the_connections_of_an_unreadable_include_are_not_called_missing(project, include, start):
    project.write("empty.yaml", "# nothing yet")
    project.write("parts/broken.yaml", BANK.replace("}\n", "\n"))
    text = f"include:\n  - empty.yaml\n  - {include}\ntransfers:\n" + TO_BANK.format("t", "in", "")
    assert project.mistake(text).startswith(start)


def test_a_name_defined_in_two_files_shows_both_places(project):
    project.write("more.yaml", config())
    assert project.mistake("include: more.yaml\n" + config()) == (
        "more.yaml:2: 't' is also defined at ferrybus.yaml:3. Rename one."
    )


def test_a_transfer_can_override_its_connection_without_changing_it_for_others(project):
    text = BANK + "transfers:\n" + TO_BANK.format("a", "a", ", port: 2222") + TO_BANK.format("b", "b", "")
    assert [each.endpoints[1].settings.port for each in project.load(text).transfers.values()] == [
        2222,
        22,
    ]


@pytest.mark.parametrize(
    ("connection", "path", "place"),
    [
        ("type: file, path: share", "in", "{project}/share/in"),
        ("type: file, path: share", "/in", "/in"),
        ("type: file", "~/in", "/home/acme/in"),
        ("type: file, path: ~/share", "in", "/home/acme/share/in"),
        ("type: sftp, host: a, user: b, password: c", "~/in", "in"),
    ],
)
def test_a_path_starts_at_its_connection_or_at_home(project, monkeypatch, connection, path, place):
    monkeypatch.setenv("HOME", "/home/acme")
    text = f"connections:\n  bank: {{{connection}}}\ntransfers:\n" + TO_BANK.format(
        "t", "a", f", path: {path}"
    )
    assert project.load(text).transfer("t").destinations[""].locate_fixed(path) == place.format(
        project=project.folder
    )


def test_a_connection_path_takes_no_macro(project):
    assert "has no value here" in project.mistake("connections:\n  a: {type: file, path: in/%Date%}")


def test_references_work_in_numbers_lists_and_choices(project, monkeypatch):
    for name, value in {"N": "4", "GLOB": "*.xml", "ORDER": "name", "AFTER": "keep", "ON": "true"}.items():
        monkeypatch.setenv(name, value)
    project.write("folder.txt", "no: #[x\n")
    source = "match: ['${GLOB}', b]\nsubfolders: ${ON}\nquiet_for: ${N}m"
    extra = "parallel: ${N}\norder: ${ORDER}\nretries: ${UNSET:-7}"
    text = config(source=source, extra=extra, after="${AFTER}", to="${file:folder.txt}")
    loaded = project.load(text).transfers["t"]
    _, source = loaded.sources[""]
    assert (source.match, source.subfolders, source.quiet_for) == (
        ["*.xml", "b"],
        True,
        240,
    )
    assert (loaded.settings.parallel, loaded.settings.order, loaded.settings.retries) == (4, "name", 7)
    assert (source.after.action, loaded.destinations[""][1].path) == ("keep", "no: #[x")


@pytest.mark.parametrize("key", ["subfolders", "if_none", "quiet_for", "match", "marker"])
def test_an_unset_variable_is_named_at_its_line(project, key):
    assert project.mistake(config(source=f"{key}: ${{UNSET}}")).startswith(
        f"ferrybus.yaml:7: {key}: the environment variable UNSET is not set"
    )


@pytest.mark.parametrize("key", ["parallel", "order", "time_limit"])
def test_a_secret_in_the_wrong_place_is_not_quoted(project, key):
    assert "hunter2" not in project.mistake(config(extra=f"{key}: ${{BANK_PASSWORD}}"))


def test_a_nested_secret_without_a_value_is_reported_at_its_own_line(project):
    text = """\
        connections:
          bank:
            type: sftp
            host: a
            user: b
            password: c
            jump_hosts:
              - host: d
                user: e
                password: ${UNSET}
        """
    assert project.mistake(dedent(text)).startswith("ferrybus.yaml:10: password: the environment variable")


def test_a_run_needs_only_the_secrets_of_its_own_transfer(project, monkeypatch):
    monkeypatch.delenv("BANK_PASSWORD")
    path = project.write("ferrybus.yaml", BANK + "transfers:\n" + transfer() + TO_BANK.format("pay", "a", ""))
    assert "t" in load_config(path, only=["t"]).transfers
    with pytest.raises(ConfigError, match="BANK_PASSWORD is not set"):
        load_config(path, only=["pay"])
