"""A real `ferrybus serve` on a project, and tasks that misbehave."""

import asyncio
import os
import time

import psutil

from ferrybus.config.home import Home
from ferrybus.foundation.environment import chosen_environment
from ferrybus.routines import controls
from ferrybus.service.storage.opening import open_storage

TASKS = """
import ctypes, mmap, os, subprocess, threading, time
from pathlib import Path
from ferrybus.routines.tasks import Task, TaskResult

WORD = "one"

def note_pids(*pids):
    Path("pids.new").write_text(" ".join(map(str, pids)))
    os.rename("pids.new", "pids")

class Say(Task):
    def execute(self, context):
        return TaskResult("succeeded", WORD, {"pid": os.getpid()})

class Segfault(Task):
    def execute(self, context):
        ctypes.string_at(0)

class Leave(Task):
    def execute(self, context):
        os._exit(0)

class Eat(Task):
    def execute(self, context):
        kept = b"x" * 200 * 2**20
        time.sleep(600)

class EatInChildren(Task):
    def execute(self, context):
        for _ in range(3):
            if os.fork() == 0:
                kept = b"x" * 60 * 2**20
                break
        time.sleep(600)

class Gulp(Task):
    def execute(self, context):
        bytes(2**33)

class Reserve(Task):
    def execute(self, context):
        with open("sparse", "w+b") as file:
            file.truncate(2**34)
            mapped = mmap.mmap(file.fileno(), 0)
        threads = [threading.Thread(target=time.sleep, args=[0.3]) for _ in range(200)]
        [each.start() for each in threads], [each.join() for each in threads]

class Hang(Task):
    grace = 0.2
    def execute(self, context):
        ctypes.PyDLL(None).sleep(600)  # holds the interpreter's lock

class Spawn(Task):
    def execute(self, context):
        started = subprocess.run("setsid sleep 600 >/dev/null 2>&1 & echo $!", shell=True, stdout=subprocess.PIPE)
        note_pids(os.getpid(), os.getppid(), int(started.stdout))
        ctypes.PyDLL(None).sleep(600)

class Wait(Task):
    def execute(self, context):
        Path(context.routine + ".waits").touch()
        while not Path(context.routine + ".go").exists():
            context.cancellation.wait(0.02)
            context.cancellation.raise_if_requested()
"""


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.03)
    return result


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Served:
    def __init__(self, project, config, *arguments, **environment):
        self.project = project
        project.write("plugins/mine.py", TASKS)
        project.write("ferrybus.yaml", config)
        if "--listen" not in arguments:  # importing the console takes most of a second
            arguments += ("--without", "console")
        self.process = project.start("serve", *arguments, env=os.environ | environment)
        self.greeting = self.process.stdout.readline()
        assert self.greeting.startswith("serving"), self.process.stderr.read()

    def ask(self, question):
        async def run():
            home = Home(self.project / ".ferrybus", environment=chosen_environment())
            async with open_storage(home, create=False) as storage:
                return await question(storage)

        return asyncio.run(run())

    def events(self, *types, **headers):
        found = self.ask(lambda storage: storage.log.read(types=types, limit=100_000))
        return [each for each in found if headers.items() <= each.headers.items()]

    def wait_for(self, kind, number=1, **headers):
        return eventually(lambda: self.events(kind, **headers)[number - 1 :])[0]

    def queue(self, routine):
        return self.ask(lambda storage: controls.queue(storage.log, routine, "tester"))

    def workers(self, kind):
        nodes = self.project.ferrybus("worker", "list", "--json").json
        return [each for node in nodes for each in node["workers"] if each["kind"] == kind]

    def stop(self):
        self.process.terminate()
        return self.process.communicate()[1]
