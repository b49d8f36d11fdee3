"""A report as a short notice for a chat, a pager or the like."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Self

from ferrybus.foundation.text import printable
from ferrybus.monitor.wording import Wording

_MOST_PARAGRAPHS = 50  # no service shows more
_SHORTEST_CUT = 60  # characters; less of a paragraph says nothing
_BREAK = "\N{ZERO WIDTH SPACE}"
_LOOK_ALIKES = str.maketrans(
    {
        "<": "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}",
        ">": "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}",
        "*": "\N{ASTERISK OPERATOR}",
        "~": "\N{TILDE OPERATOR}",
        "|": "\N{BROKEN BAR}",
        "`": "'",
    }
)
_EMPHASIS = re.compile(r"(?<![^\W_])_|_(?![^\W_])")  # inside a word it is none
# These endings are no top-level domains, so most names of files can be copied from a notice as they are.
_ENDINGS = (
    "ack|asc|avro|bak|bin|csv|dat|doc|docx|done|edi|edifact|enc|err|gpg|gz|htm|html|jpeg|jpg|json|jsonl|log|ok|out"
    "|parquet|part|pdf|pgp|png|sig|sql|tar|tgz|tif|tiff|tmp|tsv|txt|xls|xlsm|xlsx|xml|xz|yaml|yml|zst"
)
_BEGINS_SOMETHING = re.compile(
    rf"""
      (?<![a-z0-9])[@#](?=\S)                 # a mention or a channel
    | @(?=everyone|here)                      # which Discord finds inside a word too
    | \](?=[(\[:])                           # a link in Markdown
    | :(?=//|[a-z_+-][\w+-]*:)                # a link or an emoji
    | (?<=\w)\.(?=[^\W\d_]{{2,}}+(?!\d))(?!(?:{_ENDINGS})\b)  # a host's name, whose last part has no digits
    | \bwww\d?\.
    | &(?=\w+;) | \{{(?=\{{)                  # an entity, or a function of an Adaptive Card
    """,
    re.VERBOSE | re.IGNORECASE,
)


def inert(text: str) -> str:
    """The same to the eye, but no service finds a mention, a link or markup in it.

    Escaping would not do. Each service has its own syntax, and Discord and Mattermost read Markdown and mentions in
    what Apprise sends them as plain text.
    """
    text = _EMPHASIS.sub("\N{FULLWIDTH LOW LINE}", text.translate(_LOOK_ALIKES))
    return _BEGINS_SOMETHING.sub(rf"\g<0>{_BREAK}", text)


@dataclass(frozen=True)
class Notice:
    subject: str
    tone: str  # a level, or `good`
    paragraphs: Sequence[Sequence[str]]  # each is one line of text and a link or a command, if any
    has_more: bool = False

    @classmethod
    def of(cls, subject: str, wording: Wording, notes: Sequence[str]) -> Self:
        banners = (each for each in wording.banners if each.detail)
        found = [(f"{each.title}. {each.detail}", each.link or each.command) for each in banners]
        for each in wording.entries:
            facts = ", ".join(filter(None, [each.label, each.when, each.times, each.origin]))
            found.append((": ".join(filter(None, [facts, each.files, each.cause])), each.link))
        found += [(note, "") for note in notes]
        lines = [(printable(" ".join(text.split())), link) for text, link in found[:_MOST_PARAGRAPHS]]
        return cls(subject, wording.banners[0].tone, lines, bool(wording.left_out) or len(found) > len(lines))

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        return cls(**json.loads(stored))

    def as_bytes(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    def body(self, quote: Callable[[str], str] = str, fits: Callable[[str], bool] = bool) -> str:
        """As many paragraphs as fit, most urgent first. It says so if there is more, and never cuts a link."""
        more, kept = "There is more: see ferrybus status and ferrybus events.", list[str]()
        whole = [f"{quote(text)} {link}".strip() for text, link in self.paragraphs]
        if not self.has_more and fits(body := "\n\n".join(whole)):
            return body
        for text, link in self.paragraphs:
            for length in (len(text), *range(len(text) - 1, _SHORTEST_CUT, -20)):
                line = f"{quote(text[:length])}{'…' * (length < len(text))} {link}".strip()
                if fits("\n\n".join([*kept, line, more])):
                    kept.append(line)
                    break
            if length < len(text) or line not in kept:
                break
        return "\n\n".join([*kept, more])
