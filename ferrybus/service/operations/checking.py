"""What `ferrybus check` finds in a configuration that has no mistakes."""

from dataclasses import dataclass, field

from ferrybus.config.checks.connecting import Finding
from ferrybus.config.checks.expiry import Notice, find_expiring, find_expiring_servers
from ferrybus.config.model import Config
from ferrybus.config.sections.housekeeping import settings_of
from ferrybus.config.sections.housekeeping_settings import ExpirySettings
from ferrybus.endpoints.closures import Closure
from ferrybus.service.accounts.users import all_users
from ferrybus.service.approvals import approve_steps, lack_of_approvers
from ferrybus.service.pausing import pauses_to_keep
from ferrybus.service.storage.opening import check_against_log, open_storage
from ferrybus.transfer.actions.guarantee import state_guarantee


@dataclass(frozen=True)
class Guarantee:
    transfer: str
    route: str  # empty without routes
    guarantee: str


@dataclass(frozen=True)
class TransferWarning:
    transfer: str
    message: str


@dataclass
class CheckResult:
    guarantees: list[Guarantee]
    warnings: list[TransferWarning]
    expiring: list[Notice]  # keys and certificates
    connections: list[Finding] = field(default_factory=list)  # for the caller to add, as each may take long
    paused: dict[str, Closure] = field(default_factory=dict)  # the connections that must not be tried

    @property
    def ok(self) -> bool:
        return all(each.level != "error" for each in self.expiring) and all(
            each.ok for each in self.connections
        )


async def examine(
    config: Config, *, with_log: bool = True, with_servers: bool = False, even_if_paused: bool = False
) -> CheckResult:
    if with_log:
        await check_against_log(config)
    guarantees = []
    for name, transfer in config.transfers.items():
        parts = config.parts(name)
        for route in transfer.routes:
            promises = dict.fromkeys(state_guarantee(each, route) for each in parts)
            guarantees.append(Guarantee(name, route, "; or, for other members, ".join(promises)))
    lacking = await _lack_of_approvers(config) if with_log else []
    warnings = [TransferWarning(*each) for each in lacking] + _disabled_in_routines(config)
    for other in config.layered.overlays.values() if config.layered else ():
        warnings += [TransferWarning(f"environment {other.name}", str(each)) for each in other.problems]
    within = settings_of(config.routines, "expiry", ExpirySettings).warn_before
    expiring = find_expiring(config, within)
    paused: dict[str, Closure] = {}
    if with_servers and with_log and not even_if_paused:
        async with open_storage(config.home, create=False) as storage:
            paused = await pauses_to_keep(config, storage.log)
    if with_servers:
        expiring += await find_expiring_servers(config, within, paused)
    return CheckResult(guarantees, warnings, expiring, paused=paused)


async def _lack_of_approvers(config: Config) -> list[tuple[str, str]]:
    if not any(map(approve_steps, config.transfers.values())):
        return []
    async with open_storage(config.home, create=False) as storage:
        return list(dict.fromkeys(lack_of_approvers(config, await all_users(storage.log))))


def _disabled_in_routines(config: Config) -> list[TransferWarning]:
    return [
        TransferWarning(name, f"it is disabled, so its task in the routine {routine} will fail.")
        for routine in config.routines
        if routine not in config.transfers
        for name in sorted(config.transfers_of(routine))
        if not config.transfers[name].settings.enabled
    ]
