import hashlib
import json
import os
import re
import tracemalloc
from contextlib import closing
from pathlib import Path

import pytest

from ferrybus.foundation.errors import Stopped
from ferrybus.foundation.programs import TAIL_BYTES, Program, Tail
from tests.routines.tasks.test_support import routine, run, shop
from tests.support import project as support
from tests.support.servers import wait_until

project = support.project  # the fixture
ARGUMENTS = "#!/bin/sh\nprintf '[%s]' \"$@\"\n"
# A child, one in a session of its own, and an orphan. None of them heeds TERM.
TREE = """trap '' TERM
sleep 60 & echo $! >>pids
setsid sleep 60 & echo $! >>pids
(setsid sleep 60 & echo $! >>pids)
echo $$ >>pids; touch ready; wait
"""


def program(project, content=ARGUMENTS, name="book.sh"):
    project.write(name, content).chmod(0o755)


def living(project):
    return [pid for pid in (project / "pids").read_text().split() if Path("/proc", pid).exists()]


def test_arguments_take_macros_and_data_and_stay_text(project):
    program(project)
    value = "a b; touch x $(touch y) %Date% '"
    command = ["./book.sh", "{CP:/v}", "%Year%", "+%Y%m%d", "%%Date%%", "%SourceConnection%", "", "ä"]
    found = run(project, shop(v=value), t={"type": "shell", "connection": "shop", "command": command})["t"]
    assert re.fullmatch(
        re.escape(f"[{value}][YEAR][+%Y%m%d][%Date%][shop][][ä]").replace("YEAR", r"\d{4}"),
        found["data"]["output"],
    )


@pytest.mark.slow_except("./book.sh a 'b; c'-[a][b; c]")
@pytest.mark.parametrize(
    ("command", "output"),
    [("./book.sh a 'b; c'", "[a][b; c]"), ("./my book.sh", "[]"), ("sh book.sh 1", "[1]")],
)
def test_a_command_in_one_string_is_read_as_meant(project, command, output):
    program(project)
    program(project, name="my book.sh")
    assert run(project, t={"type": "shell", "command": command})["t"]["data"]["output"] == output


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"command": "cat a | wc"}, "Write 'script'"),
        ({"command": "rm *.tmp"}, "Write 'script'"),
        ({"command": ["cat", "a", ">", "b"]}, "Write 'script'"),
        ({"command": "echo {CP:/v}"}, "write a list"),
        ({"command": ["./book.sh a"]}, "Put a comma"),
        ({"command": ["book.sh"]}, "Write ./book.sh"),
        ({"command": ["./nothing.sh"]}, "there is no program"),
        ({"command": ["sh", "nothing.sh"]}, "there is no script"),
        ({"command": ["./ferrybus.yaml"]}, "chmod +x"),
        ({"command": ["echo", "%Daet%"]}, "Did you mean '%Date%'?"),
        ({"command": ["rm", "{CP:/option}"]}, "Put -- before it"),
        ({"command": ["bash", "-ec", "echo {CP:/v}"]}, "under 'env'"),
        ({"command": ["sh", "-c", "echo ${PATH}"]}, "under 'env'"),
        ({"script": "echo {CP:/v}"}, "under 'env'"),
        ({"script": "echo %Date%"}, "under 'env'"),
        ({"script": "echo {ECP:key}"}, "under 'env'"),
        ({"script": "env", "env": {"A": "${NOT_SET_ANYWHERE}"}}, "is not set"),
        ({}, "'command' is missing"),
    ],
)
def test_check_refuses_with_the_fix(project, settings, fix):
    program(project)
    task = {"type": "shell", "connection": "shop"} | settings
    assert fix in project.mistake(routine(shop(v="a b", option="-rf"), t=task))


@pytest.mark.parametrize(
    ("content", "fix"),
    [
        ("#!/bin/sh\r\necho\r\n", "Save it with LF"),
        ("#!/bin/sh\necho\r\n", "Save it with LF"),
        ("\ufeff#!/bin/sh\necho\n", "without a BOM"),
        ("#!/bin/sh\necho\n".encode("utf-16"), "without a BOM"),
    ],
)
@pytest.mark.parametrize("command", ["[./book.sh]", "[sh, book.sh]"])
def test_check_notices_a_script_saved_on_windows(project, content, fix, command):
    program(project, content)
    assert fix in project.mistake(routine(t=f"{{type: shell, command: {command}}}"))


def test_a_script_sees_only_its_own_variables_and_its_secrets_are_starred(project, monkeypatch):
    monkeypatch.setenv("BANK_PASSWORD", "of-the-bank")
    monkeypatch.setenv("TOKEN", "$(touch x)-token")
    script = (
        'env >seen; printf %s "${KEY%-*}"; sleep 0.05; echo "-token $MODE"; echo "$KEY" >&2; false; touch on'
    )
    found = run(project, t={"type": "shell", "script": script, "env": {"KEY": "${TOKEN}", "MODE": "live"}})[
        "t"
    ]
    assert found["data"] == {"exit_code": 1, "output": "******** live", "error_output": "********"}
    assert found["detail"] == "the script ended with exit code 1: ********"
    seen = dict(line.split("=", 1) for line in (project / "seen").read_text().splitlines())
    assert (seen["KEY"], seen["FERRYBUS_TASK"], seen["FERRYBUS_ATTEMPT"]) == ("$(touch x)-token", "t", "1")
    assert not {"BANK_PASSWORD", "TOKEN"} & set(seen)
    assert not {"x", "on"} & set(project.names("."))


def test_no_part_of_a_secret_is_left_where_the_tail_begins():
    for padding in range(TAIL_BYTES - 10, TAIL_BYTES + 2):
        tail = Tail(["SECRETS"])
        for chunk in (b"." * 9000 + b"SEC", b"R", b"ETS" + b"." * padding):
            tail.add(chunk)
        assert set(str(tail)) <= set("….*")


def test_exit_codes_give_end_states(project):
    codes = {"1": "succeeded", "3": "empty"}
    scripts = {"a": "exit 0", "b": "exit 1", "c": "exit 3", "d": "exit 4", "e": "kill -SEGV $$"}
    scripts["f"] = "#!/bin/bash\n(exit 5) | cat"
    tasks = {name: {"type": "shell", "script": each, "exit_codes": codes} for name, each in scripts.items()}
    found = run(project, **tasks)
    assert [found[name]["state"] for name in scripts] == ["succeeded", "succeeded", "empty", *["failed"] * 3]
    assert "signal 11" in found["e"]["detail"]
    assert found["e"]["interrupted"]


def test_a_time_limit_fails_a_program_that_cleans_up_and_says_zero(project):
    script = "trap 'touch cleaned; exit 0' TERM; sleep 60 & wait"
    found = run(project, t={"type": "shell", "script": script, "time_limit": "1s"})["t"]
    assert (found["state"], found["detail"]) == ("failed", "stopped at its time_limit of 1 s")
    assert (project / "cleaned").exists()


def test_stopping_kills_the_whole_tree(project):
    running = Program(["sh", "-c", TREE], project.folder, should_stop=(project / "ready").exists, grace=0.1)
    with pytest.raises(Stopped):
        list(running.stream())
    assert living(project) == []


def test_nothing_outlives_a_killed_ferrybus(project):
    project.write("ferrybus.yaml", routine(t={"type": "shell", "script": TREE}))
    process = project.start("run", "r")
    wait_until((project / "ready").exists, "the script")
    assert len(living(project)) == 4
    process.kill()
    wait_until(lambda: not living(project), "the tree to end")


def test_background_processes_that_hold_the_pipes_do_not_hang_the_task(project):
    script = "sleep 600 & echo $! >pids; setsid sleep 600 & echo $! >>pids; echo done"
    found = run(project, t={"type": "shell", "script": script})["t"]
    assert (found["state"], found["data"]["output"]) == ("succeeded", "done")
    wait_until(lambda: not living(project), "the daemon to end with its task")


def test_a_stream_passes_through_a_program_in_little_memory(project):
    block, sent, got = os.urandom(2**18), hashlib.sha256(), hashlib.sha256()
    running = Program(["tee", "/dev/stderr"], project.folder)
    tracemalloc.start()
    for chunk in running.stream(sent.update(block) or block for _ in range(128)):
        got.update(chunk)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (running.code, got.digest()) == (0, sent.digest())
    assert peak < 4 * 2**20
    assert len(json.dumps(str(running.error_output))) < 7 * TAIL_BYTES


def test_a_program_may_stop_reading_and_its_reader_may_stop_too(project):
    endless = iter(lambda: b"x" * 4096, None)
    assert b"".join(Program(["head", "-c3"], project.folder).stream(endless)) == b"xxx"
    with closing(Program(["sh", "-c", "echo $$ >pids; exec yes"], project.folder).stream()) as chunks:
        next(chunks)
    assert living(project) == []
