"""The pages on using ferrybus say what the code does."""

import json
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

from ferrybus.bus.events import Event
from ferrybus.foundation.macros import ALL_MACROS
from tests.support import project as support
from tests.support.project import COMMAND, REPOSITORY, config

DOCS = REPOSITORY / "docs"
PLUGINS = REPOSITORY / "examples/own-plugins"
project = support.project  # the fixture


def page(name):
    return (DOCS / f"{name}.md").read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.MULTILINE | re.DOTALL)


def test_the_reference_is_current():
    assert page("reference") == runpy.run_path(DOCS / "make_reference.py")["render"](), "run: make reference"


@pytest.mark.parametrize("name", ["quickstart", "configuration", "plugins", "content"])
def test_the_yaml_on_a_page_is_valid(project, monkeypatch, name):
    monkeypatch.setenv("BANK_PASSWORD", "secret")
    shutil.copytree(PLUGINS / "plugins", project / "plugins")
    assert blocks(name, "yaml")
    for text in blocks(name, "yaml"):
        assert project.load(config(extra=text) if text.startswith("steps:") else text).transfers


def test_the_yaml_on_the_page_on_groups_is_valid(project):
    (text,) = blocks("connections", "yaml")
    assert len(project.load(text.replace("key_file: keys/id_ed25519", "password: x")).parts("sales")) == 2


def test_the_commands_of_the_quickstart_move_a_file(project):
    path = f"{Path(COMMAND).parent}:/usr/bin:/bin"
    subprocess.run(["sh", "-ec", blocks("quickstart", "sh")[1]], env={"PATH": path}, check=True)
    assert project.files("first/inbox") == project.files("first/sent") == {"hello.txt": b"hello\n"}


def test_the_page_on_addins_leads_from_nothing_to_a_working_one(project):
    project.write("plugins/errors.py", blocks("addins", "python")[0])
    project.write("ferrybus.yaml", blocks("addins", "yaml")[0])
    path = f"{Path(COMMAND).parent}:/usr/bin:/bin"
    printed = subprocess.check_output(["sh", "-ec", blocks("addins", "sh")[0]], env={"PATH": path}, text=True)
    assert printed.endswith(blocks("addins", "text")[0])
    assert "started" not in printed


def test_the_code_on_the_plug_in_page_is_that_of_the_example():
    files = ("plugins/split.py", "plugins/table.py", "test_table.py")
    assert blocks("plugins", "python") == [(PLUGINS / name).read_text() for name in files]


def test_every_macro_is_explained():
    assert set(re.findall(r"`%(\w+)%`", page("configuration"))) == ALL_MACROS


def test_the_event_on_the_commands_page_has_the_real_keys():
    (shown,) = blocks("commands", "json")
    assert list(json.loads(shown)) == list(Event(type="a.b", message="").as_json())


def test_every_link_between_pages_leads_somewhere():
    for path in [*REPOSITORY.glob("*.md"), *DOCS.glob("*.md"), REPOSITORY / "examples/README.md"]:
        for target, anchor in re.findall(
            r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", path.read_text(encoding="utf-8")
        ):
            linked = path.parent / (target or path.name)
            assert linked.exists(), f"{path.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
                assert anchor in slugs, f"{path.name} links to {target}#{anchor}"
