"""Groups of connections: their settings, and the mistakes that only a group can make."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

from pydantic import Field, model_validator

from ferrybus.config.checks.overlap import real_place
from ferrybus.config.checks.places import example_macros
from ferrybus.config.model import TransferConfig
from ferrybus.foundation.errors import Problem, SettingError
from ferrybus.foundation.macros import MacroValues
from ferrybus.foundation.settings import OneOrMany, Settings
from ferrybus.transfer.definition import MEMBERS_AT_ONCE, Destination, Transfer


class GroupSettings(Settings):
    members: OneOrMany[str] = Field(min_length=1)
    """The names of its connections."""
    parallel: int = Field(MEMBERS_AT_ONCE, ge=1, le=256)
    """How many members are at work at once."""

    @model_validator(mode="after")
    def _each_once(self) -> Self:
        seen = set()
        for name in self.members:
            if name in seen:
                raise SettingError("members", f"'{name}' is listed twice. Remove one.")
            seen.add(name)
        return self


def check_members(own: TransferConfig, parts: Sequence[Transfer]) -> Iterator[Problem]:
    first, where = parts[0], own.section["destination"].where("name")
    if first.fans_out:
        values = example_macros(first)
        for one, other in _clashes({key: _target(each, values) for key, each in first.destinations.items()}):
            yield Problem(
                where,
                f"the members '{one}' and '{other}' would get their files in the same place. Give them different "
                "paths, or put {CP:...} in 'path' or 'name'.",
            )
    if not first.member:
        return
    if any(each.uses_sequence for each in parts):
        yield Problem(
            where,
            "each member of a source group would count %Sequence% for itself. Use %Guid% or 'if_exists: number'.",
        )
    if own.settings.duplicates is not None:
        yield Problem(
            own.section.where("duplicates"),
            "duplicates: this cannot see a repeat from another member of a source group. Remove it.",
        )
    (destination,) = first.destinations.values()
    if destination.settings.if_exists == "overwrite":
        values = example_macros(first)
        targets = {
            each.member: _target(
                destination, replace(values, source_connection=each.member, guid=f"{number}")
            )
            for number, each in enumerate(parts)
        }
        for one, other in _clashes(targets):
            yield Problem(
                where,
                f"files of one name from '{one}' and '{other}' would overwrite each other. Put %SourceConnection% "
                "in 'path' or 'name', or change 'if_exists'.",
            )
            break


def _target(destination: Destination, values: MacroValues) -> str:
    if destination.is_queue:
        return destination.connection.address
    folder, name = destination.target(values, "")
    address, path = real_place(destination, folder)
    return f"{address} {f'{path}/{name}'.casefold()}"  # the server may ignore letter case


def _clashes(targets: dict[str, str]) -> Iterator[tuple[str, str]]:
    first: dict[str, str] = {}
    for member, target in targets.items():
        if first.setdefault(target, member) != member:
            yield first[target], member
