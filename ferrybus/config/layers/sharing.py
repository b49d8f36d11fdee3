"""Two environments may use one place only if one says so. Else a forgotten override would reach the live system."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from ferrybus.config.layers.addresses import USERS, Addresses, Use, as_written, is_on
from ferrybus.config.layers.items import LayeredItems
from ferrybus.config.layers.merging import Overlay, merged
from ferrybus.foundation.environment import is_live
from ferrybus.foundation.errors import Position, Problem, suggest
from ferrybus.foundation.yaml_file import NULL, Section

MAY_BE_SHARED = ("connections", *USERS)
_ByItem = Mapping[tuple[str, str], list[Use]]
_Shared = tuple[str, str, Use]  # with the kind and the name of its item


class Sharing:
    """`top` has the main file's own settings, as they stand outside `environments`."""

    def __init__(self, items: LayeredItems, own: Overlay, top: Section, folder: Path) -> None:
        self._items, self._own, self._top, self._folder = items, own, top, folder
        self._uses = self._uses_in(items, own)

    def problems(self) -> Iterator[Problem]:
        """Those that stop this environment. Those that stop only another are added to that one's."""
        names = [name for kind in MAY_BE_SHARED for name in self._items.written[kind]]
        names += [name for _, name in self._uses]
        for pattern, position in self._own.shares.items():
            if not any(fnmatchcase(name, pattern) for name in names):
                advice = suggest(pattern, names)[:200]
                yield Problem(position, f"shares: nothing is called '{pattern}'. {advice}")
        for other in self._items.overlays.values():
            if other is not self._own and (shared := list(self._shared_with(other))):
                goes_first = is_live(self._own.name) and not is_live(other.name)
                stopping = self._not_surely_own(shared) if goes_first else shared
                yield from self._explain(stopping, other)
                other.problems += () if stopping else self._explain(shared, other)

    def _shared_with(self, other: Overlay) -> Iterator[_Shared]:
        theirs = list(self._uses_of(other))
        places, deep = (
            {each.place for each in theirs},
            {each.place for each in theirs if each.with_subfolders},
        )
        above = {parent for each in places for parent in each.above()}
        # One state folder refuses a second environment, so these two cannot run in the same surroundings.
        are_apart = self._state(self._own) == self._state(other)
        allowed = [*self._own.shares, *other.shares]
        for (kind, item), uses in self._uses.items():
            if kind == "transfers" and not is_on(self._items.by_kind[kind][item], "enabled", by_default=True):
                continue
            for use in uses:
                meets = (
                    use.place in places
                    or (use.with_subfolders and use.place in above)
                    or (deep and not deep.isdisjoint(use.place.above()))
                )
                if (
                    meets
                    and not (use.is_the_machines and are_apart)
                    and not any(
                        fnmatchcase(name, each) for name in (item, use.connection) for each in allowed
                    )
                ):
                    yield kind, item, use

    def _not_surely_own(self, shared: list[_Shared]) -> list[_Shared]:
        """If live has places of its own, one outside `environments` may be a test server that it did not change.

        A monitor's mistake never stops a transfer.
        """
        plain = Overlay(self._own.name, Section(self._top.position))
        common, own = (
            {use.place for uses in each.values() for use in uses}
            for each in (self._uses_in(replace(self._items, overlay=plain), plain), self._uses)
        )
        if own <= common:
            return []
        return [(kind, item, use) for kind, item, use in shared if use.place in common and kind != "monitors"]

    def _uses_of(self, other: Overlay) -> Iterator[Use]:
        """Also where it does not run the item: a feed on trial is off in the live system, and still has its address."""
        removed = {
            (kind, name)
            for kind in USERS
            for name, change in other.items.get(kind, {}).items()
            if change is NULL
        }
        kept = {
            kind: items.split({name for name in items if (kind, name) not in removed})[0]
            for kind, items in other.items.items()
        }
        whole = replace(other, items=kept)
        for item, uses in self._uses_in(replace(self._items, overlay=whole), whole).items():
            # An item with an address of its own takes that along when it is removed.
            yield from (each for each in uses if each.connection or item not in removed)

    def _uses_in(self, items: LayeredItems, overlay: Overlay) -> _ByItem:
        return Addresses(items.by_kind, merged(self._top, overlay.top), overlay.name, self._folder).by_item()

    def _state(self, overlay: Overlay) -> str:
        return as_written(merged(self._top, overlay.top).get("state"), overlay.name)

    def _explain(self, shared: list[_Shared], other: Overlay) -> Iterator[Problem]:
        """Once for a line, though it may be a template's."""
        first: dict[tuple[Position, str], str] = {}
        for _, item, use in shared:
            first.setdefault((use.position, use.connection), item)
        for (position, connection), item in first.items():
            what = f"the connection '{connection}'" if connection else f"'{item}'"
            yield Problem(
                position,
                f"{what} leads to the same place in the environments '{self._own.name}' and '{other.name}'. Give "
                f"it another in one of them. If both are meant to use it, add '{connection or item}' to 'shares' "
                "in one.",
            )
