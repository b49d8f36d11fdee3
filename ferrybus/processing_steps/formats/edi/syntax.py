"""What EDIFACT and X12 call things, and the characters that one file uses."""

from typing import NamedTuple

from ferrybus.processing_steps.base import BadContent
from ferrybus.processing_steps.formats.limits import shown

Field = list[list[str]]
"""A data element: its repeats, each a list of components."""


class Segment(NamedTuple):
    tag: str
    fields: list[Field]

    def value(self, position: int, component: int = 1) -> str:
        """Both count from 1."""
        components = self.fields[position - 1][0] if position <= len(self.fields) else []
        return components[component - 1] if component <= len(components) else ""


class Envelope(NamedTuple):
    name: str
    header: str
    trailer: str
    reference_at: int  # in the header. A trailer has its count first, and then the reference.
    type_at: int = 0


ENVELOPES = {
    "edifact": (
        Envelope("interchange", "UNB", "UNZ", 5),
        Envelope("group", "UNG", "UNE", 5),
        Envelope("message", "UNH", "UNT", 1, type_at=2),
    ),
    "x12": (
        Envelope("interchange", "ISA", "IEA", 13),
        Envelope("group", "GS", "GE", 6),
        Envelope("message", "ST", "SE", 2, type_at=1),
    ),
}
DEFAULT_UNA = ":+.? '"
ISA_WIDTHS = (2, 10, 2, 10, 2, 15, 2, 15, 6, 4, 1, 5, 9, 1, 1, 1)

# By the syntax identifier in UNB. The others are UTF-8, or parts of ASCII.
EDIFACT_ENCODINGS = {
    f"UNO{letter}": f"iso-8859-{part}"
    for letter, part in zip("CDEFGHIJKQ", (1, 2, 5, 7, 3, 4, 6, 8, 9, 15), strict=True)
}


class Separators(NamedTuple):
    """Those that are empty are not in use."""

    segment: str
    element: str
    component: str
    repetition: str = ""
    release: str = ""

    def checked(self) -> "Separators":
        used = "".join(self)
        if len(set(used)) < len(used) or any(char.isalnum() or char == " " for char in used):
            raise BadContent(
                f"the separators {shown(used)} must differ, and be no letters, digits or spaces."
            )
        return self


def edifact_separators(una: str | None, version: str) -> Separators:
    if len(una := una or DEFAULT_UNA) != len(DEFAULT_UNA):
        raise BadContent(f"UNA must have six characters, but has {shown(una)}.")
    component, element, _, release, repetition, segment = list(una)
    # Before syntax version 4 there are no repeats, and * is an ordinary character.
    repetition = repetition.replace(" ", "*") if version == "4" else ""
    return Separators(segment, element, component, repetition, release.strip(" ")).checked()


def x12_separators(isa: list[str], element: str, segment: str) -> Separators:
    # Before version 4020, ISA11 is the letter U.
    repetition = "" if isa[10].isalnum() or isa[11] < "00402" else isa[10].strip(" ")
    return Separators(segment, element, isa[15], repetition).checked()
