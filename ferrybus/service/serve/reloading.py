"""Noticing that the configuration has changed, and loading it so that a bad one can do no harm."""

import asyncio
import importlib
import importlib.util
import os
import sys
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from ferrybus.bus.store import LogError
from ferrybus.config.checks.cross_checks import load_for_service
from ferrybus.config.files import PLUGINS, ConfigFiles
from ferrybus.config.home import Home
from ferrybus.config.loading import read_files, read_home
from ferrybus.config.model import Config
from ferrybus.foundation.errors import ConfigError, FerrybusError, UsageError, describe
from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.service.pausing import pass_on_pauses
from ferrybus.service.serve.config_versions import record_refusal, record_version, refused_config
from ferrybus.service.storage.opening import refuse_renamed_transfers
from ferrybus.service.storage.renames import Names, RenameRefused
from ferrybus.service.workers.handles import NoWorker, Parent
from ferrybus.service.workers.setup import Setup
from ferrybus.transfer.context import Storage

STILL_SECONDS = 2.0
_LOOK_SECONDS = 1.0
_SHARE_OF_A_CORE = 0.003  # at most, for looking; with many files, looks are further apart


async def hold_against_log(config: Config, storage: Storage, without: Collection[str]) -> None:
    routines = config.unattended(config.roles(without))
    transfers = {name for routine in routines for name in config.transfers_of(routine)}
    await refuse_renamed_transfers(config, storage.log, transfers)
    await (await Names.load(storage.log, config.written)).record()
    await pass_on_pauses(config, storage.log)


class Reloader:
    def __init__(
        self,
        config: Config,
        storage: Storage,
        node: str,
        without: Collection[str],
        capabilities: Collection[str],
        put_in_force: Callable[[Config, Parent], None],
    ) -> None:
        self._config, self._storage, self._node, self._without = config, storage, node, without
        self._capabilities, self._put_in_force = capabilities, put_in_force
        self._files = config.as_read  # those of the last attempt, good or bad
        self._imported = config.as_read.matching(PLUGINS)
        self._put_off: Config | None = None  # refused only for a rename that must wait
        self._at_work = asyncio.Lock()
        self.asked = asyncio.Event()

    async def catch_up(self) -> None:
        """Load changed files without waiting for them to stand still. Returns once they are in force, or refused."""
        async with self._at_work:
            if self._files.main.is_file() and not await asyncio.to_thread(self._files.is_on_disk):
                await self._reload()

    async def run(self, notify: Callable[[str], None]) -> None:
        """Until it is cancelled."""
        # A configuration that came through a pipe is never on the disk.
        settled = await asyncio.to_thread(
            _stamp_if_on_disk if self._files.main.is_file() else ConfigFiles.stamp, self._files
        )
        while True:
            await self._until_changed(settled)
            was_asked, settled = self.asked.is_set(), None
            self.asked.clear()
            self._put_off = None
            try:
                async with self._at_work:
                    if was_asked or not await self._is_as_in_force():
                        await self._reload()
                settled = await asyncio.to_thread(_stamp_if_on_disk, self._files)
            except LogError as error:
                notify(f"error: the changed configuration waits: {error}")

    async def _until_changed(self, settled: object) -> None:
        """And has stood still since: an editor or a deployment may be half-way through."""
        last, pause = settled, _LOOK_SECONDS
        while True:
            await wait_for_stop(self.asked, pause)
            if self.asked.is_set() or await self._may_rename_now():
                return
            before, (last, cost) = last, await asyncio.to_thread(_timed_stamp, self._files)
            if last != settled and last == before:
                return
            pause = STILL_SECONDS if last != settled else max(_LOOK_SECONDS, cost / _SHARE_OF_A_CORE)

    async def _may_rename_now(self) -> bool:
        with suppress(RenameRefused, LogError):
            if self._put_off:
                await (await Names.load(self._storage.log, self._put_off.written)).require_no_clash()
                return True
        return False

    async def _is_as_in_force(self) -> bool:
        refused = await refused_config(self._storage.log)
        return not refused and await asyncio.to_thread(self._config.as_read.is_on_disk)

    async def _reload(self) -> None:
        try:
            await self._load_and_put_in_force()
        except LogError:
            raise
        except ConfigError as error:
            await self._refuse(list(map(str, error.problems)))
        except Exception as error:
            await self._refuse([describe(error)])

    async def _load_and_put_in_force(self) -> None:
        """A new parent loads it first, so that a plug-in which crashes or hangs on import never gets in here."""
        main = self._files.main
        await asyncio.to_thread(_drop_compiled_plugins, main.parent)
        try:
            parent = await Parent.start(
                Setup(ConfigFiles(main), self._without, capabilities=self._capabilities)
            )
        except NoWorker as error:
            self._files = await asyncio.to_thread(read_files, main)
            raise UsageError(f"{error}. Check what the plug-ins do when they are imported.") from error
        with ExitStack() as unless_in_force:
            unless_in_force.callback(parent.close)
            self._files = parent.answer.files
            if parent.answer.mistakes:
                await self._refuse(parent.answer.mistakes)
            elif config := await asyncio.to_thread(self._load_here):
                try:
                    await hold_against_log(config, self._storage, self._without)
                except RenameRefused:
                    self._put_off = config
                    raise
                await record_version(self._storage, config.as_read, self._node)
                self._config = config
                self._put_in_force(config, parent)
                unless_in_force.pop_all()

    def _load_here(self) -> Config | None:
        """None if the files have changed again."""
        if not self._files.is_on_disk():
            return None
        if (plugins := self._files.matching(PLUGINS)) != self._imported:
            self._imported = plugins
            _forget_plugins(self._files.main.parent)
        config = load_for_service(self._files.main, self._without, capabilities=self._capabilities)
        self._require_same_home(config.home)
        return config if config.as_read == self._files else None

    def _require_same_home(self, home: Home) -> None:
        for (key, old), new in zip(self._config.home.places.items(), home.places.values(), strict=True):
            if old != new:
                raise UsageError(f"{key}: a change from {old} to {new} needs a restart of the service.")

    async def _refuse(self, mistakes: Sequence[str]) -> None:
        if not await asyncio.to_thread(self._files.is_on_disk):
            return  # someone is still at work on them
        with suppress(FerrybusError):
            home = await asyncio.to_thread(read_home, self._files.main)
            try:  # other mistakes, such as missing keys, may only follow from this
                self._require_same_home(home)
            except UsageError as error:
                mistakes = [str(error)]
        await record_refusal(self._storage.log, mistakes, self._config.version, self._node)


def _stamp_if_on_disk(files: ConfigFiles) -> object:
    stamp = files.stamp()
    return stamp if files.is_on_disk() else None


def _timed_stamp(files: ConfigFiles) -> tuple[object, float]:
    started = time.thread_time()
    return files.stamp(), time.thread_time() - started


def _drop_compiled_plugins(folder: Path) -> None:
    """Python takes a module for unchanged if it has the same size and was saved within the same second."""
    for source in folder.glob(PLUGINS):
        with suppress(OSError):
            os.unlink(importlib.util.cache_from_source(str(source)))


def _forget_plugins(folder: Path) -> None:
    """Whatever still runs keeps the classes that it has."""
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(f"{folder / 'plugins'}/"):
            del sys.modules[name]
    importlib.invalidate_caches()
