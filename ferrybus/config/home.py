"""Where the log and the stored content are."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ferrybus.bus.postgres.address import FORM, SCHEME, Address
from ferrybus.bus.store import FAILOVER_SECONDS
from ferrybus.config.endpoint import EndpointConfig
from ferrybus.foundation.references import Resolved, Unresolved
from ferrybus.foundation.secrets import Secret

_PASSWORD = re.compile(r"(?<=:)(\$\{[^}]*\}|\{ECP:[^}]*\})(?=@)")


class LogUrl(Secret):
    """A password that is a reference may hold any character: it is escaped here."""

    _parts: tuple[Secret, ...] = ()  # before the password, the password, and after it

    def reveal(self) -> str:
        if not self._parts:
            return super().reveal()
        before, password, after = (each.reveal() for each in self._parts)
        return before + quote(password, safe="", errors="surrogateescape") + after

    @classmethod
    def _validate(cls, value: object, info: Any) -> Secret:
        written = value.written if isinstance(value, Resolved | Unresolved) else value
        if isinstance(written, str) and not (SCHEME.match(written) or written.startswith(("${", "{ECP:"))):
            raise ValueError(f"{FORM} For the embedded log, leave this out.")
        if not isinstance(written, str) or len(parts := _PASSWORD.split(written, 1)) == 1:
            return super()._validate(value, info)
        url = cls(written)
        url._parts = tuple(Secret._validate(each, info) for each in parts)
        return url


@dataclass(frozen=True)
class Home:
    """All that a command needs to reach the log."""

    state: Path  # this machine's own folder
    log: Secret | None = None  # the URL of PostgreSQL; None for the embedded log
    content: EndpointConfig | None = None  # None for the state folder
    failover_after: float = FAILOVER_SECONDS
    config_file: Path | None = None  # beside which it is noted that the state has a log
    environment: str | None = None

    @property
    def places(self) -> dict[str, str]:
        """By setting, what a running service cannot change. No secret is in it."""
        content = self.content and self.content.connect()
        return {
            "state": os.path.realpath(self.state),
            "log": str(Address.parse(self.log.reveal())) if self.log else "the embedded log",
            "content": content.show(self.content.base) if content and self.content else "the state folder",
            "failover_after": f"{self.failover_after:g}s",
        }
