"""Run after run of `ferrybus run`, each disturbed from outside at a random moment, and one check at the end."""

import importlib
import itertools
import json
import random
import re
import signal
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from ferrybus.config.checks.cross_checks import load_config
from tests.soak.command import Command
from tests.soak.routes import all_routes
from tests.soak.troubles import Links, SmallDisk
from tests.support.sshd import Sshd
from tests.support.vsftpd import Vsftpd

KILL, DROP = "kill", "dropped connection"
FULL_DESTINATION, FULL_CONTENT, FULL_LOG = "full destination", "full content store", "full log"
KINDS = (KILL, DROP, FULL_DESTINATION, FULL_CONTENT, FULL_LOG)

_NEW_FILES_A_RUN = 4
_LONGEST_RUN = 60
_TICK = 0.003
# What a run says when the trouble has reached it. Servers have their own words for a full disk.
_FELT = {
    DROP: re.compile(r"trying again in"),
    FULL_DESTINATION: re.compile(r"no space|disk is full|\b45[12] ", re.IGNORECASE),
    FULL_CONTENT: re.compile(r"cannot store a copy.*No space left"),
    FULL_LOG: re.compile(r"cannot \w+( to)? the log.*full"),
}


class Trouble(NamedTuple):
    kind: str
    lines: int  # it begins when the run has said this much,
    delay: float  # and this many seconds later
    spare_blocks: int


class Soak:
    def __init__(self, root, seed, routes, links, disks):
        self.config = root / "ferrybus.yaml"
        self.routes = routes
        self.struck = Counter()  # by route and kind
        self.runs = 0
        self._seed, self._links, self._disks = seed, links, disks
        self._faults = []
        self._transcript = root / "transcript"
        self._modules = root / "modules"

    def disturb(self, count):
        """Until `count` disturbances have struck. What a round chooses depends only on the seed and its number."""
        for route in self.routes:
            self._warm_up(route)
        pairs = [(route, kind) for route in self.routes for kind in _kinds_for(route)]
        for number in itertools.count():
            if self.struck.total() >= count or self._faults:
                return
            assert number < 20 * count, "hardly any disturbance strikes"
            if number % len(pairs) == 0:
                random.Random(f"{self._seed} deck {number}").shuffle(pairs)
            route, kind = pairs[number % len(pairs)]
            troubles = _choose(kind, random.Random(f"{self._seed} round {number}"))
            self._run(route, troubles[: count - self.struck.total()])

    def findings(self):
        """Let every route finish in peace. Then all that is wrong."""
        for route in self.routes:
            for _ in range(5):
                self._run(route, new_files=0)
                if not route.outbox.names():
                    break
        found = self._faults + [each for route in self.routes for each in route.findings()]
        spool = self._disks[FULL_CONTENT].path / "spool"
        found += [f"{path} is left behind" for path in spool.rglob("*") if path.is_file()]
        for name in ("verify", "status"):
            command = Command([name, "-c", str(self.config)])
            while command.listen(_LONGEST_RUN):
                pass
            command.end()
            if command.code:
                found.append(f"ferrybus {name} says: {command.output}")
        return found

    def _warm_up(self, route):
        """Import here what a run imports, so that each forked one starts in milliseconds."""
        self._run(route, modules=self._modules)
        for name in self._modules.read_text().split():
            with suppress(ImportError):
                importlib.import_module(name)
        load_config(self.config).parts(route.name)

    def _run(self, route, troubles=(), *, new_files=_NEW_FILES_A_RUN, modules=None):
        """One run beside its producer and receiver. Each trouble begins when the one before it has been felt."""
        goal = len(route.produced) + new_files
        while len(route.produced) < goal and route.produce():
            pass
        goal += new_files // 2  # for names that become free during the run
        coming, begun, lines_before = list(troubles), [], 0
        deadline = time.monotonic() + _LONGEST_RUN
        command = Command(["run", route.name, "--verbose", "-c", str(self.config)], modules)
        try:
            while command.listen(_TICK):
                assert time.monotonic() < deadline, f"{route.name} hangs after {begun}:\n{command.output}"
                lines = command.output.count("\n")
                if begun and not _was_felt(begun[-1], route, command):
                    self._inflict(begun[-1], command)
                    lines_before = lines
                elif coming and lines >= lines_before + coming[0].lines:
                    begun.append(coming.pop(0))
                    time.sleep(begun[-1].delay)
                    self._inflict(begun[-1], command)
                route.receive()
                if len(route.produced) < goal:
                    route.produce()
        except BaseException:
            command.kill()
            raise
        finally:
            command.end()
            for disk in self._disks.values():
                disk.make_room()
        route.receive()
        self.runs += 1
        self.struck.update((route.name, each.kind) for each in begun if _was_felt(each, route, command))
        story = f"run {self.runs} of {route.name}, with {begun}, ended with {command.code}:\n{command.output}"
        with self._transcript.open("a") as transcript:
            print("==", story, file=transcript)
        if "Traceback" in command.output or command.code not in (0, 1, -signal.SIGKILL):
            self._faults.append(story)

    def _inflict(self, trouble, command):
        if trouble.kind == KILL:
            command.kill()
        elif trouble.kind == DROP:
            self._links.cut()
        else:
            self._disks[trouble.kind].fill(trouble.spare_blocks)


def _was_felt(trouble, route, command):
    if trouble.kind != KILL:
        return bool(_FELT[trouble.kind].search(command.output))
    has_summed_up = re.search(rf"^{route.name}: (\d|nothing)", command.output, re.MULTILINE)
    return command.code == -signal.SIGKILL and not has_summed_up


def _kinds_for(route):
    kinds = [KILL, KILL, FULL_DESTINATION, FULL_LOG]
    return kinds + [DROP] * 3 * route.is_remote + [FULL_CONTENT] * 2 * route.stores_content


def _choose(kind, chance):
    """Half of the runs that have to cope with something are then killed while they do."""

    def trouble(kind, latest):
        return Trouble(kind, chance.randint(1, latest), chance.uniform(0, 0.004), chance.choice((0, 0, 1, 8)))

    # A run says about five lines for each file, and has written all its files after the first half.
    first = trouble(kind, 7 if kind in (FULL_DESTINATION, FULL_CONTENT) else 20)
    return [first, trouble(KILL, 4)] if kind not in (KILL, FULL_LOG) and chance.random() < 0.5 else [first]


@contextmanager
def soak_in(root, seed):
    """All routes share one configuration and one log."""
    places = {FULL_DESTINATION: "destinations", FULL_LOG: ".ferrybus", FULL_CONTENT: ".ferrybus/content"}
    with ExitStack() as stack:
        disks = {kind: stack.enter_context(SmallDisk(root / path)) for kind, path in places.items()}
        sshd = stack.enter_context(Sshd(root / "sshd"))
        vsftpd = stack.enter_context(Vsftpd(root / "vsftpd", log_ftp_protocol=False))
        links = stack.enter_context(Links([sshd.port, vsftpd.port]))
        routes = all_routes()
        for route in routes:
            route.set_up(root, disks[FULL_DESTINATION].path, seed)
        connections = {
            "local": {"type": "file", "data": {"folder": "near"}},
            "sftp": {"type": "sftp", **sshd.settings, "port": links.ports[0], "data": {"folder": "far"}},
            "ftps": {"type": "ftp", **vsftpd.settings, "port": links.ports[1]},
        }
        soak = Soak(root, seed, routes, links, disks)
        transfers = {route.name: route.settings() for route in routes}
        config = {"connections": connections, "groups": {"both": ["local", "sftp"]}, "transfers": transfers}
        soak.config.write_text(json.dumps(config))
        yield soak
