"""When things are due. This only calculates: it keeps no state and starts nothing."""

from ferrybus.routines.schedules.schedule import Schedule
from ferrybus.routines.schedules.settings import CalendarSettings, ScheduleSettings

__all__ = ["CalendarSettings", "Schedule", "ScheduleSettings"]
