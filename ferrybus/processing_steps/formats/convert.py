"""The `convert` step. lxml is slow to import, so it is loaded only for XML and workbooks."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Literal, Self

from pydantic import Field, model_validator

from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.names import split_extension
from ferrybus.foundation.settings import Settings
from ferrybus.processing_steps.base import File, Output, Step, StepContext
from ferrybus.processing_steps.encoding.charsets import MARKS, find_charset
from ferrybus.processing_steps.formats.csv_reading import read_csv
from ferrybus.processing_steps.formats.csv_writing import write_csv
from ferrybus.processing_steps.formats.edi.reading import read_edifact, read_x12
from ferrybus.processing_steps.formats.edi.to_xml import edi_to_xml
from ferrybus.processing_steps.formats.encoder import Encoder
from ferrybus.processing_steps.formats.fixed import read_fixed, write_fixed
from ferrybus.processing_steps.formats.json_reading import read_json, read_jsonl
from ferrybus.processing_steps.formats.json_writing import write_json, write_jsonl
from ferrybus.processing_steps.formats.records import Content, as_table, in_groups
from ferrybus.processing_steps.formats.settings import Reading, Writing, require_fitting
from ferrybus.processing_steps.formats.text import open_text
from ferrybus.processing_steps.formats.xlsx.writing import write_xlsx
from ferrybus.processing_steps.formats.xml_writing import write_xml

Format = Literal["csv", "xlsx", "fixed", "json", "jsonl", "xml", "edifact", "x12"]

_TABLE_WRITERS = {"csv": write_csv, "xlsx": write_xlsx, "fixed": write_fixed}
_NESTED_WRITERS = {"json": write_json, "jsonl": write_jsonl, "xml": write_xml}
_EDI_READERS = {"edifact": read_edifact, "x12": read_x12}
_EXTENSIONS = {"fixed": "txt", "edifact": "edi"}
# Any other ending, such as a date or a number, may be all that tells two files apart. So it stays.
_REPLACED = "csv tsv tab txt dat prn asc xlsx xlsm xls json jsonl ndjson xml edi edifact edf x12"


class ConvertSettings(Settings):
    source: Format = Field(alias="from")
    """The file's format."""

    to: Format
    """The format to write. `edifact` and `x12` convert to and from `xml` only."""

    read: Reading = Field(default_factory=Reading)
    """How to read the file. Each key names the formats that it is for."""

    write: Writing = Field(default_factory=Writing)
    """How to write the new file. Each key names the formats that it is for."""

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        formats = {self.source, self.to}
        if formats & set(_EDI_READERS):
            if "xml" not in formats:
                raise SettingError(
                    "to", "EDI converts to and from xml only. Use two steps, with xml between them."
                )
            if self.read.record or self.write.root or "record" in self.write.model_fields_set:
                raise SettingError("to", "the XML of EDI has a fixed layout. Remove 'root' and 'record'.")
        require_fitting(self.read, self.source, "read")
        require_fitting(self.write, self.to, "write")
        if self.write.bom and find_charset(self.write.encoding or "utf-8").ordered not in MARKS:
            raise SettingError("write", f"{self.write.encoding} has no byte-order mark. Remove 'bom'.")
        return self


class Convert(Step):
    """Converts between CSV, Excel, fixed-width text, JSON and XML, and between EDI and XML."""

    settings: ConvertSettings
    in_tests = "run"
    is_brief = True

    def process(self, file: File, context: StepContext) -> Iterator[Output]:
        settings = self.settings
        name = _renamed(file.name, settings.to)
        encoder = Encoder(settings.write.encoding or "utf-8", settings.write.bom)
        if settings.source in _EDI_READERS:
            chunks = edi_to_xml(_EDI_READERS[settings.source](file, settings.read.encoding), encoder)
            yield Output(name, _gathered(chunks), encoder.codec)
        elif settings.to in _EDI_READERS:
            from ferrybus.processing_steps.formats.edi.from_xml import xml_to_edi
            from ferrybus.processing_steps.formats.xml_reading import read_tree

            with read_tree(file, settings.read, context) as root:
                encoder, chunks = xml_to_edi(root, settings.to, settings.write)
                yield Output(name, _gathered(chunks), encoder.codec)
        else:
            chunks = self._converted(file, encoder, context)
            yield Output(name, _gathered(chunks), None if settings.to == "xlsx" else encoder.codec)

    def _converted(self, file: File, encoder: Encoder, context: StepContext) -> Iterator[bytes]:
        target, settings = self.settings.to, self.settings.write
        with self._read(file, context) as content:
            if target in _NESTED_WRITERS:
                yield from _NESTED_WRITERS[target](content, settings, encoder)
            else:
                with as_table(content, context) as table:
                    yield from _TABLE_WRITERS[target](table, settings, encoder)

    def _read(self, file: File, context: StepContext) -> AbstractContextManager[Content]:
        source, settings = self.settings.source, self.settings.read
        if source == "xlsx":
            from ferrybus.processing_steps.formats.xlsx.reading import read_xlsx

            return read_xlsx(file, settings, context)
        if source == "xml":
            from ferrybus.processing_steps.formats.xml_reading import read_xml_document, read_xml_records

            if self.settings.to in ("json", "xml") and not settings.record:
                return read_xml_document(file, settings, context)
            return nullcontext(read_xml_records(file, settings))
        if source == "json":
            return read_json(file, settings, context)
        text = open_text(file, settings.encoding)
        if source == "jsonl":
            return nullcontext(read_jsonl(text))
        return nullcontext(read_csv(text, settings) if source == "csv" else read_fixed(text, settings))


def _renamed(name: str, target: str) -> str:
    stem, extension = split_extension(name)
    return f"{stem if stem and extension[1:].lower() in _REPLACED.split() else name}.{_EXTENSIONS.get(target, target)}"


def _gathered(chunks: Iterable[bytes]) -> Iterator[bytes]:
    return (b"".join(group) for group in in_groups(chunks))
