"""Conditions on a file's name, size, values and content. lxml and regex are loaded only for those that need them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.globs import any_of, check_glob, composed
from ferrybus.foundation.macros import check_macros
from ferrybus.foundation.settings import OneOrMany, Size
from ferrybus.foundation.values import check_value_name
from ferrybus.processing_steps.base import File
from ferrybus.processing_steps.queries.document import Document, Reading

_TESTS = ("match", "xpath", "regex", "value", "larger_than")


def _check_regex(pattern: str) -> str:
    from ferrybus.processing_steps.queries.regexes import compiled

    compiled(pattern)
    return pattern


Regex = Annotated[str, Field(min_length=1), AfterValidator(_check_regex)]
ValueName = Annotated[str, AfterValidator(check_value_name)]
_Glob = Annotated[
    str, AfterValidator(check_glob), AfterValidator(lambda glob: check_macros(glob, frozenset()))
]


class Verdict(NamedTuple):
    holds: bool
    doubt: str = ""  # why it may hold all the same


class Condition(Reading):
    """All that it names must hold."""

    match: OneOrMany[_Glob] | None = Field(None, min_length=1)
    """Globs for the file's name, in any letter case. One that starts with `!` leaves names out."""
    xpath: str | None = Field(None, min_length=1)
    """An XPath that finds something or is true, such as `/Order` or `//Total > 1000`. It is false for a file
    that is not XML."""
    regex: Regex | None = None
    """A regular expression that is found in the file's text. `^` and `$` match at each line."""
    value: dict[ValueName, Annotated[OneOrMany[str], Field(min_length=1)]] | None = Field(None, min_length=1)
    """Extracted values by name, each with the text that it must be, or a list of such texts."""
    larger_than: Size | None = None
    """The file has more bytes than this."""

    @model_validator(mode="after")
    def _can_be_tested(self) -> Self:
        if all(getattr(self, key) is None for key in _TESTS):
            raise ValueError(f"say what must hold, with any of: {', '.join(_TESTS)}.")
        if self.xpath:
            from ferrybus.processing_steps.queries.xpaths import check_xpath

            try:
                check_xpath(self.xpath, self.namespaces)
            except ValueError as error:
                raise SettingError("xpath", str(error)) from None
        return self

    def holds(self, file: File, check_stop: Callable[[], None] = lambda: None) -> bool:
        """It blocks. Raises BadContent for broken XML, and StepError if the file cannot be looked into."""
        return which_hold([self], file, check_stop)[0]

    def judge(self, file: File, check_stop: Callable[[], None]) -> Verdict:
        """For a guard, which a file must not pass merely because it lacks what the condition looks at."""
        with Document(file, check_stop) as document:
            doubt = ""
            for verdict in self._verdicts(document):
                if not (verdict.holds or verdict.doubt):
                    return verdict
                doubt = doubt or verdict.doubt
            return Verdict(not doubt, doubt)

    def _verdicts(self, document: Document) -> Iterator[Verdict]:
        file = document.file
        yield Verdict(
            (self.larger_than is None or file.size > self.larger_than) and self._takes_name(file.name)
        )
        for name, texts in (self.value or {}).items():
            doubt = "" if file.values.get(name) else f"the file has no value for '{name}'"
            yield Verdict(_is_among(file.values.get(name), texts), doubt)
        if self.xpath and not self._finds_xpath(document):
            from ferrybus.processing_steps.queries.xpaths import why_not_comparable

            root = document.xml(self)
            yield Verdict(
                False,
                why_not_comparable(self.xpath, self.namespaces, root)
                if root is not None
                else "the file is not XML",
            )
        if self.regex and not document.contains(self.regex, self):
            yield Verdict(False, "the file is not text" if "\0" in document.text(self) else "")

    @property
    def in_words(self) -> str:
        given = self.model_dump(include=set(_TESTS), exclude_none=True)
        return " and ".join(f"{key}: {each}" for key, each in given.items())

    def _holds_in(self, document: Document) -> bool:
        """The content comes last, so that a file that the rest rules out is not read."""
        file = document.file
        return (
            (self.larger_than is None or file.size > self.larger_than)
            and self._takes_name(file.name)
            and self._takes_values(file)
            and self._finds_xpath(document)
            and (self.regex is None or document.contains(self.regex, self))
        )

    def _takes_name(self, name: str) -> bool:
        wanted = [glob for glob in self.match or () if not glob.startswith("!")]
        left_out = [glob[1:].strip() for glob in self.match or () if glob.startswith("!")]
        return (not wanted or any_of(wanted)(name)) and not any_of(left_out)(name)

    def _takes_values(self, file: File) -> bool:
        return all(_is_among(file.values.get(name), texts) for name, texts in (self.value or {}).items())

    def _finds_xpath(self, document: Document) -> bool:
        if self.xpath is None:
            return True
        from ferrybus.processing_steps.queries.xpaths import evaluate

        root = document.xml(self)
        return root is not None and bool(evaluate(f"boolean({self.xpath})", self.namespaces, root))


def _is_among(value: str | None, texts: Iterable[str]) -> bool:
    return value is not None and composed(value) in map(composed, texts)


def which_hold(
    conditions: Iterable[Condition], file: File, check_stop: Callable[[], None] = lambda: None
) -> list[bool]:
    """`holds` for each of them, with the file parsed only once."""
    with Document(file, check_stop) as document:
        return [each._holds_in(document) for each in conditions]
