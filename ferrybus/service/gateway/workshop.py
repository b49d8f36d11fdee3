"""On a gateway: carrying out an order in a supervised worker, with the configuration that came with it."""

import asyncio
import base64
import fcntl
import hashlib
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from ferrybus.config.files import ConfigFiles
from ferrybus.config.model import DEFAULT_FILE
from ferrybus.foundation.environment import VARIABLE, chosen_environment
from ferrybus.routines.tasks.base import TaskResult
from ferrybus.service.gateway.cutting import FILES, SHARED
from ferrybus.service.workers.handles import NoWorker, Parent, Worker
from ferrybus.service.workers.setup import Given, Setup
from ferrybus.transfer.report import Observer

_PREFIX = "ferrybus-gateway-"
_MEMORY = "/dev/shm"
_WARM_SECONDS = 150  # so that a transfer that runs each minute or two does not load each time
_MOST_WARM = 16


@contextmanager
def private_folder() -> Iterator[Path]:
    """In memory where the system offers that. It is locked, so that the next start can tell what a kill has left."""
    base = Path(_MEMORY if os.access(_MEMORY, os.W_OK) else tempfile.gettempdir())
    for left in base.glob(f"{_PREFIX}*"):
        with suppress(OSError), _locked(left):
            if left.lstat().st_uid == os.getuid() and any(
                left.iterdir()
            ):  # an empty one may be just starting
                shutil.rmtree(left)
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=base) as name, _locked(Path(name), wait=True):
        (Path(name) / "in-use").touch()
        yield Path(name)


@contextmanager
def _locked(folder: Path, *, wait: bool = False) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


class _Bench:
    """One cut of the configuration, and the parent that has loaded it. Its files exist only while it is in use."""

    def __init__(self, parcel: Mapping[str, Any], folder: Path, private: Path) -> None:
        self._parcel, self._folder, self._private = parcel, folder, private
        self._parent: Parent | None = None
        self._starting = asyncio.Lock()
        self.users, self.last_used = 0, time.monotonic()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self.users += 1
        try:
            if self.users == 1:
                self._lay_out("files")
                self._lay_out("plugins")
            yield
        finally:
            self.users, self.last_used = self.users - 1, time.monotonic()
            if not self.users:
                shutil.rmtree(self._private, ignore_errors=True)

    def _lay_out(self, kind: str) -> None:
        for name, text in self._parcel[kind].items():
            path = Path(f"{self._private / kind}{os.path.normpath('/' + name.lstrip('/'))}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o600)
            path.write_bytes(base64.b64decode(text))

    async def worker(self, stack: AsyncExitStack) -> Worker:
        if (own := chosen_environment()) and own != self._parcel["environment"]:
            raise NoWorker(f"the gateway was started for the environment '{own}', which is not this server's")
        async with self._starting:
            if self._parent:
                with suppress(NoWorker):  # it may have died while it waited
                    return await stack.enter_async_context(self._parent.worker())
                self.close()
            self._parent = await Parent.start(self._setup())
            if mistakes := self._parent.answer.mistakes:
                self.close()
                raise NoWorker(f"its configuration does not load there: {mistakes[0]}")
            return await stack.enter_async_context(self._parent.worker())

    def _setup(self) -> Setup:
        parcel, main = self._parcel, self._folder / DEFAULT_FILE
        contents = {str(main): parcel["yaml"].encode()}
        for name, text in parcel["plugins"].items():
            contents[str(self._folder / "plugins" / name)] = base64.b64decode(text)
        environment = parcel["values"] | {
            FILES: str(self._private / "files"),
            SHARED: str(self._private.parent),
            VARIABLE: parcel["environment"] or "",
        }
        return Setup(
            ConfigFiles(main, contents, environment=None),  # the server has laid its own in
            import_path=[*sys.path, str(self._private / "plugins")],
            given=Given(parcel["version"], environment, parcel["decrypted"]),
        )

    def close(self) -> None:
        if self._parent:
            self._parent.close()
        self._parent = None


class Workshop:
    def __init__(self, folder: Path, private: Path, server: Mapping[str, Any], observer: Observer) -> None:
        self._folder, self._private, self._server, self._observer = folder, private, server, observer
        self._benches: dict[str, _Bench] = {}

    async def carry_out(self, sealed: Mapping[str, Any], stop: asyncio.Event) -> TaskResult:
        name = hashlib.sha256(json.dumps(sealed["parcel"]).encode()).hexdigest()
        if name not in self._benches:
            self._benches[name] = _Bench(sealed["parcel"], self._folder, self._private / os.urandom(8).hex())
        server = {**self._server, "key": sealed["key"], "log_id": sealed["log_id"]}
        async with AsyncExitStack() as stack:
            try:
                stack.enter_context(self._benches[name].in_use())
                worker = await self._benches[name].worker(stack)
            except (NoWorker, OSError) as error:
                return TaskResult("failed", f"its gateway could not start a worker: {error}")
            if stop.is_set():
                return TaskResult("failed", "stopped before it began")
            order = {**sealed["order"], "server": server}
            return await worker.carry_out(order, stop, sealed["grace"], self._observer)

    def tidy(self, *, wholly: bool = False) -> None:
        """A parent holds secrets, so it does not stay for long."""
        idle = sorted(
            ((each.last_used, name) for name, each in self._benches.items() if not each.users), reverse=True
        )
        for place, (last_used, name) in enumerate(idle):
            if wholly or place >= _MOST_WARM or time.monotonic() - last_used > _WARM_SECONDS:
                self._benches.pop(name).close()
