"""Mistakes that no single setting shows. Nothing here touches the network."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal

from ferrybus.config.checks.elsewhere import Elsewhere
from ferrybus.config.checks.excuses import is_excused
from ferrybus.config.checks.mail import check_monitor, check_smtp
from ferrybus.config.checks.places import (
    check_copies,
    check_home_folders,
    check_overlaps,
    check_places,
    check_spelling,
    example_macros,
)
from ferrybus.config.console_tls import check_certificates
from ferrybus.config.endpoint import EndpointConfig
from ferrybus.config.files import FILE_KEYS, ConfigFiles
from ferrybus.config.loading import read_config, read_names
from ferrybus.config.model import AddinConfig, Config, TransferConfig
from ferrybus.config.sections.groups import check_members
from ferrybus.config.sections.housekeeping import PREFIX
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.sending_connection import SendingConnection
from ferrybus.foundation.errors import ConfigError, NotHere, Problem, SettingError, describe, suggest
from ferrybus.foundation.names import UnsafeName
from ferrybus.foundation.plugins import Plugin
from ferrybus.foundation.redaction import explain, redact
from ferrybus.foundation.references import UnresolvedReference, is_without_secrets
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Settings
from ferrybus.foundation.validation import find_values, locate
from ferrybus.foundation.vault import Vault
from ferrybus.foundation.yaml_file import Section
from ferrybus.routines.definition import Routine
from ferrybus.routines.tasks.base import Reference
from ferrybus.transfer.definition import Transfer


def load_config(
    path: Path, *, only: Collection[str] | None = None, with_service: bool = False, with_mail: bool = False
) -> Config:
    """Read and check a configuration, or raise ConfigError with all its mistakes.

    With `only`, the files and secrets of other transfers and routines are not looked at: a cron job has just its own.
    Unless `with_service`, a wrong addin or input is then left out with a warning, and holds up no transfer.
    `with_mail` is the same for `smtp` and the monitors.
    """
    problems: list[Problem] = []
    config = read_config(path, problems, only=only or ())
    return _checked(config, problems, only, with_service=with_service, with_mail=with_mail)


def load_for_service(
    path: Path,
    without: Collection[str],
    as_read: ConfigFiles | None = None,
    capabilities: Collection[str] = (),
) -> Config:
    """Like `load_config`, for what a service without those roles starts by itself."""
    problems: list[Problem] = []
    config = read_config(path, problems, as_read)
    roles = config.roles(without)
    return _checked(
        config,
        problems,
        config.unattended(roles),
        with_service="addins" in roles or "inputs" in roles,
        with_mail="monitors" in roles,
        with_console="console" in roles,
        with_mailboxes="mailboxes" in roles,
        capabilities=capabilities,
    )


def _checked(
    config: Config,
    problems: list[Problem],
    only: Collection[str] | None,
    *,
    with_service: bool,
    with_mail: bool,
    with_console: bool = False,
    with_mailboxes: bool = False,
    capabilities: Collection[str] = (),
) -> Config:
    routines = [each for each in config.routines.values() if only is None or each.name in only]
    if only is not None:
        only = {name for each in routines for name in config.transfers_of(each.name)}
    elsewhere = Elsewhere(config, routines, capabilities)
    problems += _check_routines(
        config, routines, elsewhere, read_names(config.files[0]) if problems else None
    )
    chosen = [each for each in config.transfers.values() if only is None or each.name in only]
    endpoints = {end for each in chosen for end in each.endpoints}
    near = {end for each in chosen if not elsewhere.has("transfers", each.name) for end in each.endpoints}
    for endpoint in endpoints | set(config.connections.values() if only is None else ()):
        problems += _check_shared_values(config, endpoint)
        is_far = elsewhere.has("connections", endpoint.name) if endpoint.name else endpoint not in near
        try:
            problems += _check_plugin(endpoint.connect().endpoint, endpoint.section, is_far=is_far)
        except Exception as error:
            problems.append(
                Problem(endpoint.section.position, f"cannot set this up: {explain(error, endpoint.settings)}")
            )
    transfers = {}
    for each in config.transfers.values():
        if unspellable := list(check_spelling(each)):
            if (only is None or each.name in only) and not elsewhere.has("transfers", each.name):
                problems += unspellable
            continue
        try:
            parts = config.parts(each.name)
            for transfer in parts:
                transfer.source.locate(transfer.source.settings.path, example_macros(transfer))
                transfer.source.named_files(example_macros(transfer))
            transfers[each.name] = parts
        except UnsafeName as error:
            problems.append(
                Problem(each.section.where("group"), f"a macro in the source's path fails: {error}")
            )
        except Exception:  # reported above, if it matters to this command
            continue
    for each in chosen:
        is_far = elsewhere.has("transfers", each.name)
        for step in each.all_steps:
            problems += _check_plugin(step.step, step.section, is_far=is_far)
        problems += check_home_folders(each)
        if each.name in transfers:
            try:
                for transfer in transfers[each.name]:
                    problems += _check_abilities(each, transfer)
                    problems += check_places(config, each, transfer, is_far=is_far)
                    problems += check_copies(each, transfer)
                problems += check_members(each, transfers[each.name])
            except Exception as error:  # a plug-in's own code runs here too
                problems.append(Problem(each.section.position, describe(error)))
    problems += _check_ids(config)
    if any(each.name == f"{PREFIX}audit" for each in routines):
        problems += _check_checkpoints(config, elsewhere)
    problems += check_overlaps(
        config, {part.label: part for parts in transfers.values() for part in parts}, only, elsewhere
    )
    if only is None or with_service:  # else an addin's own code could hold up a transfer
        problems += [*config.warnings, *_check_service(config)]
    if only is None or with_mail:
        problems += [*config.mail_warnings, *_check_mail(config, sources_too=only is None)]
    if only is None or with_console:
        problems += _check_console(config)
    if only is None or with_mailboxes:
        from ferrybus.config.checks.mailboxes import check_mailboxes  # a run starts sooner without it

        problems += check_mailboxes(config)
    if problems:
        raise ConfigError(problems)
    return config


def _check_routines(
    config: Config,
    routines: Iterable[Routine],
    elsewhere: Elsewhere,
    written: Mapping[str, Collection[str]] | None,
) -> Iterator[Problem]:
    """`written` are the names in the files, if some have mistakes and so are not in `config`."""
    for routine in routines:
        for node in routine.nodes.values():
            if section := config.task_sections.get((routine.name, node.name)):
                for task in node.instances.values():
                    yield from _check_plugin(task, section, is_far=elsewhere.has_task(node))
                    for reference in task.references():
                        yield from _check_reference(config, reference, section, elsewhere, written or {})


def _check_reference(
    config: Config,
    reference: Reference,
    section: Section,
    elsewhere: Elsewhere,
    written: Mapping[str, Collection[str]],
) -> Iterator[Problem]:
    key, kind, name = reference
    position = section.where(key)
    if kind in ("smtp", "monitors"):
        yield from config.mail_warnings
    if kind == "smtp":
        if not (config.smtp or config.mail_warnings):
            yield Problem(position, "this needs a mail server. Add 'smtp: {host: NAME, from: ADDRESS}'.")
        return
    known = getattr(config, kind)
    if name not in known:
        if name not in written.get(kind, ()) and not (kind == "monitors" and config.mail_warnings):
            yield Problem(position, f"there is no {kind[:-1]} '{name}'. {suggest(name, known)}")
    elif kind == "transfers" and known[name].settings.continuous:
        yield Problem(
            position, f"'{name}' is continuous, so it has no end to wait for. Use another transfer."
        )
    elif kind == "connections" and not elsewhere.has(kind, name):
        yield from _check_secrets(known[name].settings, known[name].section)


def _check_checkpoints(config: Config, elsewhere: Elsewhere) -> Iterator[Problem]:
    if not (config.written_audit and (places := config.audit.checkpoints)):
        return
    section, written = config.written_audit.section["checkpoints"], config.written
    if places.to:
        yield from _check_reference(config, Reference("to", "smtp"), section, elsewhere, written)
    if name := places.connection:
        yield from _check_reference(
            config, Reference("connection", "connections", name), section, elsewhere, written
        )
        if name in config.connections and (what := config.connections[name].without_folders):
            yield Problem(section.where("connection"), f"'{name}' is {what}, and checkpoints need folders.")


def _check_service(config: Config) -> Iterator[Problem]:
    for addin in config.addins.values():
        yield from _check_addin(config, addin)
    for each in config.inputs.values():
        try:
            yield from _check_plugin(each.plugin(each.settings), each.section)
        except Exception as error:
            yield Problem(each.section.position, f"cannot set this up: {explain(error, each.settings)}")


def _check_console(config: Config) -> Iterator[Problem]:
    if not config.written_console:
        return
    settings, section = config.written_console
    unresolved = list(_check_secrets(settings, section))
    yield from unresolved
    try:
        if not unresolved:
            check_certificates(settings)
    except SettingError as error:
        if not is_excused(error, settings, section):
            yield Problem(section.where(error.key), f"{error.key}: {error}")
    except UnresolvedReference as error:
        if not is_excused(error, settings, section):
            raise


def _check_mail(config: Config, *, sources_too: bool) -> Iterator[Problem]:
    """`run` does without this, which loads libraries: whatever it would find shows when there is mail to send.

    A source that cannot be read stops only `check`. A running monitor sends a mail about it.
    """
    if config.smtp:
        yield from _check_secrets(config.smtp.settings, config.smtp.section)
        yield from check_smtp(config.smtp)
    for each in config.monitors.values():
        yield from _check_secrets(each.settings, each.section)
        yield from check_monitor(each)
        if each.source and sources_too:
            yield from _check_plugin(each.source, each.section["events"])


def _check_addin(config: Config, own: AddinConfig) -> Iterator[Problem]:
    try:
        addin = config.create_addin(own.name, "")
        wanted = addin.connections()
    except Exception as error:
        yield Problem(own.section.position, explain(error, own.settings))
        return
    yield from _check_plugin(addin, own.section)
    for key, name in wanted.items():
        endpoint = config.connections.get(name)
        if endpoint is None:
            yield Problem(
                own.section.where(key),
                f"there is no connection '{name}'. {suggest(name, config.connections)}",
            )
        elif what := endpoint.without_folders:
            yield Problem(own.section.where(key), f"'{name}' is {what}, and this addin needs folders.")
        else:
            yield from _check_secrets(endpoint.settings, endpoint.section)


def _check_plugin(plugin: Plugin, section: Section, *, is_far: bool = False) -> Iterator[Problem]:
    """Of one that runs on another machine, only the files that are part of the configuration count."""
    try:
        unresolved = list(_check_secrets(plugin.settings, section))
        yield from () if is_far else unresolved
        if not unresolved:
            plugin.check()
    except SettingError as error:
        if (not is_far or error.key in FILE_KEYS) and not is_excused(error, plugin.settings, section):
            yield Problem(section.where(error.key), f"{error.key}: {redact(str(error), plugin.settings)}")
    except Exception as error:
        if not (is_far or is_excused(error, plugin.settings, section)):
            yield Problem(section.position, explain(error, plugin.settings))


def _check_shared_values(config: Config, endpoint: EndpointConfig) -> Iterator[Problem]:
    """A renamed connection loses its own encrypted value, and would give its partner the shared one."""
    folder = Vault(config.files[0].parent, config.state).folder
    for location, secret in find_values(Secret, endpoint.settings):
        if secret.file and secret.file.parent == folder:
            for own in folder.glob(f"*/{secret.file.name}"):
                if own.parent.name not in config.connections:
                    position, key = locate(endpoint.section, location)
                    yield Problem(
                        position,
                        f"{key}: this would use the shared value, while {own} belongs to no connection. If that "
                        "one was renamed, set its value under the new name. Then delete that file.",
                    )


def _check_secrets(settings: Settings, section: Section) -> Iterator[Problem]:
    for location, secret in find_values(Secret, settings):
        try:
            secret.reveal()
        except UnresolvedReference as error:
            position, key = locate(section, location)
            if not (is_without_secrets() and isinstance(error, NotHere)):
                yield Problem(position, f"{key}: {error}")


def _check_abilities(config: TransferConfig, transfer: Transfer) -> Iterator[Problem]:
    source, section = transfer.source.connection, config.section["source"]
    yield from _check_use(source, "source", config.sources[transfer.member][0])
    action = transfer.source.settings.after.action
    if transfer.source.is_queue:
        if config.settings.order not in ("any", "oldest"):
            yield Problem(
                config.section.where("order"), "order: a queue gives its messages oldest first. Write that."
            )
    elif transfer.source.settings.claim_first and not source.endpoint.can("rename"):
        yield Problem(section.where("claim_first"), f"claim_first: {source.type} cannot rename. Remove this.")
    elif action != "keep" and not source.endpoint.can("remove"):
        yield Problem(section.where("after"), f"after: {source.type} cannot remove files. Use 'keep'.")
    elif action not in ("keep", "delete") and not (
        source.endpoint.can("rename") or source.endpoint.atomic_write
    ):
        yield Problem(section.where("after"), f"after: {source.type} cannot rename. Use 'delete' or 'keep'.")
    for member, destination in transfer.destinations.items():
        section = config.section_of(destination)
        yield from _check_use(destination.connection, "destination", config.destinations[member][0])
        endpoint, kind = destination.connection.endpoint, destination.connection.type
        if not destination.is_direct and not (endpoint.can("rename") and endpoint.can("remove")):
            yield Problem(section.position, f"{kind} cannot rename and remove files. Set 'publish: direct'.")
        for key in ("temp_path", "temp_name"):
            if endpoint.atomic_write and getattr(destination.settings, key):
                yield Problem(
                    section.where(key), f"{key}: {kind} shows a file only once it is whole. Remove this."
                )
        if destination.settings.mode is not None and not endpoint.sets_modes:
            yield Problem(section.where("mode"), f"mode: {kind} cannot set permissions. Remove this.")
        if destination.settings.if_exists == "append" and not endpoint.can("append"):
            yield Problem(
                section.where("if_exists"), f"if_exists: {kind} cannot append. Choose another value."
            )


def _check_use(
    connection: Connection, use: Literal["source", "destination"], endpoint: EndpointConfig
) -> Iterator[Problem]:
    try:
        if isinstance(connection, SendingConnection):
            connection.receiver.check_use(use)
            if endpoint.base:
                what = connection.receiver.called
                raise SettingError("path", f"this is for folders, and this is {what}. Remove it.")
    except SettingError as error:
        yield Problem(endpoint.section.where(error.key), f"{error.key}: {error}")


def _check_ids(config: Config) -> Iterator[Problem]:
    first: dict[str, TransferConfig] = {}
    for each in config.transfers.values():
        if (other := first.setdefault(each.id, each)) is not each:
            yield Problem(
                each.section.where("id"), f"'{each.id}' is already the id of '{other.name}'. Choose another."
            )
