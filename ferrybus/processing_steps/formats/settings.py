"""The settings of reading and writing. Each format uses some of them."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.settings import OneOrMany, Settings, Size
from ferrybus.processing_steps.archives.unpack_limits import UnpackLimits
from ferrybus.processing_steps.encoding.charsets import EncodingName

SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|", "space": " "}


def _one_character(text: str) -> str:
    text = SEPARATOR_NAMES.get(text.lower(), text)
    if len(text) != 1 or text in '"\r\n' or text.isalnum():
        raise ValueError("""write one character in quotes, such as ";", or the word tab.""")
    return text


def _distinct(names: list[str]) -> list[str]:
    if len(set(names)) < len(names) or not all(names):
        raise ValueError("give each column a name of its own.")
    return names


Separator = Annotated[str, AfterValidator(_one_character)]
ColumnNames = Annotated[OneOrMany[str], AfterValidator(_distinct)]


class CsvReading(Settings):
    encoding: EncodingName | None = None
    """The file's encoding. By default, that which its byte-order mark or the step before gives, or else UTF-8."""

    separator: Separator | None = None
    """csv: the character between fields, or `tab`. By default a comma, semicolon, tab or `|`, as the file shows."""

    quotes: bool = True
    """csv: whether `"` encloses fields. With `false` it is a character like any other."""

    header_row: int | None = Field(default=None, ge=1)
    """csv, xlsx, fixed: the number of the line or row with the columns' names. All above it is left out."""

    footer_rows: int | None = Field(default=None, ge=0, le=1000)
    """csv, xlsx, fixed: how many rows to leave out at the end, such as totals. 0 keeps a row of totals."""

    columns: ColumnNames = []  # noqa: RUF012
    """csv, xlsx: the columns' names, for a file without a header. With `header_row`, they replace its names."""

    uneven_rows: Literal["error", "pad"] = "error"
    """csv, fixed: with `pad`, a short row gets empty values, and a long row loses its empty ones."""


class TableReading(UnpackLimits, CsvReading):
    sheet: str | Annotated[int, Field(ge=1)] | None = None
    """xlsx: the sheet's name, or its number from 1. By default the only visible sheet that holds anything."""

    merged_cells: Literal["error", "repeat", "first"] = "error"
    """xlsx: whether the value of merged cells within the table goes to each of them, or only to the first."""

    error_cells: Literal["error", "keep", "empty"] = "error"
    """xlsx: what becomes of a cell that shows an error such as #N/A."""


class FixedField(Settings):
    width: int = Field(ge=1, le=32_760)
    """The number of characters. A plain number in place of these keys stands for this."""

    align: Literal["left", "right"] = "left"
    """The side on which a value is written. Spaces fill the rest."""

    zeros: bool = False
    """Whether a number is written with leading zeros to fill the field. Reading never removes them."""

    filler: bool = False
    """Whether the field is no column: it is written as spaces, and left out when read."""


def _field_or_width(given: object) -> object:
    return given if isinstance(given, dict | FixedField) else {"width": given}


Fields = dict[
    str, Annotated[FixedField, BeforeValidator(_field_or_width, json_schema_input_type=int | FixedField)]
]


class Reading(TableReading):
    fields: Fields = {}  # noqa: RUF012
    """fixed: each field's name and width, from left to right."""

    record: str | None = Field(default=None, pattern=r"^[^\s/{}*][^/{}*]*$")
    """xml: the name of the elements that are the records. json: the key of their list, such as `data.items`.
    The rest of the file is left out."""

    lists: OneOrMany[str] = []  # noqa: RUF012
    """xml: the names of elements that become a list even where there is only one."""

    regroup: bool = False
    """xml: whether elements of one name may be gathered into a list although others stand between them."""

    max_document: Annotated[Size, Field(gt=0)] = Field(default="64MiB", validate_default=True)
    """xml, json: the largest document that is held in memory. Tables and lists of records have no such limit."""


class Writing(Settings):
    encoding: EncodingName | None = None
    """csv, fixed, xml, edifact, x12: by default UTF-8, but for EDIFACT what UNB names, and for X12 ASCII."""

    bom: bool | None = None
    """csv, fixed, xml: whether to start with a byte-order mark, by which Excel knows UTF-8. Default: only UTF-16."""

    newline: Literal["lf", "crlf"] | None = None
    """csv, fixed, edifact, x12: what follows a row or segment. By default CRLF in csv, LF in fixed, else nothing."""

    separator: Separator = ","
    """csv: the character between fields, or `tab`."""

    header: bool = True
    """csv, xlsx: whether the first row has the columns' names."""

    quote_all: bool = False
    """csv: whether to quote every field, and not only those that need it."""

    formulas: Literal["error", "escape", "keep"] = "error"
    """csv: what to do with a value that a spreadsheet would run. `escape` puts `'` before it. -5 is never changed."""

    sheet: str = Field(default="Sheet1", max_length=31, pattern=r"^[^'\[\]:*?/\\\x00-\x1f]+$")
    """xlsx: the sheet's name."""

    fields: Fields = {}  # noqa: RUF012
    """fixed: each field's name and width, from left to right. The names are those of the columns."""

    root: str | None = Field(default=None, min_length=1)
    """xml: the name of the root element. By default `rows` for records, and a JSON object's only key or `document`."""

    record: str = Field(default="row", min_length=1)
    """xml: the name of each record's element."""

    def line_ending(self, default: str) -> str:
        return {"lf": "\n", "crlf": "\r\n", None: default}[self.newline]


def require_fitting(settings: Settings, format_name: str, key: str) -> None:
    """Refuses a setting that the format would ignore. `key` is where `settings` stand."""
    for name in sorted(settings.model_fields_set):
        formats = _USED_BY[key].get(name)
        if formats and format_name not in formats.split():
            raise SettingError(
                key, f"'{name}' is for {formats.replace(' ', ', ')}, not for {format_name}. Remove it."
            )
    if format_name == "fixed" and all(field.filler for field in getattr(settings, "fields", {}).values()):
        raise SettingError(key, f"fixed needs its layout, as in '{key}: {{fields: {{sku: 8, name: 30}}}}'.")


def _by_setting(names_by_formats: dict[str, str]) -> dict[str, str]:
    return {name: formats for formats, names in names_by_formats.items() for name in names.split()}


_USED_BY = {
    "read": _by_setting(
        {
            "csv fixed json jsonl xml edifact x12 lines": "encoding",
            "csv": "separator quotes",
            "csv xlsx fixed": "header_row footer_rows",
            "csv xlsx": "columns",
            "csv fixed": "uneven_rows",
            "xlsx": "sheet merged_cells error_cells max_size max_ratio",
            "fixed": "fields",
            "xml json": "record max_document",
            "xml": "lists regroup",
        }
    ),
    "write": _by_setting(
        {
            "csv fixed xml edifact x12": "encoding",
            "csv fixed xml": "bom",
            "csv fixed edifact x12": "newline",
            "csv": "separator quote_all formulas",
            "csv xlsx": "header",
            "xlsx": "sheet",
            "fixed": "fields",
            "xml": "root record",
        }
    ),
}
