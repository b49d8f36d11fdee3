"""What can happen in a story. To add a kind of event, write one function here.

Each takes the world and arguments that were drawn beforehand. It must make sense in any state of the world, if only by
doing nothing, because shrinking removes the events before it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tests.simulation.approvers import PEOPLE
from tests.simulation.clock import CLOCK, DAY, HOUR, MINUTE
from tests.simulation.configuration import LAYOUTS


class Kind(NamedTuple):
    happen: Callable
    weight: float
    theme: str | None  # a story has only some themes, so that the rare ones get their turn
    interrupts: bool  # it can happen in the middle of a run
    arguments: dict  # the values that each can take, the plainest first


KINDS: dict[str, Kind] = {}


@dataclass(frozen=True, repr=False)
class Event:
    kind: str
    arguments: dict

    def __repr__(self):
        plainest = {name: values[0] for name, values in KINDS[self.kind].arguments.items()}
        shown = {name: value for name, value in self.arguments.items() if value != plainest.get(name)}
        return f"{self.kind}({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    @classmethod
    def of(cls, kind, /, **arguments):
        return cls(kind, {name: values[0] for name, values in KINDS[kind].arguments.items()} | arguments)

    def happen(self, world):
        CLOCK.advance(0.01)
        KINDS[self.kind].happen(world, **self.arguments)
        CLOCK.advance(0.01)


def kind(weight, theme=None, *, interrupts=False, **arguments):
    def register(happen):
        KINDS[happen.__name__] = Kind(happen, weight, theme, interrupts, arguments)
        return happen

    return register


def _pick(items, index):
    return items[index % len(items)]


# Producers

NAMES = ["a.csv", "a.csv", "a.csv", "b.csv", "b.csv", "c.csv", "d.csv", "sub/a.csv", "payroll.csv"]
FILE = {"name": NAMES, "member": [0, 1]}
USUALLY = [True, True, True, False]


def _source_file(world, member, name):
    name = name if world.configuration.subfolders else name.removeprefix("sub/")
    return _pick(world.configuration.sources, member), name


def _announce_if(world, wanted):
    if wanted or not (world.configuration.marker or world.configuration.bundle == "set by manifest"):
        CLOCK.advance(0.001)
        world.producer.announce()


@kind(10, interrupts=True, **FILE, announce=USUALLY, age=[0, 0, 0, 3 * DAY], bad=[False] * 7 + [True])
def put(world, name, member, announce, age, bad):
    is_inspected = world.configuration.step.startswith("inspect") and not world.configuration.bundle
    world.producer.put(*_source_file(world, member, name), age=age, bad=bad and is_inspected)
    _announce_if(world, announce)


@kind(4, "slow producers", interrupts=True, **FILE, empty=[False, False, False, True])
def begin(world, name, member, empty):
    if (
        world.configuration.quiet_for != "0" or world.configuration.marker
    ):  # 0 promises that files appear whole
        world.producer.begin(*_source_file(world, member, name), empty=empty)


@kind(2, "slow producers", interrupts=True, which=[0, 1])
def write_more(world, which):
    if documents := world.producer.open_documents:
        world.producer.write_more(_pick(documents, which))


@kind(5, "slow producers", interrupts=True, which=[0, 1], announce=USUALLY)
def finish(world, which, announce):
    if documents := world.producer.open_documents:
        world.producer.finish(_pick(documents, which))
        _announce_if(world, announce)


@kind(1, interrupts=True)
def announce(world):
    world.producer.announce()


@kind(1, "second thoughts", interrupts=True, **FILE)
def withdraw(world, name, member):
    world.producer.withdraw(*_source_file(world, member, name))


@kind(3, "second thoughts", which=[0, 1, 2])
def repeat(world, which):
    """The content of a file that has arrived comes again, under another name."""
    documents = world.producer.documents
    texts = [each.text for each in documents]
    sent = [each for each in documents if each.closed_at and not each.listed and texts.count(each.text) == 1]
    sent = [each for each in sent if world.oracle.has_arrived(each)]
    if sent and world.configuration.duplicates and not world.oracle.routes_have_changed:
        original = _pick(sent[::-1], which)
        world.producer.put(original.volume, f"again{original.number}.csv", like=original)
        _announce_if(world, True)


# ferrybus

MOMENTS = [
    *["after list", "after stat", "before read", "during read", "after commit", "after commit", "after put"],
    *["during write", "after write", "during append", "after append", "after append", "after remove"],
    *["before rename", "after rename", "before rename .claim", "after rename .claim", "after rename .tmp>"],
    *["after commit file.staged", "after commit file.staged", "after commit file.delivered"],
    "after commit file.claimed",
]
POINT = {"at": MOMENTS, "nth": [1, 1, 1, 1, 2, 2, 3, 4]}


@kind(6)
def run(world):
    world.run()


@kind(4, "kills", **POINT)
def killed_run(world, at, nth):
    world.run(at, nth)


@kind(4, "races", **POINT)
def interrupted_run(world, at, nth, by):
    """`by` is another event, which the story draws."""
    world.run(at, nth, by)


@kind(2, "housekeeping", routine=["log", "log", "content", "archives"])
def housekeeping(world, routine):
    world.auditor.read_the_log()
    world.ferrybus("run", f"housekeeping:{routine}")


@kind(0.5, "housekeeping", routine=["log", "content", "archives"], nth=[1, 2, 3, 4])
def killed_housekeeping(world, routine, nth):
    world.auditor.read_the_log()
    world.kill_after_commit(nth, "run", f"housekeeping:{routine}")


# The receiver


@kind(3, "receiver", interrupts=True, leave_header=[False, True])
def take(world, leave_header):
    # Taking a file that is being appended to destroys the rest of the append, whoever writes it.
    if not (world.is_running and world.configuration.if_exists == "append"):
        world.receiver.take(leave_header=leave_header)


CODES = [["ACCP"], ["ACCP"], ["RJCT"], ["PDNG"], ["ODD"], ["ACCP", "RJCT", "ACCP"], ["RJCT", "ACCP"]]


@kind(5, interrupts=True, which=[0, 0, 1, 2, 5], codes=CODES, held_back=[False, False, True], fetch=USUALLY)
def answer(world, which, codes, held_back, fetch):
    if world.configuration.replies:
        world.answerer.answer(which, codes, held_back=held_back)
        if fetch and not world.is_running:
            world.answerer.fetch(0)


@kind(1, which=[0, 1, 2, 3])
def answer_again(world, which):
    world.answerer.offer_the_rest()
    world.answerer.offer_again(which)


@kind(3, killed_at=[0, 0, 0, 1, 2, 3, 4, 5, 7, 9, 11, 12, 13])
def fetch_answers(world, killed_at):
    if world.configuration.replies:
        world.answerer.fetch(killed_at)


@kind(1, at=["after rename .tmp>", "after append", "after commit file.staged"], name=NAMES, codes=CODES)
def answer_at_once(world, at, name, codes):
    """By chance alone, a reply would seldom come before its file's delivery is on record."""
    if world.configuration.replies:
        put(world, name, member=0, announce=True, age=0, bad=False)
        world.run(at)
        answer(world, 0, codes, held_back=False, fetch=True)


@kind(1, "decisions")
def settle_answers(world):
    if world.configuration.replies:
        world.answerer.settle()


@kind(2, "cleaner", interrupts=True, older_than=[DAY, DAY, HOUR])
def clean(world, older_than):
    if not (world.is_running and world.configuration.if_exists == "append"):
        world.receiver.clean(older_than=older_than)


# Storage and time

SIDES = ["destination", "source", "state"]


def _volumes(world, side, member):
    names = {"source": world.configuration.sources, "destination": world.configuration.destinations}
    name = _pick(names.get(side, [side]), member)
    return [world.volumes[name]] if name in world.volumes else []


@kind(3, "outages", interrupts=True, side=SIDES, member=[0, 1])
def disconnect(world, side, member):
    if not (world.is_running and side == "state"):  # `umount` refuses while the log is open
        for volume in _volumes(world, side, member):
            volume.disconnect()


@kind(1, "outages", interrupts=True, member=[0, 1])
def unmount_on_server(world, member):
    """Only at the source. At a destination, no client can tell that its upload lands under a bare mount point."""
    for volume in _volumes(world, "source", member):
        volume.disconnect(bare=True)
    if world.configuration.source != "local":
        world.oracle.note_bare_server()


@kind(4, "outages", interrupts=True)
def reconnect(world):
    for volume in world.volumes.values():
        volume.connect()


@kind(
    2,
    "full disks",
    interrupts=True,
    side=["destination", "state"],
    member=[0, 1],
    spare_blocks=[0, 1, 12, 30],
)
def fill(world, side, member, spare_blocks):
    for volume in _volumes(world, side, member):
        volume.fill(spare_blocks)


@kind(3, "full disks", interrupts=True)
def make_room(world):
    for volume in world.volumes.values():
        volume.make_room()


@kind(3, seconds=[12, 2, 12, 5 * MINUTE, 2 * HOUR])
def wait(world, seconds):
    CLOCK.advance(seconds)


@kind(3, "days", hours=[24, 7, 16, 8 * 24, 11 * 24, 31 * 24])
def wait_long(world, hours):
    CLOCK.advance(hours * HOUR)


@kind(1, "clock", interrupts=True, hours=[-10, 10, -1, 1, -9 * 24, 9 * 24])
def set_clock(world, hours):
    CLOCK.jump(hours * HOUR)
    world.oracle.note_clock_jump(hours)


# The operator


@kind(3, "decisions", held=["release", "release", "drop", "discard"], failed=["leave", "discard"])
def settle(world, held, failed):
    world.operator.settle(held=held, failed=failed)


@kind(1, "decisions")
def send_after_all(world):
    world.operator.send_after_all()


@kind(5, name=PEOPLE, answer=["approve"] * 6 + ["decline", "do without"])
def ask_for_approval(world, name, answer):
    if world.configuration.approval:
        world.operator.ask_for_approval(name, answer)


@kind(1, "decisions", name=PEOPLE, role=["viewer", "operator"])
def change_role(world, name, role):
    world.approvers.set_role(name, role)


@kind(1, "pauses")
def pause(world):
    world.operator.pause()


@kind(1.5, "pauses")
def resume(world):
    world.operator.resume()


@kind(3, "closures", side=["destination", "source", "group"], member=[0, 1], minutes=[0, 0, 90])
def pause_connection(world, side, member, minutes):
    names = world.configuration.sources if side == "source" else world.configuration.destinations
    world.doorman.pause(
        "all" if side == "group" and world.configuration.group else _pick(names, member), minutes
    )


@kind(2, "closures")
def resume_connections(world):
    world.operator.resume()


@kind(3, "closures", interrupts=True)
def wait_for_closing(world):
    """In the middle of a run, a window begins under it."""
    if world.configuration.closed:
        CLOCK.advance(min((hour * HOUR - CLOCK.wall) % DAY for hour in (10, 22)))


@kind(3, "closures", **POINT, name=NAMES)
def close_midway(world, at, nth, name):
    """By chance alone, a window would seldom begin while a file is on its way."""
    if world.configuration.closed:
        CLOCK.advance((9 * HOUR - CLOCK.wall) % DAY)
        put(world, name, member=0, announce=True, age=0, bad=False)
        world.run(at, nth, Event.of("wait_for_closing"))


EDITS = [
    {"after": "delete"},
    {"after": "keep"},
    {"after": "rename"},
    {"name": "%Guid%_*"},
    {"dated_destination": True},
    {"dated_destination": False},
    {"temp": "temp_path"},
    {"temp": ""},
    {"claim_first": True},
    {"claim_first": False},
    {"pace": "order: name"},
    {"pace": ""},
    {"retain": True},
    {"keep_modified": True},
    {"spool": True},
    {"spool": False},
]


@kind(2, "edits", changes=EDITS)
def edit(world, changes):
    # Once `move_to` no longer names a folder inside the source, that is a subfolder like any other.
    if not ("after" in changes and world.configuration.after in ("inner archive", "linked archive")):
        world.operator.edit(**changes)


ROUTE_EDITS = [
    *({"shop_route": name} for name in ("store", "shop")),
    *({"routes_reversed": each} for each in (True, False)),
    *({"routes": each} for each in LAYOUTS),
]


@kind(3, "route edits", changes=ROUTE_EDITS)
def edit_routes(world, changes):
    # The oracle knows a repeat only by its arriving twice in one place.
    has_repeats = any(each.text != each.number for each in world.producer.documents)
    if world.configuration.routes and not ("routes" in changes and has_repeats):
        world.operator.edit(**changes)


@kind(3, "route edits", changes=ROUTE_EDITS, after=["staged", "delivered", "planned"], name=NAMES)
def edit_routes_midway(world, changes, after, name):
    """By chance alone, an edit would seldom meet a file that some routes have and others lack."""
    if world.configuration.routes:
        put(world, name, member=0, announce=True, age=0, bad=False)
        world.run(f"after commit file.{after}")
        edit_routes(world, changes)


@kind(1, "edits", with_id=[True, False])
def rename(world, with_id):
    world.operator.rename(with_id=with_id)


@kind(2, "restores")
def back_up(world):
    world.operator.back_up()


@kind(1.5, "restores", resume=USUALLY)
def restore(world, resume):
    world.operator.restore()
    if resume:
        world.operator.resume()


@kind(0.5, "restores")
def run_with_empty_log(world):
    """The log has 0 bytes for one run, and is then put back."""
    if world.state_is_there and world.configuration.log == "sqlite":
        began = CLOCK.wall
        with world.emptied_log():
            world.ferrybus("run", world.operator.name)
        world.receiver.look()
        world.oracle.check_arrivals(began)


@kind(0.7, "restores")
def rehearse(world):
    world.operator.rehearse()
