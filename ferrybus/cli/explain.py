"""`ferrybus explain`: a transfer as it ends up, with the connections that it uses."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict

from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE
from ferrybus.config.catalogue import types_with
from ferrybus.config.files import texts_in
from ferrybus.config.layers.items import LayeredItems
from ferrybus.config.loading import read_config
from ferrybus.foundation.errors import ConfigError, Problem, require_known
from ferrybus.service.editing.forms import describe_keys
from ferrybus.service.editing.hiding import SecretKeys
from ferrybus.service.editing.origins import Origin, origins
from ferrybus.service.editing.writing import scalar

_COMMENT_COLUMN = 56


def explain(options: Namespace) -> int:
    """It shows what it can before any mistakes, since it is the way to find their cause."""
    problems = list[Problem]()
    config = read_config(options.config, problems)
    items = config.layered
    assert items
    require_known("item", options.name, [name for section in items.by_kind.values() for name in section])
    named = [str(text) for key, text in texts_in(items.by_kind) if key == "type"]
    described = describe_keys(types_with(config.files[0].parent, [each for each in named if ":" in each]))
    points = items.by_kind["connections"]
    types = {name: str(each.get("type")) for name, each in points.items() if isinstance(each, dict)}
    keys, shown = SecretKeys.of(described, types), list[str]()
    for kind, name in _with_connections(items, options.name):
        for each in origins(items, keys, kind, name):
            if options.json:
                facts = {key: value for key, value in asdict(each).items() if key != "yaml"}
                output.say_json({"kind": kind, "name": name, **facts})
                continue
            path = [kind, *([] if kind == "smtp" else [name]), *each.keys]
            for line in _lines(path, shown, each):
                output.say(line)
            shown = path
    if problems:
        raise ConfigError(problems)
    return DONE


def _with_connections(items: LayeredItems, name: str) -> list[tuple[str, str]]:
    found = [(kind, name) for kind, section in items.by_kind.items() if name in section]
    for kind, each in found:  # it grows meanwhile
        item = items.by_kind[kind][each]
        used = [text for key, text in texts_in(item) if key == "connection" or kind == "groups"]
        for other in ("groups", "connections"):
            new = [(other, str(x)) for x in dict.fromkeys(used) if x in items.by_kind[other]]
            found += [pair for pair in new if pair not in found]
    kinds = list(dict.fromkeys(kind for kind, _ in found))
    return sorted(found, key=lambda pair: kinds.index(pair[0]))


def _lines(path: list[str], before: list[str], origin: Origin) -> Iterator[str]:
    for depth, key in enumerate(path[:-1]):
        if path[: depth + 1] != before[: depth + 1]:
            yield f"{'  ' * depth}{scalar(key)}:"
    layers = [f"{what} {name}" for what in ("template", "environment") if (name := getattr(origin, what))]
    setting = f"{'  ' * (len(path) - 1)}{scalar(path[-1])}: {origin.yaml}"
    yield f"{setting:{_COMMENT_COLUMN}}  # {', '.join([f'{origin.file}:{origin.line}', *layers])}"
