import pytest

from ferrybus.foundation.yaml_file import MAX_BYTES
from tests.support.project import config

SFTP = "connections:\n  bank:\n    type: sftp\n    host: 127.0.0.1\n    user: acme\n    "


@pytest.mark.parametrize("text", ["no", "on", "0123", "12:30", "1e3", "1.10", "0x1F", "2027-01-02", ".inf"])
def test_text_stays_text(project, text):
    transfer = project.load(config(to=text, extra=f"group: {text}")).transfers["t"]
    assert (transfer.destinations[""][1].path, transfer.settings.group) == (text, text)


def test_the_schema_gives_each_value_its_type(project):
    transfer = project.load(config(source="subfolders: yes", extra="parallel: '010'")).transfers["t"]
    assert (transfer.sources[""][1].subfolders, transfer.settings.parallel) == (True, 10)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\n", "  \n").rstrip().encode(),
        lambda text: f"---\n{text}...\n".encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(project, save):
    assert (
        project.load(save(config(to="lähtevät"))).transfer("t").destinations[""].settings.path == "lähtevät"
    )
    assert project.mistake(save(config(source="subfolders: maybe")).replace(b"---\n", b"")).startswith(
        "ferrybus.yaml:7: subfolders"
    )


@pytest.mark.parametrize(
    ("typed", "fix"),
    [
        ("match: *.xml", "single quotes"),
        ("match: [*.xml, *.csv]", "single quotes"),
        ("match: *", "single quotes"),
        ("match: !x", "single quotes"),
        ("marker: %Date%.done", "cannot start with %"),
        ("marker: {CP:x}", "single quotes"),
        ("marker: '{CP:x}'", "works only in a connection"),
        ("match: [${A}]", "single quotes"),
        ("match: “*.xml”", "curly quotes"),
        ("match: a.xml\xa0", "no-break space"),
        ("match:\xa0a.xml", "colon"),
        ("match: 'a.xml", "never closed"),
        ("match: [a, b", "not closed"),
        ("match:a.xml", "colon"),
        ("match: #*.xml", "has no value"),
        ("match: ~", "has no value"),
        ("marker: null", "has no value"),
        ("match: []", "is empty"),
        ("match:\t'a'\n\tmask: b", "tab"),
        (r'files: "C:\out"', "backslash"),
        (r'files: "\U99999999"', "backslash"),
        (r'files: "\ud800"', "backslash"),
        (r"files: C:\out", "Write / for"),
        ("files: $HOME/a", "write ${HOME}"),
        ("path: other", "'path' is repeated from line 5"),
        ("mtach: a", "Did you mean 'match'?"),
        ("quiet_for: 5", "a number and a unit"),
        ("if_none: Error", "Did you mean 'error'?"),
        ("match: \x1a", "control character"),
    ],
)
def test_a_slip_is_reported_at_its_line_with_the_fix(project, typed, fix):
    mistake = project.mistake(config(source=typed))
    assert mistake.startswith(("ferrybus.yaml:7: ", "ferrybus.yaml:8: ")[: 1 + typed.count("\n")])
    assert fix in mistake


@pytest.mark.parametrize(
    ("content", "line", "fix"),
    [
        ((config() + "# ä").encode("cp1252"), 10, "Save the file as UTF-8"),
        (config().replace("    ", "\t"), 3, "tab"),
        (config() + "---\na: b", 11, "second document"),
        (f"```yaml\n{config()}```", 1, "Markdown"),
        ("%YAML 1.3\n---\na: b", 1, "Remove the %YAML line"),
        ("- a", 1, "'key: value'"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(project, content, line, fix):
    mistake = project.mistake(content)
    assert mistake.startswith(f"ferrybus.yaml:{line}: ")
    assert fix in mistake


def test_anchors_share_settings_and_own_keys_win(project):
    text = "x-usual: &usual {quiet_for: 1m, after: keep}\n" + config(source="<<: *usual")
    source = project.load(text).transfer("t").source.settings
    assert (source.quiet_for, source.after.action) == (60, "delete")


def aliases(levels, width):
    lines = [f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * width)}]" for n in range(1, levels)]
    return "\n".join(["x-0: &a0 [x]", *lines, f"transfers: *a{levels - 1}"])


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        ("#" * (MAX_BYTES + 1), "over 4 MiB"),
        ("a: " + "[" * 100_000, "over 32 deep"),
        (aliases(990, 1), "over 32 deep"),
        (aliases(20, 9), "over 500,000 values"),
        ("a: &a [*a]", "alias"),
    ],
    ids=["size", "depth", "depth by aliases", "alias bomb", "loop"],
)
def test_input_past_a_limit_is_refused(project, content, limit):
    assert limit in project.mistake(content)


@pytest.mark.parametrize(
    "line",
    [
        "password: hunter2: x",
        "password:hunter2",
        "password hunter2: x",
        "password: [hunter2",
        "password: [hunter2]",
        "password: {hunter2}",
        "password: *hunter2",
        "password: |hunter2",
        "password: !hunter2",
        "password: @hunter2",
        "password: 'hunter2",
        r'password: "hunter2\q"',
        "password: hunter2${",
        "password: '{ECP:hunter2}'",
        "pasword: hunter2",
        "proxy: {type: http, host: a, port: 1, password: x,hunter2}",
    ],
)
def test_a_mistyped_password_is_never_quoted(project, line):
    mistake = project.mistake(SFTP + line + "\n")
    assert mistake.startswith("ferrybus.yaml:6: ")
    assert "hunter2" not in mistake


def test_a_loaded_configuration_does_not_print_its_passwords(project):
    loaded = project.load(SFTP + "password: hunter2\n")
    assert loaded.connections["bank"].settings.password.reveal() == "hunter2"
    assert "hunter2" not in repr(loaded)
