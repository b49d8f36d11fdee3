"""The `encoding` step."""

import io
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from ferrybus.foundation.settings import Settings
from ferrybus.processing_steps import declarations
from ferrybus.processing_steps.base import File, Output, Step, StepContext
from ferrybus.processing_steps.charsets import MARKS, can_encode, character_name, find_charset, label
from ferrybus.processing_steps.encoding_input import TextInput
from ferrybus.processing_steps.encoding_output import TextOutput

_NEWLINES = {"lf": "\n", "crlf": "\r\n", "nel": "\x85"}


def _known(name: str) -> str:
    find_charset(name)
    return name


EncodingName = Annotated[
    str,
    AfterValidator(_known),
    BeforeValidator(lambda name: str(name) if type(name) is int else name, json_schema_input_type=str | int),
]


class EncodingSettings(Settings):
    source: EncodingName = Field(alias="from")
    """The file's encoding: a name such as utf-8, windows-1252 or ibm037, or a code page number."""

    to: EncodingName
    """The encoding to write. Plain utf-16 and utf-32 are written little-endian."""

    bom: bool | None = None
    """Whether to start with a byte-order mark. By default only utf-16, utf-32, unicode and utf-8-sig do."""

    replacement: str | None = None
    """Text to write for each character that the target encoding lacks. By default the file fails."""

    newline: Literal["keep", "lf", "crlf", "nel"] = "keep"
    """The line ending to write. `nel` is that of EBCDIC systems."""

    wrong_declaration: Literal["error", "correct"] = "error"
    """What to do when an XML or HTML file names another encoding than `from`. `correct` trusts `from`."""

    add_declaration: bool | None = None
    """Whether XML without a declaration gets one, where readers need it to know the new encoding.
    By default files named *.xml do."""

    @field_validator("bom", "replacement", "newline")
    @classmethod
    def _fits_the_target(cls, value: bool | str | None, info: ValidationInfo) -> bool | str | None:
        if not value or "to" not in info.data:
            return value
        name = info.data["to"]
        codec = find_charset(name).ordered
        if info.field_name == "bom" and codec not in MARKS:
            raise ValueError(f"{name} has no byte-order mark. Remove 'bom'.")
        if info.field_name == "newline" and not can_encode(_NEWLINES.get(str(value), ""), codec):
            raise ValueError(f"{name} has no such line ending. Use lf or crlf.")
        if info.field_name == "replacement" and not can_encode(str(value), codec):
            raise ValueError(f"the replacement cannot be written in {name} either. Use one such as '?'.")
        return value


class Encoding(Step):
    """Converts text from one encoding to another, and keeps what the file says of its encoding true."""

    settings: EncodingSettings

    def __init__(self, settings: Any) -> None:
        super().__init__(settings)
        target = find_charset(self.settings.to)
        self._codec = target.ordered
        self._marked = target.marked if self.settings.bom is None else self.settings.bom
        self._label = label(self._codec, self._marked)

    def process(self, file: File, context: StepContext) -> Iterator[Output]:
        text = TextInput(file, self.settings.source)
        if self.settings.wrong_declaration == "error":
            text.check_declaration()
        context.details.update({"from": text.codec, "to": self._codec})
        yield Output(file.name, self._convert(text, file.name, context.details), self._codec)

    def _convert(self, text: TextInput, name: str, details: dict[str, Any]) -> Iterator[bytes]:
        if self._marked:
            yield MARKS[self._codec]
        pieces = self._declared(text.pieces(), name)
        if self.settings.newline != "keep":
            # In ISO 8859 files the byte of NEL is nearly always an ellipsis from Windows.
            pieces = _with_newline(
                pieces, _NEWLINES[self.settings.newline], not text.codec.startswith("iso8859")
            )
        output = TextOutput(self._codec, self.settings.replacement)
        try:
            yield from output.encode(pieces)
        except UnicodeEncodeError as error:
            char = error.object[error.start]
            raise text.error_where(
                lambda piece: output.find_lacking(piece, char),
                f"{character_name(char)} does not exist in {self.settings.to}. "
                "Choose an encoding that has it, or set 'replacement'.",
            ) from None
        if output.replaced:
            details["replaced"] = output.replaced

    def _declared(self, pieces: Iterator[str], name: str) -> Iterator[str]:
        head = declarations.rename_encoding(next(pieces, ""), self._label)
        if declarations.has_xml_declaration(head):
            must_name = self._codec != "utf-8"
        else:
            add = self.settings.add_declaration
            is_xml = head.lstrip().startswith("<") and (name.lower().endswith(".xml") if add is None else add)
            must_name = is_xml and self._label not in ("UTF-8", "UTF-16", "US-ASCII")
        yield declarations.with_xml_encoding(head, self._label) if must_name else head
        yield from pieces


def _with_newline(pieces: Iterator[str], newline: str, nel_ends_lines: bool) -> Iterator[str]:
    to_line_feeds = io.IncrementalNewlineDecoder(None, translate=True)  # holds back a CR that ends a piece
    for piece in pieces:
        lines = to_line_feeds.decode(piece.replace("\x85", "\n") if nel_ends_lines else piece)
        yield lines if newline == "\n" else lines.replace("\n", newline)
    yield to_line_feeds.decode("", final=True).replace("\n", newline)
