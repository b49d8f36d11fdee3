"""A console on a real port in this process, for gateways to call."""

import asyncio
import os
import socket
import uuid
from contextlib import suppress

import pytest

from ferrybus.console.app import create_app
from ferrybus.foundation import clock
from ferrybus.routines.definition import Assignment
from ferrybus.service.accounts.tokens import create_gateway_token
from ferrybus.service.gateway.assigning import perform_on_gateway
from ferrybus.service.http_server import HttpServer
from tests.support.console import open_console


class Farm:
    def __init__(self, site, url):
        self.site, self.url, self.project, self.log = site, url, site.project, site.log
        self.dmz = site.project.folder.with_name("dmz")
        (self.dmz / "in").mkdir(parents=True)
        self.running, self.executors = [], []

    def configure(self, text):
        self.project.write("ferrybus.yaml", text)
        self.site.reload()

    async def token(self, name="edge", capability="dmz", **options):
        return await create_gateway_token(self.log, name, "tester", [capability], **options)

    def gateway(self, secret, *arguments):
        """The installed command, which has none of the server's variables."""
        environment = {"PATH": os.environ["PATH"], "FERRYBUS_TOKEN": secret}
        return self.project.start(
            "worker", "--server", self.url, "--folder", self.dmz, *arguments, env=environment
        )

    def start(self, work):
        self.running.append(asyncio.create_task(work))
        return self.running[-1]

    def perform(self, routine, task=None, *, member="", needs="dmz", stop=None):
        async def begin(executor):
            self.executors.append(executor)

        assignment = Assignment(routine, task or routine, str(uuid.uuid4()), clock.now().isoformat(), member)
        config, stop = self.site.config, stop or asyncio.Event()
        return self.start(perform_on_gateway(config, self.site.storage, [needs], assignment, stop, begin))

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not (found := await each if asyncio.iscoroutine(each := condition()) else each):
                await asyncio.sleep(0.02)
        return found


@pytest.fixture
async def farm(project):
    project.configure()
    async with open_console(project) as site:
        listener, server = socket.create_server(("127.0.0.1", 0)), HttpServer(create_app(site.console), None)
        await server.start(listener)
        made = Farm(site, f"http://127.0.0.1:{listener.getsockname()[1]}")
        made.server, server.config.timeout_graceful_shutdown = server, 0.01
        yield made
        for task in made.running:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
        await server.stop()
