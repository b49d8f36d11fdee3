"""Node processes on one real PostgreSQL, each behind a line that can be cut, and a steady flow of files."""

import asyncio
import itertools
import os
import signal
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from unittest.mock import patch

import psutil
from anyio.from_thread import start_blocking_portal

from ferrybus.config.loading import read_home
from ferrybus.service.cluster.node_reports import list_nodes
from ferrybus.service.storage.opening import open_storage
from tests.support.project import COMMAND
from tests.support.relay import Relay
from tests.support.servers import free_port


class Line(Relay):
    """While it is cut, nothing passes and nothing is refused, as when a cable is pulled."""

    def __init__(self, target_port):
        super().__init__(target_port)
        self.is_cut = False

    async def _serve(self, reader, writer):
        """PostgreSQL does not greet."""
        with suppress(OSError), ExitStack() as stack:
            stack.callback(writer.close)
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self._target_port)
            stack.callback(to_server.close)
            await asyncio.gather(self._pass(reader, to_server), self._pass(from_server, writer))

    async def _pass(self, reader, writer):
        with suppress(OSError):
            while True:
                data = await reader.read(2**20)
                while self.is_cut:
                    await asyncio.sleep(0.02)
                if not data:
                    break
                writer.write(data)
        writer.close()


class Node:
    def __init__(self, cluster, name, arguments, config):
        self.name, self.port, self._cluster, self._arguments = name, free_port(), cluster, arguments
        self.config, self.process = cluster.folder / config, None
        self.output = cluster.folder / f"{name}.out"
        self.line = cluster.stack.enter_context(
            cluster.portal.wrap_async_context_manager(Line(cluster.server.port))
        )

    def start(self):
        cluster = self._cluster
        url = cluster.url.replace(f":{cluster.server.port}/", f":{self.line.port}/")
        console = ["--listen", f"127.0.0.1:{self.port}"] if cluster.has_consoles else ["--without", "console"]
        with self.output.open("ab") as output:
            self.process = subprocess.Popen(
                [COMMAND, "serve", "-c", self.config, "--node", self.name, *console, *self._arguments],
                env=os.environ | {"LOG": url, "STATE": str(cluster.folder / f"state-{self.name}")},
                cwd=cluster.folder,
                stdout=output,
                stderr=output,
            )
        return self

    def freeze(self):
        """With all its workers. Returns what wakes them."""
        frozen, waiting = [], [psutil.Process(self.process.pid)]
        while waiting:
            with suppress(psutil.NoSuchProcess):
                (process := waiting.pop()).suspend()
                frozen.append(process)
                waiting += process.children()

        def wake():
            for process in frozen:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

        self._cluster.stack.callback(wake)
        return wake

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)


class Cluster:
    """`with Cluster(folder, server, config):`. Each node has a state folder of its own."""

    def __init__(self, folder, server, config, *, consoles=False):
        self.folder, self.server, self.has_consoles, self.nodes = folder, server, consoles, {}
        self.database = server.new_database()
        self.url = f"{server.url(self.database)}?sslmode=disable"
        self.write("ferrybus.yaml", config)

    def write(self, name, config):
        shared = (
            "log: ${LOG}\nstate: ${STATE}\ncontent: store\nconnections:\n  store: {type: file, path: store}\n"
        )
        (self.folder / "store").mkdir(exist_ok=True)
        (self.folder / name).write_text(shared + config)

    def __enter__(self):
        with ExitStack() as self.stack:
            self.stack.enter_context(patch.dict(os.environ, LOG=self.url, STATE=str(self.folder / "state")))
            self.portal = self.stack.enter_context(start_blocking_portal())
            opening = open_storage(read_home(self.folder / "ferrybus.yaml"), create=True)
            self.log = self.stack.enter_context(self.portal.wrap_async_context_manager(opening)).log
            self.stack = self.stack.pop_all()
        return self

    def __exit__(self, *_):
        for node in self.nodes.values():
            node.kill()
        self.stack.close()

    def add(self, name, *arguments, config="ferrybus.yaml"):
        self.nodes[name] = Node(self, name, arguments, config)
        return self.nodes[name].start()

    def ask(self, question, *arguments):
        return self.portal.call(question, self.log, *arguments)

    def events(self, *types, **headers):
        found = self.ask(lambda log: log.read(types=types, limit=100_000))
        return [each for each in found if headers.items() <= each.headers.items()]

    def reports(self):
        return {each.name: each for each in self.ask(list_nodes) if each.is_alive}

    def leader(self):
        return next((self.nodes[name] for name, each in self.reports().items() if each.is_leader), None)

    def wait_until(self, condition, what, seconds=40):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            said = {name: node.output.read_text()[-1200:] for name, node in self.nodes.items()}
            assert time.monotonic() < deadline, f"no {what}:\n" + "\n".join(map(":\n".join, said.items()))
            time.sleep(0.1)
        return result

    def wait_for_all(self):
        def is_ready():
            working = {name for name, each in self.reports().items() if each.workers}
            return working == self.nodes.keys() and self.leader()

        return self.wait_until(is_ready, "full cluster")


class Flow:
    """A producer that writes into `NAME/in`, and a receiver that takes what appears in `NAME/out` at once."""

    def __init__(self, folder, every=0.2):
        self._in, self._out, self._every = folder / "in", folder / "out", every
        self.made, self.taken, self.damaged = {}, Counter(), []  # `made` and `arrived` have the time of each
        self.arrived = {}
        self._producing, self._receiving = threading.Event(), threading.Event()
        for each in (self._in, self._out):
            each.mkdir(parents=True)

    def __enter__(self):
        self._threads = [threading.Thread(target=each) for each in (self._produce, self._receive)]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.stop_producing()
        self._receiving.set()
        self._threads[1].join()

    def stop_producing(self):
        self._producing.set()
        self._threads[0].join()

    def has_passed(self, moment):
        """Whether a file that was made after then has arrived."""
        return any(self.made[name] > moment for name in list(self.arrived))

    @property
    def is_drained(self):
        return not os.listdir(self._in) and self.taken.keys() == self.made.keys()

    def _produce(self):
        for number in itertools.count():
            if self._producing.wait(self._every):
                return
            name = f"{number:06}.txt"
            (self._in / ".new").write_text(name * 100)
            self.made[name] = time.monotonic()
            os.rename(self._in / ".new", self._in / name)

    def _receive(self):
        while not self._receiving.wait(0.01):
            for name in (each for each in os.listdir(self._out) if not each.startswith(".")):
                mine = (self._out / name).rename(self._out.parent / "taken")
                self.damaged += [name] if mine.read_text() != name * 100 else []
                self.taken[name] += 1
                self.arrived.setdefault(name, time.monotonic())
