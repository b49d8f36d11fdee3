"""What a server's replies mean. 550 stands for missing, denied and taken alike, so no code gives Missing."""

import re
from typing import NamedTuple

from ferrybus.endpoints.errors import Denied, EndpointError, NoSpace, Passing, Unsupported
from ferrybus.foundation.text import printable

ABSENT = r"no such file|not found|(does not|doesn't) exists?|cannot find the (file|path)"
DENIED = r"denied|not permitted|not allowed|forbidden"
NOTHING_TO_LIST = r"no (files|data ?sets|members) found"
_FULL = r"no space|not enough space|disk (is )?full|quota|failure writing to local file"


class Reply(NamedTuple):
    code: int
    lines: tuple[str, ...]  # a character for each byte
    argument: str = ""  # of the command, which servers like to repeat

    def __str__(self) -> str:
        text = " ".join(line.strip() for line in self.lines).encode("latin-1").decode(errors="replace")
        return f"'{self.code} {printable(text[:300])}'"

    @property
    def ok(self) -> bool:
        return 200 <= self.code < 300 and self.code != 202  # which says that nothing was done

    @property
    def is_unknown_command(self) -> bool:
        return self.code in (202, 500, 502, 504)

    def says(self, pattern: str) -> bool:
        """In the server's own words: a file may be called `not found`."""
        text = " ".join(self.lines)
        for echo in (self.argument, self.argument.rpartition("/")[2]):
            if re.search(pattern, echo, re.IGNORECASE):
                text = text.replace(echo, "")
        return re.search(pattern, text, re.IGNORECASE) is not None


def by_code(reply: Reply) -> EndpointError:
    """What the reply alone tells."""
    if reply.code in (452, 552) or reply.says(_FULL):
        return NoSpace(f"the server's disk or the account's quota may be full: it said {reply}")
    if reply.is_unknown_command:
        return Unsupported(f"the server does not offer this: it said {reply}")
    if reply.code in (425, 522):
        return Passing(
            f"the data connection failed: the server said {reply}. Try the other 'mode', 'sessions: 1' or"
            " 'tls_1_3: false'"
        )
    if reply.code < 500:
        return Passing(f"the server said {reply}")
    if reply.code in (530, 532, 533, 550, 553):
        return Denied(f"the server refused, saying {reply}")
    return EndpointError(f"the server refused, saying {reply}")
