"""Cut the power at every step of local deliveries, then leave out each sync in turn to see whether that shows."""

import argparse
import asyncio
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from ferrybus.config.checks.cross_checks import load_config
from ferrybus.config.home import Home
from ferrybus.foundation import disk
from ferrybus.foundation.errors import FerrybusError
from ferrybus.service.storage.opening import open_storage
from ferrybus.transfer.group_run import run_parts
from tests.soak import deliveries
from tests.soak.fake_disk import FakeDisk, steady_change_times


class Trial:
    """One delivery on a fake disk. Its methods yield a description of each cut that does harm."""

    def __init__(self, folder, delivery, without):
        self._site = deliveries.Site(folder / "root")
        self._check = delivery(self._site)
        self._without = without
        self._tried = set()
        self.disk = FakeDisk(self._site.root, folder / "vault")
        self.states = self._record()

    @property
    def recoveries(self):
        return len(self._tried)

    def cuts(self):
        for state in reversed(self.states):  # the last steps have most to lose
            yield from self._judge(state, state.images())

    def cuts_after_a_kill(self):
        """The run after a kill finds things that look done, but that were never synced. The cut comes at its end."""
        for killed in self.states:
            self.disk.return_to(killed)
            self._record()
            worst = next(self.disk.state.images())
            yield from self._judge(self.disk.state, [worst], f"killed after {killed.step}; in the next run, ")

    def _record(self):
        with self.disk.recording(self._without) as states:
            self._run()
        return states

    def _run(self):
        async def run():
            async with open_storage(Home(self._site.state), create=True) as storage:
                await run_parts(load_config(self._site.config).parts("job"), storage)

        disk._sync_the_way_to.cache_clear()  # each run stands for a new process
        with self._site.surroundings():
            asyncio.run(run())

    def _judge(self, state, images, preface=""):
        for forgotten, image in images:
            if image in self._tried:
                continue
            self._tried.add(image)
            self.disk.restore(image)
            try:
                self._check(self._run)
            except (AssertionError, FerrybusError) as harm:
                yield f"{preface}cut after {state.step}, forgetting {forgotten}: {harm}"


@contextmanager
def trial_of(delivery, without=None):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, steady_change_times():
        yield Trial(Path(folder), delivery, without)


def harm_without(sync, delivery):
    """The first harm that leaving out this sync does, if any."""
    with trial_of(delivery, sync) as trial:
        return next(trial.cuts(), None) or next(trial.cuts_after_a_kill(), None)


def main():
    by_name = {each.__name__: each for each in deliveries.ALL}
    parser = argparse.ArgumentParser(prog="python -m tests.soak.power_cuts", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=by_name, default=by_name, help="these deliveries")
    parser.add_argument("--without-each-sync", action="store_true", help="also show which syncs are needed")
    options = parser.parse_args()
    users, failed = {}, False
    for name in options.only:
        with trial_of(by_name[name]) as trial:
            harms = [*trial.cuts(), *trial.cuts_after_a_kill()]
        print(f"{name}: {len(trial.states)} steps, {trial.recoveries} recoveries, {len(harms)} harmful")
        print(*(f"  {harm}\n" for harm in harms), sep="", end="", flush=True)
        failed |= bool(harms)
        for sync in trial.disk.syncs:
            users.setdefault(sync, []).append(name)
    for sync in sorted(users) if options.without_each_sync and not failed else ():
        harms = (f"{name}: {harm}" for name in users[sync] if (harm := harm_without(sync, by_name[name])))
        print(f"{sync}\n  {next(harms, 'not shown to be needed')}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
