"""Which pairs of transfers could compete for a file."""

import itertools
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import reduce
from operator import or_
from typing import NamedTuple

from ferrybus.config.checks.name_index import NameIndex, companions_of, outlines_of
from ferrybus.config.checks.overlap import real_place
from ferrybus.foundation.macros import MacroValues
from ferrybus.foundation.names import folder_of
from ferrybus.transfer.definition import Transfer


def neighbours(
    transfers: dict[str, Transfer], values: dict[str, MacroValues]
) -> Iterator[tuple[Transfer, Transfer]]:
    """Pairs whose source folders are the same or nested, and whose patterns may fit one name.

    Trying all pairs is too slow for 1,000 transfers.
    """
    places = sorted(_places_of(transfers.values(), values), key=lambda each: each[:2])
    folders, names = [each.folder for each in places], NameIndex([each.outline for each in places])
    keepers = sum(1 << number for number, each in enumerate(places) if _keeps(each.transfer))
    groups: defaultdict[str, int] = defaultdict(int)
    within: defaultdict[tuple[str, ...], int] = defaultdict(int)
    for number, place in enumerate(places):
        groups[place.transfer.name] |= 1 << number
        within[place.folder] |= 1 << number
    pairs = set()
    for folder, index, transfer, outline in places:
        below = (1 << bisect_left(folders, (*folder, "\U0010ffff"))) - (1 << bisect_left(folders, folder))
        above = sum(within[folder[:depth]] for depth in range(len(folder)))
        near = below | above
        if _keeps(transfer):  # two that keep take nothing away from each other
            near &= ~keepers | groups[transfer.name]
        outlines = (outline, *companions_of(transfer.source, values[transfer.label]))
        near &= reduce(or_, map(names.compatible_with, outlines))
        while near:
            other = places[number := near.bit_length() - 1].order
            near ^= 1 << number
            if other != index:
                pairs.add((min(index, other), max(index, other)))
    listed = list(transfers.values())
    return ((listed[one], listed[other]) for one, other in sorted(pairs))


class _Place(NamedTuple):
    folder: tuple[str, ...]  # the address, and then the parts of the path
    order: int  # of the transfer
    transfer: Transfer
    outline: str


def _places_of(transfers: Iterable[Transfer], values: dict[str, MacroValues]) -> Iterator[_Place]:
    for order, transfer in enumerate(transfers):
        source, macros = transfer.source, values[transfer.label]
        folders = {folder_of(path) for path in source.named_files(macros)} or {
            source.locate(source.settings.path, macros)
        }
        for folder, outline in itertools.product(folders, outlines_of(source, macros)):
            address, path = real_place(source, folder)
            parts = (part for part in path.split("/") if part not in ("", "."))
            yield _Place((address, *parts), order, transfer, outline)


def _keeps(transfer: Transfer) -> bool:
    return transfer.source.settings.after.action == "keep"
