"""What keeps the start of a command quick."""

import ctypes.util
import subprocess
import sys

import pytest

from ferrybus.cli.main import execute
from ferrybus.cli.shortcuts import asyncssh_import
from tests.support.project import config

HEAVY = """
    aioftp aiosmtplib asyncssh charset_normalizer cronsim cryptography fastapi holidays httpx jinja2 liquid lxml
    psutil psycopg pyrage regex rich watchfiles
    ferrybus.console ferrybus.routines.schedules ferrybus.service.cluster ferrybus.config.sections.housekeeping
    ferrybus.foundation.xml ferrybus.service.serve.monitors ferrybus.service.serve.serving ferrybus.service.workers
    ferrybus.log_addins ferrybus.monitor ferrybus.config.sections.console ferrybus.config.sections.inputs
    ferrybus.routines.tasks.transfer_replay ferrybus.transfer.actions.dry_run ctypes importlib.metadata
    ferrybus.transfer.continuous.folder_watcher ferrybus.transfer.actions.replay tempfile
"""
WATCHED_RUN = """
import gc, sys
from ferrybus.cli.main import main

try:
    main()
finally:
    print(gc.isenabled(), *sys.modules)
"""


def test_an_idle_local_run_imports_nothing_heavy_and_still_collects_garbage(project):
    project.write("ferrybus.yaml", config())
    (project.folder / "in").mkdir(exist_ok=True)
    command = [sys.executable, "-c", WATCHED_RUN, "run", "t"]
    outcome, state = subprocess.check_output(command, cwd=project.folder, text=True).splitlines()
    collects, *loaded = state.split()
    assert (outcome, collects) == ("t: nothing to do", "True")
    assert not set(loaded) & set(HEAVY.split())


def test_a_run_of_one_transfer_still_checks_housekeeping(project):
    project.write("ferrybus.yaml", config() + "housekeeping:\n  log: {errors: 5m}\n")
    outcome = project.ferrybus("run", "t")
    assert outcome.code == 2
    assert "errors: write 1d or more" in outcome.err


def test_help_lists_the_commands_that_were_not_named(capsys):
    with pytest.raises(SystemExit):
        execute(["--help"])
    assert "check the log's invariants" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("known", "library_path", "searched"),
    [
        ("libc.so.6 libnettle.so.8", "", ["nettle"]),
        ("libc.so.6 libnettle.so.8", "/opt/lib", ["oqs", "nettle"]),
        ("", "", ["oqs", "nettle"]),
    ],
)
def test_only_a_library_that_cannot_be_there_is_not_searched_for(monkeypatch, known, library_path, searched):
    asked = []
    monkeypatch.setattr(ctypes.util, "find_library", asked.append)
    monkeypatch.setattr(asyncssh_import, "_known_to_loader", known.encode)
    monkeypatch.setenv("LD_LIBRARY_PATH", library_path)
    asyncssh_import.shorten_search()
    for name in ("oqs", "nettle", "magic"):
        ctypes.util.find_library(name)
    assert asked == [*searched, "magic"]  # a plug-in's library may be where only Python's search finds it
