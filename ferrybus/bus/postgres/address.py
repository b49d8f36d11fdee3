"""A `postgresql://` URL. No error here quotes it, since any part of a mistyped one may be the password."""

import os
import re
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any, Self

from ferrybus.foundation.errors import UsageError

SCHEME = re.compile(r"(?i)postgres(?:ql)?://")
FORM = "Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with %40 for @, %2F for / and %25 for % in a password."


@dataclass(frozen=True)
class Address:
    """A database on one server, or on the primary among several, as libpq's parameters."""

    parameters: dict[str, Any] = field(repr=False)

    @classmethod
    def parse(cls, url: str) -> Self:
        try:
            import psycopg
        except ImportError:
            raise UsageError("PostgreSQL needs an extra. Run: pip install 'ferrybus[postgresql]'") from None
        mistake = UsageError(f"the address of the log is not a PostgreSQL URL. {FORM}")
        scheme = SCHEME.match(url := url.strip())
        if not scheme or re.search(r"[@/].*@|[\0-\x1f]", rest := url[scheme.end() :]):
            raise mistake
        try:
            parameters = psycopg.conninfo.conninfo_to_dict(f"postgresql://{rest}")
        except (psycopg.Error, UnicodeError):
            raise mistake from None
        if not re.fullmatch(r"[\d,]*", str(parameters.get("port", ""))):
            raise mistake
        address = cls(parameters)
        if address.servers > 1 and "PGTARGETSESSIONATTRS" not in os.environ:
            parameters.setdefault("target_session_attrs", "read-write")  # else libpq settles for a standby
        return address

    @property
    def servers(self) -> int:
        hosts = self.parameters.get("host") or self.parameters.get("hostaddr") or os.environ.get("PGHOST", "")
        return str(hosts).count(",") + 1

    def __str__(self) -> str:
        hosts, ports, database = (str(self.parameters.get(key, "")) for key in ("host", "port", "dbname"))
        servers = zip(hosts.split(","), cycle(ports.split(",")))
        return f"postgresql://{','.join(host + (port and f':{port}') for host, port in servers)}/{database}"
