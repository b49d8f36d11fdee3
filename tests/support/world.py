"""A transfer with a producer and a receiver around it, and the one check that all crash tests share."""

import asyncio
import json
import os
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path

from ferrybus.config.checks.cross_checks import load_config
from ferrybus.config.home import Home
from ferrybus.service.storage.opening import open_storage
from ferrybus.transfer.actions.resolve import resolve
from ferrybus.transfer.actions.status import find_concerns
from ferrybus.transfer.actions.verify import verify
from ferrybus.transfer.group_run import run_parts
from tests.support.acts import watching

LONG_AGO = 1_600_000_000


class Folder:
    """One end of a transfer, as its other users see it. `settings` say how ferrybus reaches it."""

    def __init__(self, path, settings=None):
        self.path = path
        self.settings = {"type": "file", "path": str(path)} | (settings or {})
        path.mkdir(parents=True, exist_ok=True)

    def put(self, name, content, modified=LONG_AGO):
        """Whole at once, as a careful producer does it."""
        draft = self.path.parent / f"draft-{uuid.uuid4()}"
        draft.write_bytes(content)
        if modified is not None:
            os.utime(draft, (modified, modified))
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        draft.replace(self.path / name)

    def names(self):
        return sorted(str(path.relative_to(self.path)) for path in self.path.rglob("*") if not path.is_dir())

    def take(self, name):
        with suppress(FileNotFoundError):
            taken = (self.path / name).rename(self.path.parent / f"taken-{uuid.uuid4()}")
            return taken.read_bytes()
        return None

    def forget_the_dead(self):
        """Let go of what a killed run still holds."""

    def files(self):
        return {name: (self.path / name).read_bytes() for name in self.names()}

    def hidden(self):
        return [name for name in self.names() if os.path.basename(name).startswith(".")]

    def visible(self):
        return [name for name in self.names() if not os.path.basename(name).startswith(".")]

    def temporary(self):
        return [name for name in self.hidden() if "witness" not in name]


class World:
    """The producer's and the receiver's memories are files, so that they outlive a killed process."""

    def __init__(self, root, source=Folder, destination=Folder):
        self.root = Path(root)
        self.source = source(self.root / "source")
        self.destination = destination(self.root / "destination")
        self.config = self.root / "ferrybus.yaml"
        self.state = self.root / ".ferrybus"
        self.eager_receiver = False
        self.receiver_is_away = False
        self.marker = None
        self.produced = []
        self._to_produce = Folder(self.root / "to-produce")
        self._received = Folder(self.root / "received")
        self.configure()

    def configure(self, source=None, destination=None, name="job", **transfer):
        usual = {"quiet_for": "0s", "after": "delete"} if "path" in self.source.settings else {}
        transfer["source"] = self.source.settings | usual | (source or {})
        transfer["destination"] = self.destination.settings | (destination or {})
        self.config.write_text(json.dumps({"transfers": {name: transfer}}))
        return self

    def plugin(self, code):
        (self.root / "plugins").mkdir(exist_ok=True)
        (self.root / "plugins" / "own.py").write_text(f"from ferrybus.processing_steps import *\n{code}")

    def will_produce(self, name, *contents):
        """Each version is written the moment the name is free, with the very same time as the last."""
        for content in contents:
            self.produced.append((name, content))
            self._to_produce.put(f"{len(self.produced):04} {name}", content)
        self.let_producer_act()

    def let_producer_act(self):
        for queued in self._to_produce.names():
            name = queued.partition(" ")[2]
            if name not in self.source.names():
                self.source.put(name, self._to_produce.take(queued))
                if self.marker:
                    self.source.put(name + self.marker, b"", modified=LONG_AGO + int(queued[:4]))

    def let_receiver_act(self):
        for name in () if self.receiver_is_away else self.destination.visible():
            if not name.endswith(".part") and (content := self.destination.take(name)) is not None:
                self._received.put(f"{uuid.uuid4()}/{name}", content)

    def let_others_act(self):
        self.let_producer_act()
        if self.eager_receiver:
            self.let_receiver_act()

    def received(self):
        return Counter((name.partition("/")[2], content) for name, content in self._received.files().items())

    def run(self, *callbacks, name="job", **options):
        def on_moment(moment):
            if moment.is_durable:
                self.let_others_act()
            for callback in callbacks:
                callback(moment)

        parts = load_config(self.config).parts(name)
        with watching(on_moment):
            return self.with_storage(lambda storage: run_parts(parts, storage, **options))

    def drain(self):
        """Run, with the receiver at work between runs, until nothing is left to do."""
        for _ in range(len(self.produced) + 4):
            self.source.forget_the_dead()
            self.let_producer_act()
            self.let_receiver_act()
            result = self.run()
            busy = result.delivered or result.finished or result.failed or self._to_produce.names()
            if not busy or not (result.failed or self.source.names()):
                break
        self.let_receiver_act()
        return result

    def with_storage(self, work):
        async def opened():
            async with open_storage(Home(self.state), create=True) as storage:
                return await work(storage)

        return asyncio.run(opened())

    def events(self, *types):
        async def read(storage):
            return [event async for event in storage.log.read_all(types=types)]

        return self.with_storage(read)

    def concerns(self):
        return self.with_storage(lambda storage: find_concerns(storage.log))

    def resolve(self, decision):
        (concern,) = self.concerns()
        self.with_storage(lambda storage: resolve(storage.log, concern.id, decision))

    def stored(self, holder):
        return [path.read_bytes() for path in (self.state / "content" / holder).rglob("*") if path.is_file()]

    def assert_each_arrived_once(self, expected=None):
        """Nothing lost, doubled or partial, and nothing left behind."""
        assert self.received() == Counter(self.produced if expected is None else expected), self.account()
        assert self.source.names() == [], self.account()
        self.assert_tidy()

    def assert_tidy(self):
        assert self.source.hidden() + self.destination.hidden() == [], self.account()
        assert not [name for name in self.destination.names() if name.endswith(".part")], self.account()
        assert self.stored("spool") == [], self.account()

        async def findings(storage):
            return await find_concerns(storage.log) + (await verify(storage)).violations

        assert self.with_storage(findings) == [], self.account()

    def account(self):
        notes = [
            path.read_text() for name in ("last-moment", "output") if (path := self.root / name).exists()
        ]
        return "\n".join([*(f"{event.type}: {event.message}" for event in self.events()), *notes])
