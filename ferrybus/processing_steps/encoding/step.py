"""The `encoding` step."""

import io
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.settings import Settings
from ferrybus.processing_steps.base import File, Output, Step, StepContext
from ferrybus.processing_steps.encoding import declarations
from ferrybus.processing_steps.encoding.charsets import (
    MARKS,
    EncodingName,
    can_encode,
    character_name,
    find_charset,
    is_single_byte,
    label,
)
from ferrybus.processing_steps.encoding.decoding import TextInput
from ferrybus.processing_steps.encoding.detection import detect
from ferrybus.processing_steps.encoding.recoding import TextOutput
from ferrybus.processing_steps.encoding.records import lines_to_records, records_to_lines

_DETECT = "detect"
_NEWLINES = {"lf": "\n", "crlf": "\r\n", "nel": "\x85"}


def _detect_or_name(name: object, validate: ValidatorFunctionWrapHandler) -> object:
    return _DETECT if isinstance(name, str) and name.lower() == _DETECT else validate(name)


RecordLength = Annotated[int, Field(ge=1, le=32760)]


class EncodingSettings(Settings):
    source: Annotated[EncodingName, WrapValidator(_detect_or_name)] = Field(alias="from")
    """The file's encoding: a name such as utf-8, windows-1252 or ibm037, or a code page number.
    `detect` chooses among `candidates`."""

    candidates: list[EncodingName] = []  # noqa: RUF012
    """With `from: detect`, the encodings that a file may be in. One that cannot be told apart fails."""

    to: EncodingName
    """The encoding to write. Plain utf-16 and utf-32 are written little-endian."""

    bom: bool | None = None
    """Whether to start with a byte-order mark. By default only utf-16, utf-32, unicode and utf-8-sig do."""

    replacement: str | None = None
    """Text to write for each character that the target encoding lacks. By default the file fails."""

    newline: Literal["keep", "lf", "crlf", "nel"] = "keep"
    """The line ending to write. `nel` is that of EBCDIC systems."""

    from_records: RecordLength | None = None
    """The file has no line endings, but records of this many bytes. Each becomes a line, with its spaces."""

    to_records: RecordLength | None = None
    """Write each line as a record of this many bytes, padded with spaces. A longer line fails the file."""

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

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.source == _DETECT and len(self.candidates) < 2:
            raise SettingError(
                "from", "detection needs two or more 'candidates', such as [utf-8, windows-1252]."
            )
        if self.source != _DETECT and self.candidates:
            raise SettingError("candidates", "this needs 'from: detect'. Set that, or remove this.")
        if self.to_records and self.newline != "keep":
            raise SettingError("newline", "records have no line endings. Remove this, or 'to_records'.")
        sides = {"from_records": self.candidates or [self.source], "to_records": [self.to]}
        for key, names in sides.items():
            if getattr(self, key) and not all(is_single_byte(find_charset(name).ordered) for name in names):
                raise SettingError(key, "records need an encoding of one byte a character, such as ibm037.")
        return self


class Encoding(Step):
    """Converts text from one encoding to another, and keeps what the file says of its encoding true."""

    settings: EncodingSettings
    in_tests = "run"
    is_brief = True

    def __init__(self, settings: Any) -> None:
        super().__init__(settings)
        target = find_charset(self.settings.to)
        self._codec = target.ordered
        self._marked = target.marked if self.settings.bom is None else self.settings.bom
        self._label = label(self._codec, self._marked)

    def process(self, file: File, context: StepContext) -> Iterator[Output]:
        source = self.settings.source
        if source == _DETECT:
            source, context.details["detected_by"] = detect(file, self.settings.candidates)
        text = TextInput(file, source)
        if self.settings.wrong_declaration == "error":
            text.check_declaration()
        context.details.update({"from": text.codec, "to": self._codec})
        yield Output(file.name, self._convert(text, file.name, context.details), self._codec)

    def _convert(self, text: TextInput, name: str, details: dict[str, Any]) -> Iterator[bytes]:
        if self._marked:
            yield MARKS[self._codec]
        settings, pieces = self.settings, text.pieces()
        if settings.from_records:
            pieces = records_to_lines(pieces, settings.from_records)
        pieces = self._declared(pieces, name)
        if newline := "\n" if settings.to_records else _NEWLINES.get(settings.newline):
            # In ISO 8859 files the byte of NEL is nearly always an ellipsis from Windows.
            pieces = _with_newline(pieces, newline, not text.codec.startswith("iso8859"))
        output = TextOutput(self._codec, self.settings.replacement)
        chunks = output.encode(pieces)
        if settings.to_records:
            chunks = lines_to_records(chunks, settings.to_records, self._codec)
        try:
            yield from chunks
        except UnicodeEncodeError as error:
            char = error.object[error.start]
            advice = "Choose an encoding that has it, or set 'replacement'."
            if char == "\x85" and not text.codec.startswith("iso8859"):
                advice = "It is EBCDIC's line ending: set 'newline' to lf or crlf."
            raise text.error_where(
                lambda piece: output.find_lacking(piece, char),
                f"{character_name(char)} does not exist in {settings.to}. {advice}",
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
