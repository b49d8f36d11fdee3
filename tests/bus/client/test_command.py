import subprocess

import pytest

from tests.bus.client.looking import logged, messages
from tests.support.project import COMMAND


@pytest.fixture(autouse=True)
def _configured(project):
    project.write("ferrybus.yaml", "state: var")


def test_an_event_from_the_shell_is_in_the_log(project):
    options = ("--level", "error", "--source", "cron", "--event-id", 5, "--header", "a=b=c", "--json")
    outcome = project.ferrybus("log", "It failed", *options)
    (event,) = logged(project / "var")
    assert (outcome.code, outcome.json) == (0, [{"id": event.id}])
    assert (event.message, event.level, event.source) == ("It failed", "error", "cron")
    assert (event.headers, event.data) == ({"a": "b=c"}, {"event_id": 5})


def test_each_line_of_standard_input_is_an_event(project):
    text = b"\xef\xbb\xbfone\r\n\nbad \xff\nstart" + b"x" * 1_000_000 + b"end\nlast"
    subprocess.run([COMMAND, "log", "-"], input=text, check=True)
    *first, long, last = logged(project / "var")
    assert messages([*first, last]) == ["one", "bad \\xff", "last"]
    assert (long.message[:5], long.message[-3:], long.headers) == ("start", "end", {"truncated": "true"})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--source", "ferrybus"], "engine's own"),
        (["--header", "a"], "NAME=VALUE"),
        (["--header", "a=1", "--header", "a=2"], "twice"),
        (["--event-id", 2**31], "whole number"),
    ],
)
def test_wrong_usage_writes_nothing(project, options, cause):
    outcome = project.ferrybus("log", "a", *options)
    assert (outcome.code, cause in outcome.err) == (2, True)
    assert not (project / "var").exists()
