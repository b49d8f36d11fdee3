"""When each routine is next due, for the overview."""

from datetime import datetime

from ferrybus.config.model import Config
from ferrybus.config.sections.housekeeping import PREFIX
from ferrybus.foundation import clock


class Timetable:
    _latest: tuple[Config, datetime, dict[str, datetime | None]] | None = None

    def due_times(self, config: Config) -> dict[str, datetime | None]:
        """Works out only those that have passed since the last call: a thousand schedules take a while."""
        now, latest = clock.now(), self._latest
        known = latest[2] if latest and latest[0] is config and latest[1] <= now else {}
        ahead = {name: time for name, time in known.items() if (time or now) >= now}
        times = {
            name: ahead[name] if name in ahead else each.schedule.next_after(now)
            for name, each in config.routines.items()
            if each.schedule and not name.startswith(PREFIX)
        }
        self._latest = config, now, times
        return times
