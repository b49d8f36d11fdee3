"""Checking that interchanges, groups and messages nest, and that their trailers count and name them rightly."""

from dataclasses import dataclass

from ferrybus.processing_steps.base import BadContent
from ferrybus.processing_steps.formats.edi.syntax import EDIFACT_ENCODINGS, ENVELOPES, Envelope, Segment
from ferrybus.processing_steps.formats.limits import shown

# What each may stand in. EDIFACT needs no group, and its messages also travel without an interchange.
_WITHIN = {
    "UNB": {""},
    "UNG": {"UNB"},
    "UNH": {"", "UNB", "UNG"},
    "ISA": {""},
    "GS": {"ISA"},
    "ST": {"GS"},
    "TA1": {"ISA"},
    "ISB": {"ISA"},
    "ISE": {"ISA"},
}
_BINARY = {"edifact": ("UNO",), "x12": ("BIN", "BDS")}


@dataclass
class _Open:
    envelope: Envelope
    reference: str
    count: int = 0


class Envelopes:
    def __init__(self, standard: str) -> None:
        self.by_header = {envelope.header: envelope for envelope in ENVELOPES[standard]}
        self.by_trailer = {envelope.trailer: envelope for envelope in ENVELOPES[standard]}
        self._binary = _BINARY[standard]
        self._special = {*self.by_header, *self.by_trailer, *self._binary}
        self._open: list[_Open] = []
        self._syntaxes: set[tuple[str | None, bool]] = set()
        self._in_message = False
        self.number = 0  # of the last segment

    @property
    def depth(self) -> int:
        return len(self._open)

    def add(self, segment: Segment, *, fill_in: bool = False) -> Segment:
        """With `fill_in`, a trailer that leaves its count or its reference empty is returned with them."""
        self.number += 1
        if self._in_message:
            self._open[-1].count += 1
            if segment.tag not in self._special:
                return segment
        if segment.tag in self._binary:
            raise self._fault(segment, "holds binary data, which XML cannot")
        inner = self._open[-1] if self._open else None
        if inner and segment.tag == inner.envelope.trailer:
            self._open.pop()
            self._in_message = False
            return self._trailer(segment, inner, fill_in)
        if (inner.envelope.header if inner else "") not in _WITHIN.get(segment.tag, ()):
            if inner and (self._in_message or segment.tag in self._special):
                raise self._fault(
                    segment, f"is out of place: the {inner.envelope.name} has had no {inner.envelope.trailer}"
                )
            raise self._fault(segment, "stands outside any message, or lacks an envelope")
        if segment.tag == "UNB":
            self._syntaxes.add((EDIFACT_ENCODINGS.get(segment.value(1)), segment.value(1, 2) == "4"))
            if len(self._syntaxes) > 1:
                raise self._fault(segment, "names another character set or syntax version than the first UNB")
        if envelope := self.by_header.get(segment.tag):
            if inner:
                inner.count += 1
            self._in_message = envelope.name == "message"
            self._open.append(_Open(envelope, segment.value(envelope.reference_at), int(self._in_message)))
        return segment

    def finish(self) -> None:
        if self._open:
            trailer = self._open[-1].envelope.trailer
            raise BadContent(
                f"the file ends after segment {self.number}, without {trailer}. It may be cut short."
            )
        if not self.number:
            raise BadContent("the file holds no segments.")

    def _trailer(self, segment: Segment, closed: _Open, fill_in: bool) -> Segment:
        count, reference = segment.value(1), segment.value(2)
        if fill_in:
            count, reference = count or str(closed.count), reference or closed.reference
            segment = Segment(segment.tag, [[[count]], [[reference]], *segment.fields[2:]])
        if not count.strip() or _plain(count) != _plain(str(closed.count)):
            raise self._fault(
                segment, f"counts {shown(count)}, but the {closed.envelope.name} has {closed.count:,}"
            )
        if _plain(reference) != _plain(closed.reference):
            header = closed.envelope.header
            raise self._fault(
                segment, f"has the reference {shown(reference)}, but {header} has {shown(closed.reference)}"
            )
        return segment

    def _fault(self, segment: Segment, problem: str) -> BadContent:
        return BadContent(f"segment {self.number} ({segment.tag}) {problem}.")


def _plain(number: str) -> str:
    return number.strip().lstrip("0")
