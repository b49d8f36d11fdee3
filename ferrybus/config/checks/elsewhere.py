"""What of a configuration runs only on other machines, whose programs, keys and folders this one cannot check."""

from collections.abc import Collection, Iterable, Iterator

from ferrybus.config.model import Config
from ferrybus.routines.definition import Node, Routine


class Elsewhere:
    def __init__(self, config: Config, routines: Iterable[Routine], capabilities: Collection[str]) -> None:
        self._config = config
        self._own = {*config.service.capabilities, *(each.lower() for each in capabilities)}
        nodes = [node for each in routines for node in each.nodes.values()]
        far = {used for node in nodes if self.has_task(node) for used in self._used_by(node)}
        near = (used for node in nodes if not self.has_task(node) for used in self._used_by(node))
        self._only_there = far.difference(near) if far else far

    def has_task(self, node: Node) -> bool:
        return not node.needs <= self._own

    def has(self, section: str, name: str) -> bool:
        """Of a transfer or a connection."""
        return (section, name) in self._only_there

    def are_apart(self, one: str, other: str) -> bool:
        """Whether the same local path means two folders to these transfers, as far as this machine can tell."""
        if not (one in self._config.routines and other in self._config.routines):
            return False
        first, second = (self._config.routines[name].nodes[name].needs for name in (one, other))
        return first.isdisjoint(second) and not first | second <= self._own

    def _used_by(self, node: Node) -> Iterator[tuple[str, str]]:
        for member, task in node.instances.items():
            yield "connections", member or node.settings.connection or ""
            for _, section, name in task.references():
                yield section, name
                if section == "transfers" and name in self._config.transfers:
                    yield from (("connections", each.name) for each in self._config.transfers[name].endpoints)
