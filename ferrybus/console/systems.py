"""The endpoint systems of a configuration, and the transfers between them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ferrybus.config.endpoint import EndpointConfig
from ferrybus.config.model import Config
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.threads import in_thread
from ferrybus.log_addins.transfer_view.files import connection_name

_PASSWORD = re.compile(r"(://[^/:@]*):[^/]*@")
_LOCAL = "file://"
LOCAL_LABEL = "Local folders"


@dataclass(frozen=True)
class System:
    name: str  # as the view calls it
    type: str
    address: str


@dataclass(frozen=True)
class End:
    """A system, or a group of them."""

    name: str
    members: Sequence[str]
    is_group: bool


@dataclass(frozen=True)
class Flow:
    source: End
    destinations: Mapping[str, End]  # by route; a plain destination is under ""


@dataclass(frozen=True)
class Landscape:
    systems: Mapping[str, System]
    flows: Mapping[str, Flow]  # by transfer

    @property
    def ends(self) -> list[End]:
        return [end for each in self.flows.values() for end in (each.source, *each.destinations.values())]


def without_secrets(address: str) -> str:
    return _PASSWORD.sub(r"\1@", address).partition("?")[0]


def label_of(name: str) -> str:
    return LOCAL_LABEL if name == _LOCAL else without_secrets(name)


def name_behind(label: str) -> str:
    return _LOCAL if label.casefold() == LOCAL_LABEL.casefold() else label


class Landscapes:
    """Keeps that of the latest configuration."""

    _latest: tuple[Config, Landscape] | None = None

    async def of(self, config: Config) -> Landscape:
        if not (self._latest and self._latest[0] is config):
            self._latest = config, await in_thread(lambda: _survey(config))
        return self._latest[1]


def _survey(config: Config) -> Landscape:
    known = {endpoint: _system(endpoint) for endpoint in config.connections.values()}

    def end(sides: Mapping[str, tuple[EndpointConfig, object]], written: object) -> End:
        for endpoint, _ in sides.values():
            known[endpoint] = known.get(endpoint) or _system(endpoint)
        members = [known[endpoint].name for endpoint, _ in sides.values()]
        if "" in sides:
            return End(members[0], members, is_group=False)
        name = written.get("connection") if isinstance(written, Mapping) else None
        return End(str(name or ", ".join(members)), members, is_group=True)

    flows = {
        name: Flow(
            end(each.sources, each.section.get("source")),
            {
                key: end(route.destinations, route.section.get("destination"))
                for key, route in each.routes.items()
            },
        )
        for name, each in config.transfers.items()
    }
    return Landscape({each.name: each for each in known.values()}, flows)


def _system(endpoint: EndpointConfig) -> System:
    try:
        address = without_secrets(endpoint.connect().address)
    except FerrybusError:  # such as a secret that only a worker can read
        address = f"{endpoint.type}://"
    name = connection_name({"connection": endpoint.name, "address": address})
    return System(name, endpoint.type, endpoint.base if address == _LOCAL and endpoint.name else address)
