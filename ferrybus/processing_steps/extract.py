"""The `extract` step. lxml, regex and jmespath are loaded only for the values that need them."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.globs import composed
from ferrybus.foundation.settings import Settings
from ferrybus.processing_steps.base import BadContent, File, Step, StepContext, StepError
from ferrybus.processing_steps.conditions import Regex, ValueName
from ferrybus.processing_steps.formats.settings import TableReading
from ferrybus.processing_steps.queries.columns import samples_of
from ferrybus.processing_steps.queries.document import UNREADABLE, Document, Reading

# Values are recorded in events and shown in lists, so they are for keys and short remarks.
LONGEST_VALUE = 500
MOST_VALUES = 32
_WAYS = ("xpath", "json", "column", "regex", "name")
_BREAKS = re.compile(r"[\0-\x1f\x7f-\x9f\u2028\u2029]")


def _check_json_path(path: str) -> str:
    from ferrybus.processing_steps.queries.json_paths import check_path

    check_path(path)
    return path


class Query(Settings):
    xpath: str | None = Field(None, min_length=1)
    """An XPath into an XML file, such as `//OrderId` or `/Order/@id`."""
    json_path: Annotated[str, AfterValidator(_check_json_path)] | None = Field(None, alias="json")
    """A JMESPath into a JSON file, such as `order.id` or `lines[0].sku`."""
    column: str | None = Field(None, min_length=1)
    """The name of a column in a CSV file or a workbook, in any letter case."""
    regex: Regex | None = None
    """A regular expression for the file's text. The value is its first group, or else the whole match."""
    name: Regex | None = None
    """A regular expression for the file's name. The value is its first group, or else the whole match."""
    default: str | None = Field(None, max_length=LONGEST_VALUE)
    """The value of a file that has none, or an empty one."""
    required: bool = False
    """A file without this value is bad content. Otherwise it fails only where `%Value:name%` needs it."""
    if_several: Literal["error", "first", "last"] = "error"
    """What to do when the file has several that differ."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        given = [key for key, each in self.model_dump(by_alias=True).items() if key in _WAYS and each]
        if len(given) != 1:
            raise ValueError(f"say where the value is, with one of: {', '.join(_WAYS)}.")
        if self.required and self.default is not None:
            raise SettingError("default", "a required value has no default. Remove one of them.")
        return self


class ExtractSettings(Reading):
    values: dict[ValueName, Query] = Field(min_length=1, max_length=MOST_VALUES)
    """The values to find, by name, such as `{order: {xpath: //OrderId}}`."""
    read: TableReading = Field(default_factory=TableReading)
    """How to read a table for `column`, as in `convert`."""

    @model_validator(mode="after")
    def _has_sound_xpaths(self) -> Self:
        for name, query in self.values.items():
            if query.xpath:
                from ferrybus.processing_steps.queries.xpaths import check_xpath

                try:
                    check_xpath(query.xpath, self.namespaces)
                except ValueError as error:
                    raise SettingError("values", f"in the XPath of '{name}', {error}") from None
        return self


class Extract(Step):
    """Takes values from a file's name or content, for names, conditions and searches. The file is not changed."""

    settings: ExtractSettings
    in_tests = "run"
    is_brief = True

    @property
    def value_names(self) -> Collection[str]:
        return self.settings.values.keys()

    @property
    def value_defaults(self) -> Mapping[str, str]:
        return {name: each.default for name, each in self.settings.values.items() if each.default is not None}

    def process(self, file: File, context: StepContext) -> Iterator[File]:
        queries = self.settings.values
        with Document(file, context.check_stop) as document:
            cells = self._cells(document, context)  # first, since a workbook takes its own share of memory
            found = {
                name: _choose(name, each, cells.get(each.column or "") or self._texts(each, document))
                for name, each in queries.items()
            }
        values = {
            **self.value_defaults,
            **file.values,
            **{name: text for name, text in found.items() if text},
        }
        for name, query in queries.items():
            if query.required and not values.get(name):
                raise BadContent(f"the file has no value for '{name}', which is required.")
        yield file.with_values(values)

    def _cells(self, document: Document, context: StepContext) -> dict[str, list[str]]:
        settings = self.settings
        columns = [(each.column, each.if_several) for each in settings.values.values() if each.column]
        reading = settings.read.model_copy(update={"encoding": settings.read.encoding or settings.encoding})
        at_the_top = () if reading.columns or reading.header_row else dict(columns)
        if not (columns and document.may_be_table(reading.encoding, at_the_top)):
            return {}
        only_first = all(choice == "first" for _, choice in columns)
        return samples_of(dict(columns), document.file, reading, context, only_first=only_first)

    def _texts(self, query: Query, document: Document) -> Iterator[str]:
        settings = self.settings
        if query.xpath and (root := document.xml(settings)) is not None:
            from ferrybus.processing_steps.queries import xpaths

            yield from xpaths.texts_at(query.xpath, settings.namespaces, root)
        if query.json_path:
            from ferrybus.processing_steps.queries import json_paths

            for each in document.json(settings):
                for text in json_paths.texts_at(query.json_path, each):
                    if UNREADABLE in text:
                        raise document.not_of_its_encoding(settings)
                    yield text
        if query.regex:
            yield from document.captures(query.regex, settings)
        if query.name:
            from ferrybus.processing_steps.queries.regexes import spans

            name = composed(document.file.name)
            yield from (name[start:end] for start, end in spans(query.name, name))


def _choose(name: str, query: Query, texts: Iterable[str]) -> str | None:
    chosen = None
    for text in filter(None, map(_on_one_line, texts)):
        if len(text) > LONGEST_VALUE:
            raise StepError(
                f"the value '{name}' would have {len(text):,} characters, and the limit is {LONGEST_VALUE}. "
                "Take a smaller part of the file."
            )
        if query.if_several == "first":
            return text
        if query.if_several == "error" and chosen not in (None, text):
            raise StepError(
                f"the file has several values for '{name}', such as {chosen[:40]!r} and {text[:40]!r}. "
                "Be more exact, or set 'if_several' to first or last."
            )
        chosen = text
    return chosen


def _on_one_line(text: str) -> str:
    return text.strip() if text.isprintable() else " ".join(filter(None, map(str.strip, _BREAKS.split(text))))
