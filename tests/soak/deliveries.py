"""Local deliveries for the power cuts. Each returns `check(run)`, which recovers with `run` and judges the result."""

import errno
import os
from contextlib import nullcontext
from unittest import mock

from ferrybus.endpoints.local.endpoint import FileEndpoint
from ferrybus.transfer.actions.status import find_concerns
from ferrybus.transfer.actions.verify import verify
from tests.support.world import Folder, World
from tests.transfer.bundle_scenarios import sha256sum, zipped
from tests.transfer.scenarios import OTHER, PAYMENT


class Site(World):
    surroundings = nullcontext

    def recover(self, run, *, next_file=None, receiver=True):
        """What the receiver gets, who is quicker than ferrybus. So is the producer of `next_file`."""
        taken, to_come = [], [next_file] if next_file else []

        def let_receiver_take():
            if receiver:
                taken.extend((name, self.destination.take(name)) for name in self.destination.visible())

        for _ in range(3):
            let_receiver_take()
            if to_come and "a.txt" not in self.source.names():
                self.source.put("a.txt", to_come.pop())
            run()
            if not (to_come or self.source.names()):
                break
        let_receiver_take()
        same("the source holds", self.source.files(), {})
        same("`status` and `verify` report", self.with_storage(_findings), [])
        return sorted(taken)

    def at_destination(self):
        """Empty witnesses may come back. The next delivery into the folder clears them."""
        return {name: content for name, content in self.destination.files().items() if "witness" not in name}

    def folder(self, name):
        return Folder(self.root / name).files()


async def _findings(storage):
    return await find_concerns(storage.log) + (await verify(storage)).violations


def same(what, found, expected):
    if found != expected:
        raise AssertionError(f"{what} {found}, not {expected}")


def _arrives(site, expected, **options):
    def check(run):
        same("the receiver got", site.recover(run, **options), sorted(expected))
        same("the destination holds", site.at_destination(), {})

    return check


def _and_holds(check, site, folder, expected):
    def check_both(run):
        check(run)
        same(f"{folder} holds", site.folder(folder), expected)

    return check_both


def plain(site):
    site.source.put("a.txt", PAYMENT)
    return _arrives(site, [("a.txt", PAYMENT)])


def name_used_again(site):
    """By a file with the same bytes and time."""
    site.source.put("a.txt", PAYMENT)
    return _arrives(site, [("a.txt", PAYMENT)] * 2, next_file=PAYMENT)


def new_folder(site):
    site.configure(destination={"path": str(site.destination.path / "new")}).source.put("a.txt", PAYMENT)
    return _arrives(site, [("new/a.txt", PAYMENT)])


def temp_path(site):
    return plain(site.configure(destination={"temp_path": str(Folder(site.root / "staging").path)}))


def archive(site):
    site.configure(source={"after": {"move_to": "archive"}})
    return _and_holds(plain(site), site, "archive", {"a.txt": PAYMENT})


def archive_on_another_disk(site):
    rename = FileEndpoint.rename

    async def within_a_folder(endpoint, source, target, **options):
        if os.path.dirname(source) != os.path.dirname(target):
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        await rename(endpoint, source, target, **options)

    site.surroundings = lambda: mock.patch.object(FileEndpoint, "rename", within_a_folder)
    return archive(site)


def backup(site):
    site.configure(steps=[{"type": "backup", "path": "backup"}])
    return _and_holds(plain(site), site, "backup", {"a.txt": PAYMENT})


def _stays(site, expected, **destination):
    site.configure(destination=destination).source.put("a.txt", PAYMENT)

    def check(run):
        site.recover(run, receiver=False)
        same("the destination holds", site.at_destination(), {"a.txt": expected})

    return check


def overwrite(site):
    site.destination.put("a.txt", OTHER)
    return _stays(site, PAYMENT, if_exists="overwrite")


def append(site):
    site.destination.put("a.txt", OTHER)
    return _stays(site, OTHER + PAYMENT, if_exists="append")


def direct(site):
    """A doubt is allowed while there is no file, and a person settles it truthfully."""
    site.configure(destination={"publish": "direct", "marker": "*.done"}).source.put("a.txt", PAYMENT)

    def run_and_resolve(run):
        run()
        if not site.destination.names() and site.concerns():
            site.resolve("resend")

    def check(run):
        found = site.at_destination()
        if "a.done" in found and found.get("a.txt") != PAYMENT:
            raise AssertionError("the marker is there without its file")
        site.recover(lambda: run_and_resolve(run), receiver=False)
        same("the destination holds", site.at_destination(), {"a.txt": PAYMENT, "a.done": b""})

    return check


def stored_plan(site):
    site.configure(steps=[{"type": "unzip"}])
    site.source.put("a.zip", zipped({"a.txt": PAYMENT, "b.txt": OTHER}))
    return _arrives(site, [("a.txt", PAYMENT), ("b.txt", OTHER)])


def retained(site):
    check = plain(site.configure(retain="30d"))

    def check_copy(run):
        check(run)
        same("retained is", set(site.stored("retained")), {PAYMENT})

    return check_copy


def marker(site):
    site.configure(source={"marker": "*.ok"}, destination={"marker": "*.done"})
    site.source.put("a.txt", PAYMENT)
    site.source.put("a.ok", b"")
    check = _arrives(site, [("a.txt", PAYMENT), ("a.done", b"")])

    def check_order(run):
        if site.destination.visible() == ["a.done"]:
            raise AssertionError("the marker is there without its file")
        check(run)

    return check_order


def direct_overwrite(site):
    """Over an earlier file, whose marker is still there."""
    site.destination.put("a.txt", b"old")
    site.destination.put("a.done", b"")
    site.configure(destination={"publish": "direct", "if_exists": "overwrite", "marker": "*.done"})
    site.source.put("a.txt", PAYMENT)

    def check(run):
        found = site.at_destination()
        if "a.done" in found and found.get("a.txt") not in (b"old", PAYMENT):
            raise AssertionError("the marker announces a partial file")
        site.recover(run, receiver=False)
        same("the destination holds", site.at_destination(), {"a.txt": PAYMENT, "a.done": b""})

    return check


def claim_first(site):
    return plain(site.configure(source={"claim_first": True}))


def rejected(site):
    site.configure(source={"reject_to": "rejected"}, steps=[{"type": "validate", "checksum": "*.sum"}])
    site.source.put("a.txt", OTHER)
    site.source.put("a.sum", sha256sum("a.txt", PAYMENT))

    def check(run):
        _arrives(site, [])(run)
        whole = sorted(name for name, content in site.folder("rejected").items() if content)
        same("rejected holds", whole, ["a.sum", "a.txt", "a.txt.reason.txt"])

    return check


ALL = [
    plain,
    name_used_again,
    new_folder,
    temp_path,
    archive,
    archive_on_another_disk,
    backup,
    overwrite,
    append,
    direct,
    stored_plan,
    retained,
    marker,
    direct_overwrite,
    claim_first,
    rejected,
]
