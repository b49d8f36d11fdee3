"""Reading `smtp` and `monitors`. Their mistakes are kept apart, because they must not stop a transfer."""

from pathlib import Path
from typing import Any

from ferrybus.config.model import MonitorConfig, SmtpConfig
from ferrybus.config.sections.reader import SectionReader
from ferrybus.endpoints.mail.settings import SmtpSettings
from ferrybus.foundation.errors import Position, Problem, describe
from ferrybus.foundation.validation import drop_empty_values
from ferrybus.foundation.yaml_file import Section, shown_path
from ferrybus.monitor.settings import MonitorSettings
from ferrybus.monitor.sources import SOURCES

MAIL_KEYS = frozenset({"smtp", "monitors"})


class MailReader(SectionReader):
    def __init__(self, main: Path) -> None:
        self.problems: list[Problem] = []
        super().__init__(main.parent, self.problems)
        self.monitors = Section(Position(shown_path(main), 1))
        self.with_smtp = Section(self.monitors.position)  # it has that key alone

    def take(self, top: Section) -> None:
        """Those keys of one file."""
        drop_empty_values(top, self.problems, frozenset({"monitors"}))
        if "monitors" in top:
            self._collect(self.monitors, self._as_section(top["monitors"], top.where("monitors"), "monitors"))
        if top.mentions("smtp") and self.with_smtp.mentions("smtp"):
            self._complain(
                top.where("smtp"), f"'smtp' is also at {self.with_smtp.where('smtp')}. Remove one."
            )
        elif top.mentions("smtp"):
            self.with_smtp, _ = top.split({"smtp"})

    def read(self) -> tuple[SmtpConfig | None, dict[str, MonitorConfig]]:
        monitors = {name: self._monitor(name, node) for name, node in self.monitors.items()}
        sound = {name: each for name, each in monitors.items() if each}
        return self._smtp([name for name, each in sound.items() if each.settings.sends_mail]), sound

    def _smtp(self, mailing: list[str]) -> SmtpConfig | None:
        top = self.with_smtp
        if mailing and not top.mentions("smtp"):
            advice = "monitors need a mail server. Add 'smtp: {host: NAME, from: ADDRESS}' at the top level."
            self._complain(self.monitors.where(mailing[0]), advice)
        if "smtp" not in top:
            return None
        section = self._as_section(top["smtp"], top.where("smtp"), "smtp")
        settings = None if section is None else self._validate(SmtpSettings, section)
        return SmtpConfig(settings, section) if settings and section and _is_whole(section) else None

    def _monitor(self, name: str, node: Any) -> MonitorConfig | None:
        section = self._as_section(node, self.monitors.where(name), name)
        if section is None:
            return None
        events, rest = section.split({"events"})
        settings, source = self._validate(MonitorSettings, rest, ["events"]), None
        if "events" in events:
            own = self._as_section(events["events"], events.where("events"), "events")
            if own is None or not (loaded := self._plugin(SOURCES, own, [])) or not _is_whole(own):
                return None
            try:
                source = loaded[0](loaded[1])
            except Exception as error:
                self._complain(own.position, f"cannot set this up: {describe(error)}")
                return None
        return MonitorConfig(settings, source, section) if settings and _is_whole(section) else None


def _is_whole(section: Section) -> bool:
    """With the default in place of a key that lacks its value, a monitor would pass events by for good."""
    return len(section) == len(section.positions)
