import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

SMTP = "smtp: {host: 127.0.0.1, from: bus@example.com}\n"
MONITOR = "monitors:\n  m:\n    to: ops@example.com\n"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('filter: EntryTyp = "Error"', "EntryType"),
        (
            "subject: 'a {{ count | plux: 1 }}'",
            "subject: line 1, column 14: there is no filter 'plux'. Did you mean",
        ),
        ('body: "a\\n {% if count %}"', "body: line 2, column"),
        ('body: "a\\n{{ count }"', "body: line 2, column"),
        ("body: \"{% include 'secret.txt' %}\"", "include"),
        ("body: \"{% liquid render 'secret.txt' %}\"", "render"),
        ("body: \"{{ a | match_first: '(' }}\"", "this pattern is wrong"),
        ("body_file: missing.liquid", "cannot read the template"),
        ("heartbeat: example.com/token", "heartbeat: write one line"),
        ("events: {type: xlm}", "Did you mean 'xml'?"),
        ("max_event: 3", "Did you mean 'max_events'?"),
        ("filter:", "has no value"),
    ],
)
def test_a_mistake_in_a_monitor_has_its_position(project, line, expected):
    mistake = project.mistake(f"{SMTP}{MONITOR}    {line}\n")
    assert mistake.startswith("ferrybus.yaml:5: ")
    assert expected in mistake
    assert project.ferrybus("monitor").code == project.ferrybus("serve").code == 2


def test_a_mistake_in_a_templates_file_is_shown_there(project):
    project.write("mail.liquid", "\ufeff<p>\r\n\r\n  {% fro e in events %}\r\n")
    mistake = project.mistake(f"{SMTP}{MONITOR}    body_file: mail.liquid\n")
    assert mistake.startswith("mail.liquid:3: column 6: ")
    project.write("mail.liquid", "<p>".encode("utf-16"))
    assert "Save it as UTF-8" in project.mistake()
    project.write("mail.liquid", "\ufeff \r\n")
    assert "is empty. Put the template in it" in project.mistake()
    project.write("mail.liquid", "a" * (2**20 + 1))
    assert "is over 1 MiB" in project.mistake()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (MONITOR, "monitors need a mail server"),
        (SMTP.replace("}", ", tls: none, user: a, password: b}"), "in the clear"),
        (SMTP.replace("}", ", user: a, password: '${NOT_SET}'}"), "NOT_SET"),
        (SMTP.replace("}", ", ca_file: ferrybus.yaml}"), "holds no certificate"),
        (SMTP.replace("127.0.0.1", "'mail.example:587'"), "The port goes in 'port'"),
        (SMTP + MONITOR.replace("ops@", "ops "), "is not a mail address"),
        (SMTP + MONITOR.replace("ops@", "a@example.com b@"), "is not a mail address"),
    ],
)
def test_mail_settings_that_cannot_work_are_refused(project, text, expected):
    assert expected in project.mistake(text)


def test_recipients_are_read_as_people_write_them(project):
    to = """'a@example.com; "Bo, B." <b@Example.com>, c@bücher.example;a@example.com;'"""
    config = project.load(SMTP + MONITOR.replace("ops@example.com", to))
    assert config.monitors["m"].settings.to == ["a@example.com", "b@example.com", "c@xn--bcher-kva.example"]


@pytest.mark.parametrize("wrong", [{"smtp": {"port": "none"}}, {"filter": "Nonsense"}, {"events": None}])
def test_a_wrong_section_only_warns_a_run_and_loses_no_event(site, wrong):
    site.configure(**wrong)
    site.project.write("in/a.txt")
    site.log("trouble")
    outcome = site.ferrybus("run", "t")
    assert (outcome.code, site.project.names("out"), site.mails) == (0, ["a.txt"], [])
    assert outcome.err.startswith("warning: ferrybus.yaml:")
    site.configure()
    assert "> trouble" in site.monitor()[0].text


def test_a_wrong_template_does_not_keep_a_runs_failure_from_being_mailed(site):
    site.configure(subject="{% if %}")
    site.block("a.txt")
    assert "warning: monitor errors: The template for the subject failed" in site.ferrybus("run", "t").err
    assert site.mails[0].subject.startswith("t is failing")


def test_the_schema_knows_these_sections(project):
    schema = Draft202012Validator(project.ferrybus("schema", "--json").json[0])
    good = f"{SMTP}{MONITOR}    events: {{type: xml, path: a.xml}}\n"
    verdicts = [
        schema.is_valid(YAML(typ="safe").load(good.replace(*change)))
        for change in (("", ""), ("path", "pat"), ("from", "sender"), ("to:", "too:"))
    ]
    assert verdicts == [True, False, False, False]
