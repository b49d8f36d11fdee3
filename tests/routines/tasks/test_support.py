"""What the tests of task types share, and the tests of what those types share."""

import json
from textwrap import indent

import pytest

from tests.support import project as support

project = support.project  # the fixture


def routine(head="", **tasks):
    """The routine `r`. A task is YAML in one line, or a dict."""
    lines = [f"{name}: {each if isinstance(each, str) else json.dumps(each)}" for name, each in tasks.items()]
    return f"{head}\nroutines:\n  r:\n    tasks:\n" + indent("\n".join(lines), " " * 6) + "\n"


def shop(**data):
    return f"connections: {json.dumps({'shop': {'data': data}})}\n"


def events(project, *types):
    return [each for each in project.ferrybus("events", "--all", "--json").json if each["type"] in types]


def run(project, head="", **tasks):
    """The data of each task's last event: `state`, `detail` and `data`."""
    project.write("ferrybus.yaml", routine(head, **tasks))
    outcome = project.ferrybus("run", "r", "--json")
    assert outcome.code in (0, 1), outcome.err
    return {each["headers"]["task"]: each["data"] for each in events(project, "task.finished", "task.failed")}


@pytest.mark.slow_except("name")
@pytest.mark.parametrize("key", ["name", "path", "match", "mask", "other"])
def test_data_reaches_a_variable_of_any_name_unchanged(project, key):
    value = "A/S 5% *[x] %Date% ${HOME}"
    task = {"type": "shell", "connection": "shop", "command": ["printenv", key], "env": {key: "{CP:/v}"}}
    assert run(project, shop(v=value.replace("${", "$${")), t=task)["t"]["data"]["output"] == value


def test_a_result_that_is_not_there_names_what_is(project):
    second = "{type: shell, command: env, env: {A: {result: a.data.outptu}}, after: {a: succeeded}}"
    found = run(project, a="{type: shell, command: 'true'}", b=second)
    assert found["b"]["detail"] == "'a.data.outptu' finds no 'outptu'. Did you mean 'output'?"
