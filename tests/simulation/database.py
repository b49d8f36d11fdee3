"""The log in PostgreSQL, and its backup as the manual describes it: a dump, and then the content folder."""

import os
import shutil
import subprocess

from tests.support.postgres_log import empty_log, shared_server

VARIABLE = "SIMULATED_LOG"


def start():
    """Before time is simulated, as the server takes real time to start."""
    os.environ[VARIABLE] = empty_log()


def back_up(state, folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    _client("pg_dump", "--schema=ferrybus", "--format=custom", "--compress=0", f"--file={folder / 'dump'}")
    shutil.copytree(state, folder / "state", ignore=shutil.ignore_patterns("backups"))


def restore(state, folder):
    empty_log()
    _client("pg_restore", "--exit-on-error", "--single-transaction", folder / "dump")
    shutil.rmtree(state)
    shutil.copytree(folder / "state", state)


def _client(name, *arguments):
    subprocess.run(
        [shared_server().program(name), f"--dbname={os.environ[VARIABLE]}", *arguments], check=True
    )
