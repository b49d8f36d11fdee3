"""An item as it ends up, with where each value was written. References stay as written, and secrets are starred."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ferrybus.config.layers.items import LayeredItems
from ferrybus.foundation.errors import Position
from ferrybus.foundation.yaml_file import Section
from ferrybus.service.editing.document import parse
from ferrybus.service.editing.hiding import SecretKeys, starred
from ferrybus.service.editing.writing import flow


@dataclass(frozen=True)
class Origin:
    keys: list[str]  # from the item down. A list is one value, since it is replaced as a whole.
    value: Any
    yaml: str
    file: str
    line: int
    template: str | None
    environment: str | None


def origins(items: LayeredItems, secret_keys: SecretKeys, kind: str, name: str) -> list[Origin]:
    """Empty for an item that this environment does not have."""
    if name not in (section := items.by_kind[kind]):
        return []
    document = parse(flow({kind: {name: _as_written(section[name])}}))
    hidden, layers = parse(starred(document, secret_keys)).value[kind][name], items.layers(kind, name)
    found = []
    for keys, value, position in _leaves(section[name], hidden, [], section.where(name)):
        layer = next(each for each in reversed(layers) if _has(each.values, keys))
        found.append(
            Origin(keys, value, flow(value), *position, layer.template or None, layer.environment or None)
        )
    return found


def _as_written(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _as_written(each) for key, each in node.items()}
    if isinstance(node, list):
        return [_as_written(each) for each in node]
    return getattr(node, "written", node if isinstance(node, str) else None)


def _leaves(
    node: Any, hidden: Any, keys: list[str], position: Position
) -> Iterator[tuple[list[str], Any, Position]]:
    if isinstance(node, Section) and node:
        # A key that was starred, such as password:x without its space, is a mistake and is left out.
        for key in (each for each in node if each in hidden):
            yield from _leaves(node[key], hidden[key], [*keys, key], node.where(key))
    else:
        yield keys, hidden, position


def _has(node: Any, keys: list[str]) -> bool:
    return not keys or (isinstance(node, Section) and keys[0] in node and _has(node[keys[0]], keys[1:]))
