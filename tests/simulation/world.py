"""All that surrounds one transfer, for the length of one story."""

import itertools
import shutil
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.simulation.answerer import Answerer
from tests.simulation.approvers import Approvers
from tests.simulation.auditor import Auditor
from tests.simulation.clock import CLOCK, HOUR
from tests.simulation.doorman import Doorman
from tests.simulation.operator import Operator
from tests.simulation.oracle import Oracle, Violation
from tests.simulation.plugins import Server
from tests.simulation.producer import Producer
from tests.simulation.product import KILLED, Product
from tests.simulation.receiver import Receiver
from tests.simulation.volumes import Volume
from tests.soak.troubles import SmallDisk
from tests.support.acts import watching
from tests.support.postgres_log import empty_log

TICK = 0.001  # seconds that each act takes
_CALM_ROUNDS = 8


@contextmanager
def open_world(configuration, narrate):
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ferrybus-simulation-")), "world")
        if configuration.log == "postgresql":
            empty_log()
        CLOCK.begin()
        stack.enter_context(SmallDisk(root))
        names = [*configuration.sources, *configuration.destinations] + [
            "state"
        ] * configuration.state_on_volume
        volumes = {name: Volume(root / "volumes" / name, root / "site/mnt" / name) for name in names}
        for volume in volumes.values():
            stack.enter_context(volume).connect()
        world = World(configuration, root, volumes, narrate)
        stack.callback(world.producer.close)
        yield world


class World:
    def __init__(self, configuration, root, volumes, narrate):
        self.configuration, self.root, self.volumes, self.narrate = configuration, root, volumes, narrate
        self.site = root / "site"
        self.state = self.site / ("mnt/state/ferrybus" if configuration.state_on_volume else ".ferrybus")
        self.is_running = False
        self._open_appends = 0  # of this run: those that have begun and not ended
        self.ferrybus = Product(self.site / "ferrybus.yaml", narrate)
        self.producer = Producer(configuration, volumes)
        self.receiver = Receiver(configuration, volumes)
        self.oracle = Oracle(self)
        self.auditor = Auditor(self)
        self.approvers = Approvers(self)
        self.answerer = Answerer(self)
        self.doorman = Doorman(self)
        self.operator = Operator(self)
        Server.volumes = volumes
        for name in configuration.sources:
            (volumes[name].path / configuration.inbox).mkdir(exist_ok=True)
            (volumes[name].path / "link").symlink_to(configuration.inbox)
        for name in configuration.destinations:
            (volumes[name].path / configuration.outbox).mkdir(exist_ok=True)

    @property
    def state_is_there(self):
        state = self.volumes.get("state")
        return not state or (state.is_reachable and not state.is_full)

    def commission(self):
        """A first file from each source, with all in place. Before that no tool could know what belongs where."""
        self.approvers.enrol()
        while self.doorman.shut():
            CLOCK.advance(HOUR)
        for volume in self.configuration.sources:
            self.producer.put(volume, f"{volume}.csv")
        self.producer.announce()
        if (outcome := self.run()).code:
            raise Violation("refused to start", outcome.err)
        if self.configuration.approval:
            self.operator.settle()
            self.run()

    def run(self, moment=None, nth=1, interruption=None):
        """`ferrybus run`. At the `nth` `moment` the `interruption` happens, or else the process is killed."""
        began, listings, count = CLOCK.wall, [], 0
        could_take_notes, folder = self.state_is_there, self.producer.folder()
        self._open_appends, shut, touched = 0, self.doorman.shut(), []
        self.oracle.note_start()

        def work(act):
            def on_moment(each):
                nonlocal count
                CLOCK.advance(TICK)
                if each.when == "after" and each.verb != "commit":
                    touched.append(each.subject)
                    shut.intersection_update(self.doorman.shut())
                if each.when == "after" and each.verb in ("rename", "append", "write"):
                    self.receiver.look()
                self._open_appends += each.matches("before append") - each.matches("after append")
                if each.matches("after list"):
                    listings.extend((name, each.subject, CLOCK.steady) for name in self._reachable_sources())
                if moment and each.matches(moment) and (count := count + 1) == nth:
                    act(each)

            with watching(on_moment):
                return self.ferrybus("run", self.operator.name)

        def interrupt(each):
            self.narrate(f"  ({each}: {interruption})")
            self.is_running = True
            interruption.happen(self)
            self.is_running = False

        if moment and not interruption:
            outcome, observed = self.ferrybus.in_fork(
                lambda die: work(lambda each: die()), self._observations
            )
            CLOCK.history, self.receiver.arrivals, self.receiver.known, self._open_appends = observed
        else:
            outcome = work(interrupt)
        if outcome == KILLED:
            self.narrate("  (killed)")
        if self._open_appends:
            self.oracle.note_cut_append()
        self.receiver.look()
        self.oracle.last_run_ended = CLOCK.steady
        self.oracle.check_arrivals(began)
        self.oracle.note_errors(outcome.err)
        self.doorman.check(shut, touched, outcome.err)
        if outcome != KILLED and could_take_notes and self.state_is_there:
            self.oracle.note_visit(folder)
            first_at = {}
            for volume, listed, at in listings:
                self.oracle.note_listing(volume, listed, at, first_at.setdefault((volume, listed), at))
        self.oracle.check_nothing_is_lost()
        return outcome

    def kill_after_commit(self, nth, *command):
        def work(die):
            commits = itertools.count(1)
            with watching(lambda each: each.matches("after commit") and next(commits) == nth and die()):
                return self.ferrybus(*command)

        _, CLOCK.history = self.ferrybus.in_fork(work, lambda: CLOCK.history)

    @contextmanager
    def emptied_log(self):
        aside = self.state.with_name("aside")
        self.state.rename(aside)
        shutil.copytree(aside, self.state, ignore=shutil.ignore_patterns("log.sqlite*"))
        (self.state / "log.sqlite").touch()
        yield
        shutil.rmtree(self.state)
        aside.rename(self.state)

    def calm_down(self):
        """Every outage ends, the producers finish, and the operator settles what is left."""
        for volume in self.volumes.values():
            volume.connect()
            volume.make_room()
        for document in self.producer.open_documents:
            self.producer.finish(document)
        self.producer.put(self.configuration.sources[0], "last.csv")  # the transfer must still be working
        CLOCK.advance(TICK)
        self.producer.announce()
        self.operator.resume()
        self.approvers.confirm()
        quiet_rounds = 0
        for _ in range(_CALM_ROUNDS + len(self.producer.documents)):
            while self.doorman.shut():
                CLOCK.advance(HOUR)
            self.receiver.take()
            self.run()
            concerns = [each for each in self.operator.settle() if each["state"] != "set_aside"]
            quiet_rounds = 0 if concerns or not self.oracle.is_content() else quiet_rounds + 1
            if quiet_rounds == 2:  # the second would show a repeat
                break
            CLOCK.advance(2 * HOUR)
        self.oracle.check_the_end(concerns)
        if self.configuration.replies:
            self.answerer.check_the_end()
        self.auditor.check_the_end()

    def _reachable_sources(self):
        return [name for name in self.configuration.sources if self.volumes[name].is_reachable]

    def _observations(self):
        return CLOCK.history, self.receiver.arrivals, self.receiver.known, self._open_appends
