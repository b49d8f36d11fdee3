"""Users' own classes, and tasks for the members of a group."""

import json
import re

import pytest

from tests.routines.tasks.test_support import events, run, shop
from tests.support import project as support
from tests.support.project import REPOSITORY

project = support.project  # the fixture
OWN = """
import asyncio
import os
from ferrybus.routines.tasks import Secret, Settings, Task, TaskResult

class ShopSettings(Settings):
    number: int
    token: Secret | None = None

class Visit(Task):
    settings: ShopSettings

    async def execute(self, context):
        at_work = self.settings.config_folder / "at-work"  # each member has a process of its own
        (at_work / context.member).mkdir(parents=True)
        await asyncio.sleep(0.1)
        together = len(os.listdir(at_work))
        (at_work / context.member).rmdir()
        if self.settings.number in (7, 100, 199):
            raise ValueError("closed")
        return TaskResult(data={"number": self.settings.number, "together": together})

class Patient(Task):
    settings: ShopSettings

    def execute(self, context):
        context.log(f"using {self.settings.token.reveal()}")
        context.log(f"cancelled: {context.cancellation.wait(60)}")
        context.cancellation.raise_if_requested()

class EchoSettings(Settings):
    name: str
    path: str
    match: str
    token: Secret

class Echo(Task):
    settings: EchoSettings

    def execute(self, context):
        own = self.settings
        return TaskResult(data={own.token.reveal(): [own.name, own.path, own.match]})

class Twice(Task):
    def execute(self, context):
        with context.files() as files:
            files.write("new/a.txt", b"1")
            files.write("new/b.txt", files.read("new/a.txt") + b"2")
            files.remove("new/a.txt")
            files.write("new/b.txt", b"3")

class Crowd(Task):
    async def execute(self, context):
        def read():
            with context.files() as files:
                return files.read("a").decode()

        reads = asyncio.gather(*(asyncio.to_thread(read) for _ in range(40)))
        return TaskResult(data={"read": "".join(await asyncio.wait_for(reads, 30))})
"""


@pytest.mark.slow
def test_a_group_of_200_keeps_to_its_limit_and_three_fail_alone(project):
    project.write("plugins/own.py", OWN)
    shops = {f"s{number}": {"data": {"number": number}} for number in range(200)}
    head = (
        f"connections: {json.dumps(shops)}\ngroups: {{shops: {{members: [{', '.join(shops)}], parallel: 8}}}}"
    )
    found = run(project, head, t='{type: "own:Visit", connection: shops, number: "{CP:/number}"}')["t"]
    assert (found["state"], found["detail"]) == ("failed", "3 failed, 197 succeeded (s7, s100, s199)")
    done = {each["headers"]["member"]: each["data"]["data"] for each in events(project, "task.finished")}
    assert [name for name, data in done.items() if name != f"s{data['number']}"] == []
    assert len(done) == 197
    assert 1 < max(data["together"] for data in done.values()) <= 8


def test_a_blocking_task_logs_without_its_secret_and_sees_cancellation(project):
    project.write("plugins/own.py", OWN)
    found = run(project, t='{type: "own:Patient", number: 1, token: hunter22, time_limit: 100ms}')["t"]
    assert found["state"] == "failed"
    messages = [each["message"] for each in events(project, "task.message")]
    assert messages == ["r: t: using ********", "r: t: cancelled: True"]


def test_a_task_uses_the_files_of_its_connection_and_replaces_none_by_accident(project):
    project.write("plugins/own.py", OWN)
    head = "connections: {here: {type: file, path: share}}"
    assert run(project, head, t='{type: "own:Twice", connection: here}')["t"]["state"] == "failed"
    assert project.files("share") == {"new/b.txt": b"12"}


def test_more_readers_of_files_than_there_are_threads_all_get_their_turn(project):
    project.write("plugins/own.py", OWN)
    project.write("share/a", "x")
    head = "connections: {here: {type: file, path: share}}"
    assert run(project, head, t='{type: "own:Crowd", connection: here}')["t"]["data"] == {"read": "x" * 40}


def test_a_class_gets_connection_data_as_it_is_and_no_secret_stays_in_a_key_of_its_result(project):
    project.write("plugins/own.py", OWN)
    value, keys = "A/S 5% *[x] %Date%", dict.fromkeys(("name", "path", "match"), "{CP:/v}")
    task = {"type": "own:Echo", "connection": "shop", "token": "hunter22", **keys}
    assert run(project, shop(v=value), t=task)["t"]["data"] == {"********": [value] * 3}


def test_the_docs_show_the_example():
    example = REPOSITORY / "examples/nightly-routine"
    (shown,) = re.findall(r"```py\n(.*?)```", (REPOSITORY / "docs/how-to/plugins.md").read_text(), re.DOTALL)
    assert shown == (example / "plugins/manifest.py").read_text()
    (shown,) = re.findall(
        r"```yaml\n(routines:.*?)```", (REPOSITORY / "docs/reference/tasks.md").read_text(), re.DOTALL
    )
    assert shown in (example / "ferrybus.yaml").read_text()
