"""Knows which connections are closed or paused, and checks that nothing touches them meanwhile."""

import math
from datetime import UTC, datetime

from tests.simulation.clock import CLOCK, MINUTE
from tests.simulation.oracle import Violation


class Doorman:
    def __init__(self, world):
        self._world = world
        self._paused = {}  # until when, by volume and by the name that was paused
        self._backed_up = {}

    def pause(self, name, minutes):
        world, until = self._world, ["--until", f"{minutes}m"] if minutes else []
        if world.state_is_there and world.ferrybus("pause", "--connection", name, *until).code == 0:
            for volume in world.configuration.members if name == "all" else [name]:
                self._paused[volume, name] = CLOCK.wall + minutes * MINUTE if minutes else math.inf

    def note_resume(self):
        self._paused.clear()

    def note_backup(self):
        self._backed_up = dict(self._paused)

    def note_restore(self):
        self._paused = dict(self._backed_up)

    def shut(self):
        """The volumes that are so now."""
        now, configuration = datetime.fromtimestamp(CLOCK.wall, UTC), self._world.configuration
        is_window = not 6 <= now.hour < 22 or now.hour in (10, 11) or now.weekday() == 6
        paused = {volume for (volume, _), until in self._paused.items() if CLOCK.wall + 1 < until}
        return paused | ({configuration.closed} if configuration.closed and is_window else set())

    def check(self, shut_before, touched, errors):
        """After a command. `touched` are the paths of its operations."""
        for volume in shut_before & self.shut():
            if paths := [each for each in touched if f"/{volume}/" in f"{each}/"]:
                raise Violation("closed", f"{paths[0]} was touched while {volume} was closed or paused")
        for line in errors.splitlines():
            if any(
                f"{each} is {how}" in line for each in self._world.volumes for how in ("closed", "paused")
            ):
                raise Violation("alerted", f"waiting was reported as trouble: {line}")
