"""Groups of connections: their settings, and the mistakes that only a group can make."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

from pydantic import Field, model_validator

from ferrybus.config.checks.overlap import real_place
from ferrybus.config.checks.places import example_macros
from ferrybus.config.model import TransferConfig
from ferrybus.foundation.errors import Problem, SettingError
from ferrybus.foundation.macros import MacroValues
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import OneOrMany, Settings
from ferrybus.foundation.validation import find_values
from ferrybus.transfer.definition import Destination, Transfer
from ferrybus.transfer.routes import MEMBERS_AT_ONCE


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
    first = parts[0]
    if first.fans_out:
        yield from _check_destinations(own, first)
    if not first.member:
        return
    counting = [each for part in parts for each in part.destinations.values() if each.uses_sequence]
    if counting or any(each.uses_sequence for each in parts):
        yield Problem(
            own.section_of([*counting, *first.destinations.values()][0]).where("name"),
            "each member of a source group would count %Sequence% for itself. Use %Guid% or 'if_exists: number'.",
        )
    if own.settings.duplicates is not None:
        yield Problem(
            own.section.where("duplicates"),
            "duplicates: this cannot see a repeat from another member of a source group. Remove it.",
        )
    for destination in first.destinations.values():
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
                    own.section_of(destination).where("name"),
                    f"files of one name from '{one}' and '{other}' would overwrite each other. Put "
                    "%SourceConnection% in 'path' or 'name', or change 'if_exists'.",
                )
                break


def _check_destinations(own: TransferConfig, transfer: Transfer) -> Iterator[Problem]:
    values, at_place = example_macros(transfer), defaultdict[str, list[Destination]](list)
    for other in transfer.destinations.values():
        earlier = at_place[_target(other, values)]
        one = next((each for each in earlier if _get_the_same(own, each, other)), None)
        earlier.append(other)
        if one and one.route is other.route:
            yield Problem(
                own.section_of(other).where("name"),
                f"the members '{one.member}' and '{other.member}' would get their files in the same place. Give "
                "them different paths, or put {CP:...} in 'path' or 'name'.",
            )
        elif one:
            yield Problem(
                own.section_of(other).where("name"),
                f"the routes '{one.key}' and '{other.key}' would both deliver a file to the same place. Give them "
                "different paths, names or conditions.",
            )


def _get_the_same(own: TransferConfig, one: Destination, other: Destination) -> bool:
    """Whether some file is sure to reach both under one name. Of different conditions or steps that cannot be told."""
    if one.route is other.route:
        return True
    whens = one.route.settings.when, other.route.settings.when
    steps, other_steps = (
        [step.section for step in own.routes[each.route.name].steps] for each in (one, other)
    )
    return (None in whens or whens[0] == whens[1]) and steps == other_steps


def _target(destination: Destination, values: MacroValues) -> str:
    connection = destination.connection
    if destination.is_queue:
        return connection.address
    if not destination.has_folders:  # one URL may serve many accounts, told apart by a header or a login
        settings = connection.endpoint.settings
        return f"{connection.address} {settings!r} {any(find_values(Secret, settings)) and connection.name}"
    folder, name = destination.target(values, "")
    address, path = real_place(destination, folder)
    return f"{address} {f'{path}/{name}'.casefold()}"  # the server may ignore letter case


def _clashes(targets: dict[str, str]) -> Iterator[tuple[str, str]]:
    first: dict[str, str] = {}
    for member, target in targets.items():
        if first.setdefault(target, member) != member:
            yield first[target], member
