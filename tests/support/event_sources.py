"""Reads an outside event source as a monitor does."""

import json

from ferrybus.monitor.sources import SOURCES
from ferrybus.monitor.sources.external import is_notice


class Reader:
    def __init__(self, type_, folder, **values):
        cls = SOURCES.load(type_, folder)
        self.source = cls(cls.settings_model().parse(values, folder))
        self.memory = None
        self.notices = []

    def events(self, since=None):
        """One pass. Its notices are set aside."""
        scan = self.source.scan(self.memory, since)
        events = list(scan)
        self.memory = json.loads(json.dumps(scan.memory()))
        self.notices = [event.message for event in events if is_notice(event)]
        return [event for event in events if not is_notice(event)]

    def messages(self, since=None):
        return [event.message for event in self.events(since)]
