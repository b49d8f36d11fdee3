"""How a command starts and ends."""

import subprocess
import sys
from textwrap import dedent

import pytest

from ferrybus.cli.grammar import build_parser
from ferrybus.cli.main import execute
from tests.support.project import config

HEAVY = """
    aioftp aiokafka aiosmtplib apprise argon2 asyncssh azure botocore charset_normalizer cryptography email.policy
    fastapi faust h11 holidays httpcore httpx jinja2 liquid lxml paramiko psutil psycopg pyrage regex rich smbprotocol
    uvicorn watchfiles
    ferrybus.config.checks.mailboxes ferrybus.config.layers.sharing ferrybus.log_addins.runner
"""
WATCHED_RUN = """
import gc, sys
from ferrybus.cli.main import main

try:
    main()
finally:
    print(gc.isenabled(), *sys.modules)
"""
CARELESS_STEP = """
    import atexit
    from ferrybus.processing_steps import Step

    notes = open("notes.txt", "w")
    atexit.register(notes.write, " and bye")

    class Careless(Step):
        def process(self, file, context):
            notes.write(file.name)
            yield file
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


def test_help_lists_the_commands(capsys):
    with pytest.raises(SystemExit):
        execute(["--help"])
    assert "check the log's invariants" in capsys.readouterr().out


def test_a_command_is_parsed_the_same_without_the_later_ones():
    def commands(*first_word):
        return build_parser(*first_word)._subparsers._group_actions[0].choices

    whole = commands()
    assert len(commands("run")) < len(whole) == len(commands("no-such-command"))
    for name, parser in whole.items():
        assert commands(name)[name].format_help() == parser.format_help()


def test_a_run_closes_the_log(project):
    project.configure(source="if_none: error")
    assert project.start("run", "t").wait() == 1
    assert [name for name in project.names(".ferrybus") if name.startswith("log")] == ["log.sqlite"]


def test_a_file_that_a_plug_in_leaves_open_is_still_written(project):
    project.configure(extra="steps: [{type: 'mine:Careless'}]")
    project.write("plugins/mine.py", dedent(CARELESS_STEP))
    project.write("in/a.txt")
    assert project.start("run", "t").wait() == 0
    assert (project / "notes.txt").read_text() == "a.txt and bye"
