"""One entry of a transfer's `tests`."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import AfterValidator, Field, PlainValidator, model_validator

from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.macros import check_macros
from ferrybus.foundation.settings import OneOrMany, PathText, Settings


def _sample_path(text: str) -> str:
    if "*" in text:
        raise ValueError("this takes no wildcard. Name one file, or a folder.")
    return check_macros(text, frozenset({"TransferName"}))


def _failure(value: object) -> bool | str:
    if not (isinstance(value, bool | str) and str(value).strip()):
        raise ValueError("write true, or some words of the error.")
    return {"true": True, "yes": True, "false": False, "no": False}.get(str(value).lower(), value)


def _time(value: object) -> datetime:
    try:
        time = datetime.fromisoformat(str(value))
    except ValueError:
        time = None
    if time is None or not 1980 <= time.year <= 2100:
        raise ValueError("write a date or a time from 1980 to 2100, such as 2030-01-31 or 2030-01-31 23:59.")
    return time


SamplePath = Annotated[PathText, AfterValidator(_sample_path)]


class SampleTest(Settings):
    input: SamplePath
    """The sample file, or a folder whose files lie in the source together. It may hold %TransferName%."""
    output: SamplePath | None = None
    """The file that must be delivered, or a folder of them. `ferrybus test --update` writes it."""
    name: OneOrMany[str] | None = None
    """The names that must be delivered, in any order. `[]` means that nothing is."""
    route: Annotated[OneOrMany[str], Field(min_length=1)] | None = None
    """The routes that must take the sample. Only what these deliver is compared."""
    fails: Annotated[bool | str, PlainValidator(_failure, json_schema_input_type=bool | str)] = False
    """`true` if the sample must fail, or some words that its error must contain."""
    needs_approval: bool | None = None
    """Whether an `approve` step must stop the sample. Either way, the test takes it further."""
    member: str | None = None
    """The member of a group to test with. Default: the first of a source's, and all of a destination's."""
    at: Annotated[datetime, PlainValidator(_time, json_schema_input_type=str)] = Field(
        default="2030-01-15 10:20:30", validate_default=True
    )
    """The time for macros such as %Date%, in the transfer's `timezone` or else in UTC."""

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        given = (self.output, self.name, self.route, self.needs_approval)
        if not self.fails and all(each is None for each in given):
            raise SettingError(
                "input", "this test would compare nothing. Add 'output', 'name', 'route' or 'fails'."
            )
        return self
