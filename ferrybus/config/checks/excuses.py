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
    has_stand_in = any(isinstance(text, StandIn) for _, text in texts_in(section.get(key)))
    if not (has_stand_in or _is_from_elsewhere(error) or _names_absent_file(settings, key)):
        return False
    unchecked.append(Problem(section.where(key), f"{key}: {explain(error, settings)}".removeprefix(": ")))
    return True


def _is_from_elsewhere(error: BaseException | None) -> bool:
    return error is not None and (
        isinstance(error, NotHere) or _is_from_elsewhere(error.__cause__ or error.__context__)
    )


def _names_absent_file(settings: Settings, key: str) -> bool:
    """A key or a certificate, or any file outside the configuration's folder that is no part of it."""
    return any(
        _KEY_SETTING.search(str(location))
        or not (key in FILE_KEYS or path.is_relative_to(settings.config_folder))
        for location, path in find_values(Path, settings)
        if location[0] == key and not os.access(path, os.R_OK)
    )
