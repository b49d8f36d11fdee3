"""The named items as they end up: a template at the bottom, then the item itself, then the environment."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ferrybus.config.layers.merging import Overlay, merged
from ferrybus.foundation.errors import Position, Problem, suggest
from ferrybus.foundation.text import first_few
from ferrybus.foundation.validation import drop_empty_values
from ferrybus.foundation.yaml_file import NULL, Section

LIKE = "like"
TEMPLATES = "templates"
_MOST_LEVELS = 16
_INNER_NAMES = ("routes", "tasks")  # a misspelt one would be added beside the one that was meant
_NONE = Section(Position("", 0))


class Layer(NamedTuple):
    template: str  # empty for the item's own values
    environment: str  # empty for what holds in all
    values: Any


class _Unusable(Exception):
    """Its mistake has been reported."""


def _keys_in(node: Any) -> Iterator[tuple[str, Position]]:
    for key, value in node.items() if isinstance(node, Section) else ():
        yield key, node.where(key)
        yield from _keys_in(value)


@dataclass(repr=False, eq=False)
class LayeredItems:
    """All items in one environment. `written` is by kind, as it stands outside `environments`."""

    written: Mapping[str, Section]
    overlay: Overlay | None
    overlays: Mapping[str, Overlay]

    def __post_init__(self) -> None:
        self.problems: list[Problem] = []
        self.unusable: set[str] = set()  # transfers with a wrong `like`
        self._templates: dict[str, Section] = {}
        changed = (each.items.get(TEMPLATES, _NONE).values() for each in self.overlays.values())
        self._varying = {key for templates in changed for each in templates for key, _ in _keys_in(each)}

    @cached_property
    def by_kind(self) -> dict[str, Section]:
        """A transfer with a wrong `like` keeps its name, and has only its own values."""
        for kind, changes in self.overlay.items.items() if self.overlay else ():
            self._require_known(kind, self.written[kind], changes)
        found = {kind: Section(section.position) for kind, section in self.written.items()}
        for kind, section in self.written.items():
            found[kind].positions |= {key: at for key, at in section.positions.items() if key not in section}
            for name in section:
                if self._change(kind, name) is not NULL:
                    found[kind].put(name, self._item(kind, name), section.where(name))
        return found

    def layers(self, kind: str, name: str) -> list[Layer]:
        """The lowest first."""
        chain = [(kind, name)]
        with suppress(_Unusable):
            chain += [(TEMPLATES, each) for each in self._templates_of(kind, name)]
        layers = []
        for index, (each_kind, each) in reversed(list(enumerate(chain))):
            layers.append(Layer(each if index else "", "", self.written[each_kind][each]))
            if self.overlay and (change := self._change(each_kind, each)) is not None:
                layers.append(Layer(each if index else "", self.overlay.name, change))
        return layers

    def naming_heirs(self, problems: list[Problem], sound: Collection[str]) -> Iterator[Problem]:
        """A template's line may be wrong only together with what one of hundreds of transfers has, or lacks."""
        heirs = defaultdict[Position, list[str]](list)
        for name, item in self.by_kind["transfers"].items() if problems else ():
            own = {
                at
                for layer in self.layers("transfers", name)
                if not layer.template
                for _, at in _keys_in(layer.values)
            }
            for position in {at for _, at in _keys_in(item)} - own:
                heirs[position].append(name)
        for position, message in problems:
            faulty = [f"'{name}'" for name in heirs[position] if name not in sound]
            if 0 < len(faulty) < len(heirs[position]):
                message += f" The line is inherited: look at {first_few(faulty, 3)}."
            yield Problem(position, message)

    def _change(self, kind: str, name: str) -> Any:
        return self.overlay.items.get(kind, _NONE).get(name) if self.overlay else None

    def _item(self, kind: str, name: str) -> Any:
        if kind == TEMPLATES and name in self._templates:
            return self._templates[name]
        item, change = self.written[kind][name], self._change(kind, name)
        if not isinstance(item, Section) or not isinstance(change, Section | None):
            if kind == TEMPLATES:
                self._complain(self.written[kind].where(name), f"the template '{name}' must be a mapping.")
            return item if change is None else change
        position, may_inherit = item.position, kind in ("transfers", TEMPLATES)
        try:
            if template := next(iter(self._templates_of(kind, name)), None):
                self._require_steps_said(item)
                item = merged(self._item(TEMPLATES, template), item, self._varying)
        except _Unusable:
            self.unusable |= {name} if kind == "transfers" else set()
            return item
        if change is not None:
            self._require_steps_said(change)
            for key in _INNER_NAMES:
                if isinstance(item.get(key), Section) and isinstance(change.get(key), Section):
                    self._require_known(key, item[key], change[key])
            item = merged(item, change)
            item.position = position
        if may_inherit:
            _, item = item.split({LIKE})
        if may_inherit or change is not None:
            drop_empty_values(item, self.problems, frozenset({"steps"}))
        if kind == TEMPLATES:
            self._templates[name] = item
        return item

    def _templates_of(self, kind: str, name: str) -> list[str]:
        """The nearest first."""
        chain, known = list[str](), self.written[TEMPLATES]
        while kind in ("transfers", TEMPLATES) and (found := self._like(kind, name)):
            kind, (name, position) = TEMPLATES, found
            if not isinstance(name, str):
                raise self._unusable(
                    position, f"like: {getattr(name, 'reason', 'write the name of one template.')}"
                )
            if name not in known or self._change(kind, name) is NULL:
                is_transfer = name in self.written["transfers"]
                advice = (
                    "Move what the transfers share to 'templates'." if is_transfer else suggest(name, known)
                )
                raise self._unusable(position, f"there is no template '{name}'. {advice}")
            if name in chain:
                raise self._circle(chain[chain.index(name) :])
            if len(chain) == _MOST_LEVELS:
                raise self._unusable(position, f"like: templates go over {_MOST_LEVELS} deep. Use fewer.")
            if not all(isinstance(each, Section) for each in self._sides(kind, name)):
                raise _Unusable
            chain.append(name)
        return chain

    def _like(self, kind: str, name: str) -> tuple[Any, Position] | None:
        for side in reversed(list(self._sides(kind, name))):
            if isinstance(side, Section) and side.mentions(LIKE):
                if LIKE not in side:  # it has no value
                    raise _Unusable
                return None if side[LIKE] is NULL else (side[LIKE], side.where(LIKE))
        return None

    def _sides(self, kind: str, name: str) -> Iterator[Any]:
        yield self.written[kind][name]
        if (change := self._change(kind, name)) is not None:
            yield change

    def _circle(self, names: list[str]) -> _Unusable:
        """Told from the same template, wherever it was entered, so that it is one mistake."""
        first = names.index(min(names))
        names = names[first:] + names[: first + 1]
        _, position = self._like(TEMPLATES, names[0]) or ("", _NONE.position)
        return self._unusable(
            position, f"like: these templates go in a circle: {' → '.join(names)}. Remove one 'like'."
        )

    def _require_steps_said(self, upper: Section) -> None:
        """Elsewhere an empty `steps` means none. Here it could as well mean those below, such as encryption."""
        if upper.mentions("steps") and "steps" not in upper:
            advice = "Write 'steps: []' for none, or remove the line to keep the inherited ones."
            self._complain(upper.where("steps"), f"'steps' has no value. {advice}")

    def _require_known(self, kind: str, known: Section, changes: Section) -> None:
        for name in changes:
            if not known.mentions(name):
                advice = "" if not known else f"{suggest(name, known)[:200]} "
                self._complain(
                    changes.where(name),
                    f"there is no {kind.removesuffix('s')} '{name}' to change. {advice}If it is new, "
                    f"also write '{name}: {{}}' outside 'environments'.",
                )

    def _unusable(self, position: Position, message: str) -> _Unusable:
        self._complain(position, message)
        return _Unusable()

    def _complain(self, position: Position, message: str) -> None:
        self.problems.append(Problem(position, message))
