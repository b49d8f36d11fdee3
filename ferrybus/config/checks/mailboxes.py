"""Mistakes in `mailboxes`: above all, a folder that would show a partner what is not theirs."""

import os
from collections.abc import Iterator
from pathlib import Path

from ferrybus.config.checks.excuses import is_excused
from ferrybus.config.checks.overlap import reaches
from ferrybus.config.checks.places import example_macros
from ferrybus.config.console_tls import server_context
from ferrybus.config.mailbox_keys import read_credentials, read_host_key
from ferrybus.config.model import Config
from ferrybus.config.sections.mailboxes import MailboxesSettings
from ferrybus.foundation.errors import FerrybusError, Problem, SettingError
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Settings
from ferrybus.foundation.validation import find_values
from ferrybus.foundation.yaml_file import Section


def check_mailboxes(config: Config) -> Iterator[Problem]:
    if not config.mailboxes:
        return
    settings, section = config.mailboxes
    try:
        if settings.tls:
            server_context(settings.tls)
        for path in settings.host_keys:
            read_host_key(path)
    except FerrybusError as error:
        yield from _unless_excused(error, settings, section)
    if config.home.log and settings.sftp and not settings.host_keys:
        advice = "with `log`, any node may serve, and each would make its own host key. Add 'host_keys'."
        yield Problem(section.where("sftp"), f"sftp: {advice}")
    yield from _check_logins(settings, section)
    yield from _check_folders(config, settings, section)


def guarantees(config: Config) -> Iterator[tuple[str, str]]:
    """What each account is promised, and which transfers take its uploads."""
    if not config.mailboxes:
        return
    parts = [(part, example_macros(part)) for name in config.transfers for part in config.parts(name)]
    for name, account in config.mailboxes.settings.accounts.items():
        said = []
        if account.incoming:
            place = "file://", os.path.realpath(account.incoming)
            readers = {part.name for part, values in parts if reaches(part.source, values, place)}
            said += [
                "an acknowledged upload is on disk and is never replaced, and one that breaks off leaves no file",
                "provided that an interrupted SFTP client does not close the file as if it were whole",
                "a partner who misses the acknowledgement may send a file twice",
                f"read by {', '.join(sorted(readers))}"
                if readers
                else f"no transfer reads {account.incoming}",
            ]
        if account.outgoing:
            said.append("each complete download is recorded")
        yield name, "; ".join(said)


def _unless_excused(error: FerrybusError, settings: Settings, section: Section) -> Iterator[Problem]:
    key = error.key if isinstance(error, SettingError) else ""
    if not is_excused(error, settings, section):
        yield Problem(section.where(key), f"{key}: {error}".removeprefix(": "))


def _check_logins(settings: MailboxesSettings, section: Section) -> Iterator[Problem]:
    owners: dict[str, str] = {}
    for name, account in settings.accounts.items():
        own = section["accounts"][name]
        try:
            keys, password, tokens = read_credentials(account)
        except FerrybusError as error:
            yield from _unless_excused(error, account, own)
            continue
        if not ((settings.sftp and (keys or password)) or (settings.https and tokens)):
            advice = "A key or a password needs 'sftp', and a token needs 'https'."
            yield Problem(own.position, f"'{name}' could not log in. {advice}")
        for token in tokens:
            if (other := owners.setdefault(token, name)) != name:
                yield Problem(own.where("token_hashes"), f"'{other}' has the same token. Make one for each.")


def _check_folders(config: Config, settings: MailboxesSettings, section: Section) -> Iterator[Problem]:
    folders = [
        (Path(os.path.realpath(path)), name, key)
        for name, account in settings.accounts.items()
        for key, path in account.folders.items()
    ]
    owners = {path: (name, key) for path, name, key in reversed(folders)}
    state = Path(os.path.realpath(config.state))
    private = {
        around: path for path in (*_own_files(config, settings), state) for around in (path, *path.parents)
    }
    for path, name, key in folders:
        where = section["accounts"][name].where(key)
        others = (owners[each] for each in (path, *path.parents) if each in owners)
        if other := next((each for each in others if each != (name, key)), None):
            yield Problem(
                where,
                f"{key}: {path} is, or lies in, the folder '{other[1]}' of '{other[0]}'. Give each its own.",
            )
        elif path in private or path.is_relative_to(state):
            yield Problem(
                where, f"{key}: the partner could reach {private.get(path, state)}. Choose another folder."
            )


def _own_files(config: Config, settings: MailboxesSettings) -> Iterator[Path]:
    """The configuration, and the keys and secrets that it names."""
    ends = (
        *config.connections.values(),
        *(end for each in config.transfers.values() for end in each.endpoints),
    )
    steps = (step.step for each in config.transfers.values() for step in each.all_steps)
    models = [settings, config.console, *(each.settings for each in ends), *(each.settings for each in steps)]
    named = [path for _, path in find_values(Path, models) if path.is_file()]
    named += [secret.file for _, secret in find_values(Secret, models) if secret.file]
    named += [*config.files, *map(Path, config.as_read.contents)]
    return (each.resolve() for each in named)
