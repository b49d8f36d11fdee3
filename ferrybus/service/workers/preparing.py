"""Loading a version of the configuration in a parent, with all that its workers would each have to import."""

import os
import pkgutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from importlib import import_module

from ferrybus.config.checks.cross_checks import load_for_service
from ferrybus.config.files import ConfigFiles
from ferrybus.config.loading import read_config
from ferrybus.config.model import Config
from ferrybus.foundation.config_bytes import as_they_were
from ferrybus.foundation.environment import VARIABLE, choose_for_good
from ferrybus.foundation.errors import ConfigError, Problem
from ferrybus.foundation.kept_modules import keep_modules
from ferrybus.foundation.plugins import Plugin
from ferrybus.foundation.secrets import DECRYPTED
from ferrybus.service.workers.setup import Setup


class _Recorded(ConfigFiles):
    def find(self, pattern: str) -> list[str]:
        return self.globs.get(pattern, [])


def prepare(setup: Setup) -> Config:
    files, problems = setup.files, list[Problem]()
    if setup.given:
        os.environ.update(setup.given.environment)
        DECRYPTED.update(setup.given.decrypted)
        import_module(f"{__package__}.remote")
    choose_for_good(files.environment)
    config = (
        None if files.contents else load_for_service(files.main, setup.without, files, setup.capabilities)
    )
    keep_modules(files.contents)
    with as_they_were(files.values | files.contents):
        config = config or read_config(files.main, problems, _Recorded(files.main, globs=files.globs))
        if problems:
            raise ConfigError(problems)
        _warm_up(config, config.routines if setup.only is None else setup.only)
    config = replace(config, as_read=files)
    if setup.given:
        vars(config)["version"] = setup.given.version
        choose_for_good(setup.given.environment.get(VARIABLE))  # the server's, for the programs of its tasks
    _ = config.version, config.part_ids  # worked out here, and not in each worker
    return config


def _warm_up(config: Config, routines: Collection[str]) -> None:
    """Whatever fails here fails again in the task that needs it, and is reported there."""
    nodes = (node for name in routines for node in config.routines[name].nodes.values())
    used: set[type[Plugin]] = {type(task) for node in nodes for task in node.instances.values()}
    for name in {
        name for routine in routines for name in config.transfers_of(routine)
    } & config.transfers.keys():
        used |= {endpoint.plugin for endpoint in config.transfers[name].endpoints}
        for each in config.transfers[name].all_steps:
            with suppress(Exception):
                each.step.check()  # it reads its stylesheet now, and keeps it
    libraries = {name for plugin in used for name in _libraries_of(plugin)}
    if config.home.log:
        libraries.add("ferrybus.bus.postgres.store")
    for name in libraries:
        with suppress(Exception):
            import_module(name)


def _libraries_of(plugin: type[Plugin]) -> Iterator[str]:
    """A built-in endpoint puts off the import of the rest of its package, which holds the slow ones."""
    if plugin.extra:
        yield plugin.extra.module
    package = import_module(import_module(plugin.__module__).__package__ or plugin.__module__)
    if package.__name__.startswith("ferrybus.endpoints."):
        yield from (each.name for each in pkgutil.iter_modules(package.__path__, f"{package.__name__}."))
