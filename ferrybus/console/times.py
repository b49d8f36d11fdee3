"""Pages show and read times in one zone: the service's, which commands, filters, schedules and mail use too."""

import os
import time
from datetime import datetime

from markupsafe import Markup

from ferrybus.foundation import clock
from ferrybus.foundation.text import rough_duration


def zone_name() -> str:
    """Such as `Europe/Helsinki`, or the abbreviation where the system knows no name."""
    source = os.environ.get("TZ", ":/etc/localtime").removeprefix(":")
    if os.path.isabs(source):
        source = os.path.realpath(source).partition("zoneinfo/")[2]
    is_name = source and os.path.isfile(f"/usr/share/zoneinfo/{source}")
    return source.removeprefix("Etc/") if is_name else time.strftime("%Z")


def in_zone(moment: datetime) -> datetime:
    """A time without an offset is taken as typed on a page."""
    return moment.astimezone()


def time_text(moment: datetime) -> str:
    """For a tooltip or a sentence, where the zone must stand beside the time."""
    return f"{in_zone(moment):%Y-%m-%d %H:%M:%S %Z}"


def time_field(moment: datetime | None) -> str:
    """The value of an `<input type="datetime-local" step="1">`."""
    return f"{in_zone(moment):%Y-%m-%dT%H:%M:%S}" if moment else ""


def time_element(moment: datetime | str | None, style: str = "") -> Markup:
    """`style` is `relative` or `exact`. The plain text can be copied into a filter as it is."""
    if not moment:
        return Markup("")
    local = in_zone(datetime.fromisoformat(moment) if isinstance(moment, str) else moment)
    if style == "relative":
        text = _from_now(local)
    else:
        text = local.replace(tzinfo=None).isoformat(" ", "milliseconds" if style == "exact" else "seconds")
    layout = Markup('<time datetime="{}" title="{}">{}</time>')
    return layout.format(clock.timestamp(local), time_text(local), text)


def _from_now(moment: datetime) -> str:
    seconds = (moment - clock.now()).total_seconds()
    span = rough_duration(abs(seconds))
    return f"in {span}" if seconds > 0 else f"{span} ago"
