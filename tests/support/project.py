"""A folder with a configuration in it, used as a user would."""

import json
import subprocess
import sys
from pathlib import Path
from textwrap import dedent, indent
from typing import NamedTuple

import pytest

from ferrybus.cli.main import execute
from ferrybus.config.checks.cross_checks import load_config
from ferrybus.foundation.errors import ConfigError

REPOSITORY = Path(__file__).parents[2]
COMMAND = str(Path(sys.executable).with_name("ferrybus"))


def transfer(name="t", *, source="", destination="", extra="", path="in", after="delete", to="out"):
    """One transfer between local folders, to stand under `transfers:`.

    Under that line, `source` begins on line 7. Without `source`, `destination` begins on line 10 and, without
    that too, so does `extra`.
    """

    def block(text, depth):
        return indent(dedent(text).strip("\n") + "\n", " " * depth) if text else ""

    return (
        f"  {name}:\n    source:\n      type: file\n      path: {path}\n      after: {after}\n{block(source, 6)}"
        f"    destination:\n      type: file\n      path: {to}\n{block(destination, 6)}{block(extra, 4)}"
    )


def config(**parts):
    return "transfers:\n" + transfer(**parts)


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Project:
    def __init__(self, folder, capsys):
        self.folder = folder
        self._capsys = capsys
        self._processes = []

    def __truediv__(self, name):
        return self.folder / name

    def write(self, name, content="content"):
        path = self / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def configure(self, *, source="", **parts):
        """One transfer `t` from `in` to `out`, which does not wait."""
        (self / "in").mkdir(exist_ok=True)
        self.write("ferrybus.yaml", config(source=f"quiet_for: 0\n{source}", **parts))

    def load(self, text=None):
        if text is not None:
            self.write("ferrybus.yaml", text)
        return load_config(self / "ferrybus.yaml")

    def mistakes(self, text=None):
        with pytest.raises(ConfigError) as caught:
            self.load(text)
        return [str(each) for each in caught.value.problems]

    def mistake(self, text=None):
        (only,) = self.mistakes(text)
        return only

    def ferrybus(self, *arguments):
        self._capsys.readouterr()
        try:
            code = execute([str(each) for each in arguments])
        except SystemExit as leaving:
            code = leaving.code
        return Outcome(code, *self._capsys.readouterr())

    def start(self, *arguments, **options):
        """The installed command, in a process that ends with the test."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        self._processes.append(subprocess.Popen([COMMAND, *arguments], cwd=self.folder, **options))
        return self._processes[-1]

    def names(self, folder):
        return sorted(path.name for path in (self / folder).glob("*"))

    def files(self, folder="."):
        root = self / folder
        return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}

    def close(self):
        for process in self._processes:
            with process:
                process.kill()


@pytest.fixture
def project(tmp_path, capsys, monkeypatch):
    folder = tmp_path.resolve() / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.delenv("FERRYBUS_CONFIG", raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))  # loading plug-ins adds to it
    made = Project(folder, capsys)
    yield made
    made.close()
