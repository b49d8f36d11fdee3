"""Set-ups that the crash and fault suites sweep. Each returns the check to make once all has settled."""

import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from tests.support.world import LONG_AGO, Folder

# One size and, from the producer, one time: only the protocol can tell these apart.
PAYMENT, OTHER = b"pay 100 to A\n", b"pay 999 to B\n"

SPLIT = """
class Split(Step):
    def process(self, file, context):
        for number, word in enumerate(file.read().split()[:2]):
            yield Output(f"{number}.txt", word)
"""


def plain(world):
    world.will_produce("a.txt", PAYMENT, PAYMENT)
    world.eager_receiver = True
    return world.assert_each_arrived_once


def slow_receiver(world):
    world.will_produce("a.txt", PAYMENT, PAYMENT)
    return world.assert_each_arrived_once


def several_files(world):
    world.will_produce("a.txt", PAYMENT, OTHER)
    world.will_produce("b.txt", PAYMENT, PAYMENT)
    world.will_produce("empty", b"")
    world.eager_receiver = True
    return world.assert_each_arrived_once


def steps_and_archive(world, archive=None):
    archive = Folder(archive or world.root / "archive")
    steps = [{"type": "backup", "path": "backup"}, {"type": "encoding", "from": "utf-8", "to": "utf-16-le"}]
    world.configure(source={"after": {"move_to": str(archive.path)}}, steps=steps)
    world.will_produce("a.txt", PAYMENT, PAYMENT)
    world.eager_receiver = True

    def check():
        world.assert_each_arrived_once([("a.txt", PAYMENT.decode().encode("utf-16-le"))] * 2)
        assert archive.files() == {"a.txt": PAYMENT, "a_1.txt": PAYMENT}, world.account()
        assert Folder(world.root / "backup").files() == {"a.txt": PAYMENT, "a_1.txt": PAYMENT}, (
            world.account()
        )

    return check


def archive_on_another_disk(world):
    if os.stat(tempfile.gettempdir()).st_dev == world.root.stat().st_dev:
        pytest.skip("there is no second file system")
    elsewhere = Path(tempfile.mkdtemp())
    check = steps_and_archive(world, elsewhere)

    def check_and_clear():
        try:
            check()
        finally:
            shutil.rmtree(elsewhere)

    return check_and_clear


def markers(world, **source):
    world.configure(
        source={"marker": "%SourceFileName%%SourceFileExtension%.ok", **source},
        destination={"marker": "*.done"},
    )
    world.marker, world.eager_receiver = ".ok", True
    world.will_produce("a.txt", PAYMENT, PAYMENT)
    return lambda: world.assert_each_arrived_once(world.produced + [("a.done", b"")] * 2)


def several_outputs(world):
    world.plugin(SPLIT)
    world.configure(steps=[{"type": "own:Split"}])
    world.will_produce("a.txt", PAYMENT, OTHER)
    world.eager_receiver = True
    return lambda: world.assert_each_arrived_once(
        [("0.txt", b"pay")] * 2 + [("1.txt", b"100"), ("1.txt", b"999")]
    )


def sequence(world):
    world.configure(destination={"name": "%Sequence%.txt"})
    world.will_produce("a.txt", PAYMENT, OTHER)
    world.eager_receiver = True
    return lambda: world.assert_each_arrived_once([("1.txt", PAYMENT), ("2.txt", OTHER)])


def temp_name(world):
    world.configure(destination={"temp_name": "*.part"})
    return plain(world)


def temp_path(world):
    staging = Folder(world.root / "staging")
    check = plain(world.configure(destination={"temp_path": str(staging.path)}))

    def check_both():
        check()
        assert staging.names() == [], world.account()

    return check_both


def claim_first(world):
    return markers(world, claim_first=True)


def duplicates(world):
    world.configure(duplicates="1d").will_produce("a.txt", PAYMENT, PAYMENT)
    world.eager_receiver = True

    def check():
        assert [each.state for each in world.concerns()] == ["held"], world.account()
        world.resolve("delivered")
        world.drain()
        world.assert_each_arrived_once([("a.txt", PAYMENT)])

    return check


def retained(world):
    world.configure(retain="30d", steps=[{"type": "bulk_log"}])
    world.will_produce("a.txt", PAYMENT)
    world.eager_receiver = True

    def check():
        world.assert_each_arrived_once()
        assert world.stored("retained") == [PAYMENT] * 2, world.account()

    return check


def spooled(world):
    world.configure(source={"spool": True})
    return plain(world)


def _stays_at_destination(world, if_exists, expected):
    """With no receiver, so that what is there at the end shows all that was done."""
    world.configure(destination={"if_exists": if_exists})
    world.destination.put("a.txt", b"old\n")
    world.will_produce("a.txt", PAYMENT, OTHER)
    world.receiver_is_away = True

    def check():
        assert world.destination.files() == expected, world.account()
        assert world.source.names() == [], world.account()
        world.assert_tidy()

    return check


def overwrite(world):
    return _stays_at_destination(world, "overwrite", {"a.txt": OTHER})


def append(world):
    return _stays_at_destination(world, "append", {"a.txt": b"old\n" + PAYMENT + OTHER})


def number(world):
    return _stays_at_destination(world, "number", {"a.txt": b"old\n", "a_1.txt": PAYMENT, "a_2.txt": OTHER})


def _stays_in_source(world, after, left):
    world.configure(source={"after": after})
    world.source.put("a.txt", PAYMENT, modified=LONG_AGO + 0.5)
    world.eager_receiver = True

    def check():
        assert world.received() == Counter([("a.txt", PAYMENT)]), world.account()
        assert world.source.files() == {left: PAYMENT}, world.account()
        world.assert_tidy()

    return check


def keep(world):
    return _stays_in_source(world, "keep", "a.txt")


def rename_in_place(world):
    return _stays_in_source(world, {"rename_to": "*.sent"}, "a.sent")


def direct(world):
    """A doubt is allowed here, and a person settles it truthfully. A loss or a repeat is not."""
    world.configure(destination={"publish": "direct"})
    world.will_produce("a.txt", PAYMENT)
    world.receiver_is_away = True

    def check():
        if world.concerns():
            assert world.destination.names() == [], world.account()
            assert world.source.names() == ["a.txt"], world.account()
            world.resolve("resend")
            world.drain()
        world.receiver_is_away = False
        world.let_receiver_act()
        world.assert_each_arrived_once()

    return check


ALL = [
    plain,
    slow_receiver,
    several_files,
    steps_and_archive,
    archive_on_another_disk,
    markers,
    several_outputs,
    sequence,
    temp_name,
    temp_path,
    claim_first,
    duplicates,
    retained,
    spooled,
    overwrite,
    append,
    number,
    keep,
    rename_in_place,
    direct,
]


def name_of(value):
    return getattr(value, "__name__", None)
