import pytest

from tests.support.project import config

SHOUT = '''
from ferrybus.processing_steps import Output, Settings, Step

class ShoutSettings(Settings):
    times: int = 1
    """How many marks to add."""

class Shout(Step):
    """Raises its voice."""

    settings: ShoutSettings

    def process(self, file, context):
        yield Output(file.name, file.read().upper() + b"!" * self.settings.times)
'''
DROP_BOX = """
from ferrybus.endpoints import BlockingFolderEndpoint, Entry

class DropBox(BlockingFolderEndpoint):
    address = "dropbox://"

    def list(self, folder):
        return [Entry(path.name, path.stat().st_size) for path in self.settings.config_folder.glob("box/*")]

    def read(self, path, *, offset=0, size=None):
        yield (self.settings.config_folder / path).read_bytes()[offset:]

    def write(self, path, chunks, *, replace):
        with open(self.settings.config_folder / path, "wb" if replace else "xb") as file:
            file.writelines(chunks)
"""


def shouted(project, type):
    project.configure(extra=f"steps: [{{type: '{type}', times: 2}}]")
    project.write("in/a.txt", "hello")
    assert project.ferrybus("run", "t").code == 0
    return (project / "out/a.txt").read_text()


@pytest.mark.parametrize("module", ["mine", "csv", "my-steps"])
def test_a_step_loads_from_the_plugins_folder(project, module):
    project.write(f"plugins/{module}.py", SHOUT)
    assert shouted(project, f"{module}:Shout") == "HELLO!!"
    listed = {"kind": "step", "type": f"{module}:Shout", "about": "Raises its voice.", "error": None}
    assert listed in project.ferrybus("plugins", "--json").json


def test_a_plug_in_can_import_its_neighbour(project):
    project.write("plugins/_shared_by_test.py", SHOUT)
    project.write("plugins/mine.py", "from _shared_by_test import Shout\nclass Mine(Shout): pass")
    assert shouted(project, "mine:Mine") == "HELLO!!"


@pytest.mark.parametrize("type", ["acme_steps.loud:Shout", "shout"])
def test_an_installed_step_loads_by_module_or_entry_point(project, monkeypatch, type):
    project.write("site/acme_steps/loud.py", SHOUT)
    project.write("site/acme-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: acme\nVersion: 1\n")
    points = "[ferrybus.steps]\nshout = acme_steps.loud:Shout\nxslt = acme_steps.loud:Shout\n"
    project.write("site/acme-1.dist-info/entry_points.txt", points)
    monkeypatch.syspath_prepend(project / "site")
    assert shouted(project, type) == "HELLO!!"
    about = {each["type"]: each["about"] for each in project.ferrybus("plugins", "--json").json}
    assert about["shout"] == "Raises its voice." != about["xslt"]


def test_the_settings_of_a_plug_in_are_checked_like_any_others(project):
    project.write("plugins/mine.py", SHOUT)
    assert project.mistake(config(extra="steps: [{type: 'mine:Shout', tims: 2}]")) == (
        "ferrybus.yaml:10: 'tims' is not a setting here. Did you mean 'times'?"
    )


def test_a_blocking_endpoint_is_asked_only_for_what_it_can_do(project):
    project.write("plugins/mine.py", DROP_BOX)
    project.write("in/a.txt", "hello")
    (project / "box").mkdir()
    local, box = "type: file, path: in, quiet_for: 0", "type: 'mine:DropBox', path: box"
    text = "transfers:\n  t: {{source: {{{}, after: delete}}, destination: {{{}}}}}"
    assert "cannot remove files. Use 'keep'" in project.mistake(text.format(box, "type: file, path: out"))
    assert "Set 'publish: direct'" in project.mistake(text.format(local, box))
    project.write("ferrybus.yaml", text.format(local, box + ", publish: direct"))
    assert project.ferrybus("run", "t").code == 0
    assert (project.files("box"), project.files("in")) == ({"a.txt": b"hello"}, {})


VALIDATOR = "    def model_post_init(self, context):\n        raise KeyError('oops')\nclass Shout("
BROKEN = {
    "syntax": ("def (", "mine.py, line 1"),
    "import": ("import absent_library", "No module named 'absent_library'"),
    "raises": ("\n1 / 0", "mine.py, line 2"),
    "exits": ("raise SystemExit(0)", "SystemExit"),
    "class": (SHOUT.replace("Shout(", "Shouts("), "Did you mean 'Shouts'?"),
    "method": (SHOUT.replace("def process", "def proces"), "lacks these methods: process"),
    "annotation": (SHOUT.replace(": ShoutSettings", ": 'Absent'"), "Absent"),
    "model": (SHOUT.replace(": ShoutSettings", ": dict"), "subclass of Settings"),
    "field": (SHOUT.replace("times: int", "times: Step"), "cannot check these settings"),
    "validator": (SHOUT.replace("class Shout(", VALIDATOR), "oops"),
    "init": (SHOUT + "    def __init__(self): pass", "cannot set up this step"),
    "check": (SHOUT + "    def check(self): raise OSError('no licence')", "no licence"),
    "folders": (SHOUT + "    def local_folders(self, macros): 1 / 0", "ZeroDivisionError"),
}


@pytest.mark.slow_except("syntax", "validator")
@pytest.mark.parametrize(("code", "cause"), BROKEN.values(), ids=BROKEN)
def test_a_broken_plug_in_is_a_mistake_of_only_those_who_use_it(project, code, cause):
    project.write("plugins/mine.py", code)
    assert cause in project.mistake(config(extra="steps: [{type: 'mine:Shout'}]"))
    project.configure()
    assert [project.ferrybus(command).code for command in ("check", "plugins", "schema")] == [0, 0, 0]


@pytest.mark.parametrize(
    ("type", "fix"), [("absent:Step", "add plugins/absent.py"), ("../x:Step", "Write module:Class")]
)
def test_a_type_that_leads_nowhere_says_what_to_write(project, type, fix):
    assert fix in project.mistake(config(extra=f"steps: [{{type: '{type}'}}]"))


def test_the_listing_says_why_a_module_cannot_be_used(project):
    project.write("plugins/mine.py", "1 / 0")
    (broken,) = [each for each in project.ferrybus("plugins", "--json").json if each["error"]]
    assert broken["type"] == "mine"
    assert "ZeroDivisionError" in broken["error"]
