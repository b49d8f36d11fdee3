"""The short form of `python -m tests.simulation`, the stories that once failed, and proof that it can fail."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation.__main__ import CANNOT_MOUNT
from tests.support.postgres_log import shared_server
from tests.support.servers import skip_or_fail

HERE = Path(__file__).parent
ACROSS_A_RESTORE = """
Configuration(log='postgresql', approval='all')
put()
run()
ask_for_approval(name='dana')
wait_long(hours=264)
housekeeping()
housekeeping(routine='content')
back_up()
ask_for_approval(name='sam')
killed_run(at='after commit file.staged')
run()
restore()
housekeeping()
"""
OVERTAKEN = """
Configuration(replies=True)
answer(held_back=True)
answer(codes=['RJCT'])
"""


def simulate(*arguments, sabotage=None):
    start = ["-c", f"{sabotage}\nimport sys, tests.simulation.__main__ as it\nsys.exit(it.main())"]
    command = [sys.executable, *(start if sabotage else ["-m", "tests.simulation"]), *map(str, arguments)]
    done = subprocess.run(command, cwd=HERE.parents[1], capture_output=True, text=True, check=False)
    if done.returncode == CANNOT_MOUNT:
        skip_or_fail(done.stderr)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.slow
def test_in_random_stories_every_file_is_delivered_once_or_visibly_is_not():
    code, output = simulate("--events", 1500)
    assert code == 0, output
    assert "1500 events in 30 stories, 0 failed" in output


@pytest.mark.slow
def test_so_it_is_with_approvals_and_the_log_in_postgresql(tmp_path):
    shared_server()  # which skips the test if PostgreSQL is not installed
    (story := tmp_path / "restore.story").write_text(ACROSS_A_RESTORE)
    code, output = simulate("--replay", story)
    assert code == 0, output
    assert re.search(r"removed [1-9]\d* events", output), output
    code, output = simulate("--postgresql", "--approvals", "--events", 100)
    assert code == 0, output


@pytest.mark.slow
def test_a_file_that_goes_with_too_few_approvals_is_found():
    lenient = (
        "from ferrybus.transfer.record.approval import Request\n"
        "Request.missing = lambda self, approvals: int(not self.given(approvals))"
    )
    code, output = simulate("--approvals", "--events", 50, "--seed", 2, "--no-shrink", sabotage=lenient)
    assert (code, "unapproved" in output) == (1, True), output


@pytest.mark.slow
def test_a_reply_that_overrides_a_later_one_is_found(tmp_path):
    (story := tmp_path / "overtaken.story").write_text(OVERTAKEN)
    assert simulate("--replay", story)[0] == 0
    code, output = simulate(
        "--replay",
        story,
        sabotage="from ferrybus.transfer.replies import ruling\nruling._order = lambda *_, **__: 1",
    )
    assert (code, "misanswered" in output) == (1, True), output


def test_the_stories_that_once_failed_pass():
    stories = sorted(HERE.glob("stories/*.story"))
    code, output = simulate("--replay", *stories)
    assert code == 0, output
    assert output.count(": passed") == len(stories) > 0


@pytest.mark.slow
def test_a_fault_is_found_and_shrunk_to_a_story_that_replays(tmp_path):
    blind = "from ferrybus.endpoints.local import writers\nwriters._is_local = lambda *_: False"
    code, output = simulate("--events", 1500, "--seed", 40, sabotage=blind)
    assert code == 1, output
    story = output.splitlines()[1:-1]
    assert [line.partition("(")[0] for line in story[:3]] == ["Configuration", "begin", "run"], output
    (tmp_path / "found.story").write_text("\n".join(story))
    code, output = simulate("--replay", tmp_path / "found.story", sabotage=blind)
    assert code == 1
    assert "found.story: unfinished" in output
