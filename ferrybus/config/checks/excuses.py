"""What a check without secrets lets pass: faults that only say what this machine lacks."""

import os
import re
from pathlib import Path

from ferrybus.config.files import FILE_KEYS, texts_in
from ferrybus.foundation.errors import NotHere, Problem, SettingError
from ferrybus.foundation.redaction import explain
from ferrybus.foundation.references import UNCHECKED, StandIn
from ferrybus.foundation.settings import Settings
from ferrybus.foundation.validation import find_values
from ferrybus.foundation.yaml_file import Section

_KEY_SETTING = re.compile("key|cert|recipients|signers")


def is_excused(error: Exception, settings: Settings, section: Section) -> bool:
    """Never in an ordinary check. What is excused is noted, so that the command can say so."""
    if (unchecked := UNCHECKED.get()) is None:
        return False
    key = error.key if isinstance(error, SettingError) else ""
    if not (
        _is_about_stand_in(error, section.get(key))
        or _is_from_elsewhere(error)
        or _names_absent_file(settings, key)
    ):
        return False
    unchecked.append(Problem(section.where(key), f"{key}: {explain(error, settings)}".removeprefix(": ")))
    return True


def _is_about_stand_in(error: Exception, value: object) -> bool:
    """One among a program's arguments does not excuse a misspelt program."""
    return any(
        isinstance(text, StandIn) and (text is value or text in str(error)) for _, text in texts_in(value)
    )


def _is_from_elsewhere(error: BaseException | None) -> bool:
    return error is not None and (
        isinstance(error, NotHere) or _is_from_elsewhere(error.__cause__ or error.__context__)
    )


def _names_absent_file(settings: Settings, key: str) -> bool:
    return any(
        _may_be_elsewhere(path, str(location), is_part=key in FILE_KEYS, folder=settings.config_folder)
        for location, path in find_values(Path, settings)
        if location[0] == key and not os.access(path, os.R_OK)
    )


def _may_be_elsewhere(path: Path, setting: str, *, is_part: bool, folder: Path) -> bool:
    """A public key `is_part` of the configuration, so it must be there unless its whole folder is left out."""
    is_key = _KEY_SETTING.search(setting) is not None
    if is_part:
        return is_key and not (path.is_relative_to(folder) and path.parent.is_dir())
    return is_key or not path.is_relative_to(folder)
