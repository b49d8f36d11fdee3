"""The pages on using ferrybus say what the code does."""

import json
import re
import runpy
import shutil
import subprocess
from pathlib import Path
from textwrap import indent

import pytest

from ferrybus.bus.events import Event
from ferrybus.foundation.macros import ALL_MACROS
from tests.support.certificates import Certificate
from tests.support.gnupg import gnupg
from tests.support.project import COMMAND, REPOSITORY, config

DOCS = REPOSITORY / "docs"
PAGES = {path.stem: path for path in [REPOSITORY / "README.md", *sorted(DOCS.glob("*/*.md"))]}
PLUGINS = REPOSITORY / "examples/own-plugins"
PATH = f"{Path(COMMAND).parent}:/usr/bin:/bin"
SOURCE = "source: {type: file, path: in, after: delete}\n"
PARTNERS = """\
connections:
  bank: {type: file, path: bank, data: {shop: "001", customer: acme, format: bank}}
groups: {shops: [bank]}
"""
BUS = "Endpoint=sb://acme.example/;SharedAccessKeyName=name;SharedAccessKey=c2VjcmV0"
VARIABLES = {
    "TEAMS_URL": "workflows://teams.invalid/flow/signature",
    **dict.fromkeys(("ORDERS_BUS", "LOG_BUS", "HEAD_OFFICE_BUS"), BUS),
    "ALERT_URL": "https://alerts.example",
    "LAKE_KEY": "c2VjcmV0",
    "PARTNER_SAS": "sv=2024-11-04&sig=c2VjcmV0",
}
SHEET = """<stylesheet version="1.0" xmlns="http://www.w3.org/1999/XSL/Transform">
<param name="customer"/><param name="created"/><param name="shop"/></stylesheet>"""
FILES = {
    **dict.fromkeys(("to-bank.xsl", "sheets/bank.xsl"), SHEET),
    **dict.fromkeys(
        ("order.xsd", "schemas/pain.001.xsd"), '<schema xmlns="http://www.w3.org/2001/XMLSchema"/>'
    ),
    **dict.fromkeys(("book.sh", "convert.py"), "#!/bin/sh\n"),
    "keys/known_hosts": "",
    "keys/north.pub": "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + "A" * 43,
    "bank-password": "secret",
}


def page(name):
    return PAGES[name].read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.MULTILINE | re.DOTALL)


def test_the_reference_is_current():
    assert page("settings") == runpy.run_path(DOCS / "make_reference.py")["render"](), "run: make reference"


def completed(text):
    """A whole configuration around a block that shows only a part of one."""
    if text.startswith("type:"):
        return f"{PARTNERS}routines:\n  r:\n    tasks:\n      t:\n{indent(text, ' ' * 8)}"
    if text.startswith(("source:", "steps:")):
        source = "" if text.startswith("source:") else SOURCE
        keys = f"{source}destination: {{connection: bank}}\n{text}"
        return f"{PARTNERS}transfers:\n  t:\n{indent(keys, ' ' * 4)}"
    return text.replace("# ...", f"{SOURCE}    destination: {{type: file, path: out}}")


def provide_for(text, project, monkeypatch):
    """Everything that a block names, and leaves to its reader."""
    for name in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(name, VARIABLES.get(name, "secret"))
    shutil.copytree(PLUGINS / "plugins", project / "plugins")
    project.write("plugins/errors.py", blocks("addins", "python")[0])
    for name, content in FILES.items():
        project.write(name, content).chmod(0o700)
    Certificate(project.folder, "made")
    for name in ("privkey.pem", "keys/id_ed25519", "keys/gate"):
        shutil.copy(project / "made.key", project / name)
    shutil.copy(project / "made.pem", project / "fullchain.pem")
    if encrypted := re.findall(r"\{ECP:(\w+)\}", text):
        project.write("ferrybus.yaml", config())
        assert project.ferrybus("secret", "init").code == 0
        for key in encrypted:
            subprocess.run([COMMAND, "secret", "set", key], input=b"secret", check=True)
    if "pgp_" in text:
        with gnupg() as gpg:
            for name in ("acme", "bank", "bank-next"):
                gpg.make(name, passphrase="secret" if name == "acme" else "")
            for key in (*gpg.home.glob("*.asc"), gpg.home / "acme.key"):
                shutil.copy(key, project / "keys")


def configurations():
    for name in PAGES:
        for number, text in enumerate(blocks(name, "yaml"), 1):
            if not text.startswith("scrape_configs:") and text != blocks("tasks", "yaml")[0]:
                yield pytest.param(text, id=f"{name}-{number}")


@pytest.mark.parametrize("text", list(configurations()))
def test_the_yaml_on_a_page_is_valid(project, monkeypatch, text):
    """But for Prometheus's, and the routine that test_task_classes.py compares with its example."""
    provide_for(text, project, monkeypatch)
    if "\nenvironments:" in text:
        monkeypatch.setenv("FERRYBUS_ENV", "test")
    loaded = project.load(completed(text))  # not `check`, which would call the database that a page names
    assert not [*loaded.warnings, *loaded.mail_warnings]


def test_the_commands_of_the_quickstart_move_a_file_and_schedule_the_next(project):
    _, moving, scheduling = blocks("quickstart", "sh")
    script = moving + scheduling.replace("ferrybus serve", "ferrybus schedule example")
    subprocess.run(["sh", "-ec", script], env={"PATH": PATH}, check=True)
    assert project.files("first/inbox") == project.files("first/sent") == {"hello.txt": b"hello\n"}
    assert project.names("first/outbox") == ["again.txt"]


def test_the_page_on_addins_leads_from_nothing_to_a_working_one(project):
    project.write("plugins/errors.py", blocks("addins", "python")[0])
    project.write("ferrybus.yaml", blocks("addins", "yaml")[0])
    printed = subprocess.check_output(["sh", "-ec", blocks("addins", "sh")[0]], env={"PATH": PATH}, text=True)
    assert printed.endswith(blocks("addins", "text")[0])
    assert "started" not in printed


def test_the_code_on_the_plug_in_page_is_that_of_the_example():
    files = ("plugins/split.py", "plugins/table.py", "test_table.py")
    assert blocks("plugins", "python") == [(PLUGINS / name).read_text() for name in files]


def test_every_macro_is_explained():
    assert set(re.findall(r"`%(\w+)(?::\w+)?%`", page("configuration"))) == ALL_MACROS


def test_the_event_on_the_commands_page_has_the_real_keys():
    (shown,) = blocks("commands", "json")
    assert list(json.loads(shown)) == list(Event(type="a.b", message="").as_json())


def test_every_command_is_listed(project):
    offered = re.findall(r"^    ([a-z-]+)  ", project.ferrybus("--help").out, re.MULTILINE)
    table = page("commands").split("\n## ")[1]
    first_cells = "".join(re.findall(r"^\|(.*?)\|", table, re.MULTILINE))
    assert sorted(re.findall(r"`([a-z-]+)`", first_cells)) == sorted(offered)


def test_the_readme_leads_to_every_page():
    table = page("README").split("## Documentation")[1]
    assert {DOCS / each for each in re.findall(r"\(docs/([\w/-]+\.md)", table)} == set(DOCS.rglob("*.md"))


def test_every_link_between_pages_leads_somewhere():
    for path in [*REPOSITORY.glob("*.md"), *DOCS.rglob("*.md"), REPOSITORY / "examples/README.md"]:
        for target, anchor in re.findall(
            r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", path.read_text(encoding="utf-8")
        ):
            linked = path.parent / (target or path.name)
            assert linked.exists(), f"{path.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
                assert anchor in slugs, f"{path.name} links to {target}#{anchor}"
