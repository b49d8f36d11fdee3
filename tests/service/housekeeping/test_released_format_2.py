"""`released_2/` is a state folder in log format 2, as 0.2.0 left it when killed before a rename. Never make it anew."""

import os
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
from argon2 import PasswordHasher

from ferrybus.service.accounts.tokens import find_token
from ferrybus.service.accounts.users import find_user

RELEASED = Path(__file__).with_name("released_2")
WRITTEN = datetime(2027, 1, 1, 5, tzinfo=UTC)
MODIFIED = 1798772400_500000000
TOKEN = "fbt_e5ace95e3b16_be08362e00ec33424b567d4c282fc15ed205ec13854bf781"


@pytest.fixture
def released(site):
    shutil.copytree(RELEASED / "out", site / "out")
    site.write("ferrybus.yaml", (RELEASED / "ferrybus.yaml").read_text())
    (site / ".ferrybus").mkdir()
    with closing(sqlite3.connect(site / ".ferrybus/log.sqlite")) as log:
        log.executescript((RELEASED / "log.sql").read_text().replace("/srv/bridge", str(site.folder)))
    for path, name in (("in/cut.txt", "cut"), ("kept/kept.txt", "kept")):
        os.utime(site.write(path, f"the {name} file"), ns=(MODIFIED, MODIFIED))
    site.offset = WRITTEN - datetime.now(UTC)
    return site


def test_the_staged_file_goes_once_and_the_kept_one_not_again(released):
    assert len(released.events()) == (RELEASED / "log.sql").read_text().count('INSERT INTO "events"')
    released.write("in/next.txt", "next")
    released.ok("run", "cut")
    released.ok("run", "kept")
    released.ok("verify")
    assert released.files("out") == {"1-cut.txt": b"the cut file", "2-next.txt": b"next"}
    assert (released.files("in"), (released / "copies").exists()) == ({}, False)


def test_users_tokens_and_pauses_hold(released):
    user = released.on_log(lambda log: find_user(log, "operator"))
    assert PasswordHasher().verify(user.password_hash, "a long test password")
    assert (user.role, released.on_log(lambda log: find_token(log, TOKEN)).name) == ("operator", "reader")
    assert "is paused" in released.ferrybus("run", "nightly").err
    released.ok("resume", "nightly")
    released.ok("run", "nightly")
    assert len(released.events("routine.finished")) == 2
