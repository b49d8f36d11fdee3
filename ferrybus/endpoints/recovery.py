"""Settings as the log may hold them, for `Endpoint.settings_for_recovery`."""

import os
import re
from pathlib import Path
from typing import Any

from ferrybus.foundation.references import file_path
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Settings


class _LiteralSecret(Exception):
    pass


def without_secrets(settings: Settings) -> dict[str, Any] | None:
    """The settings that were given, as JSON that works from any folder. None if a secret is written out."""

    def plain(value: Any) -> Any:
        match value:
            case Settings():
                fields, given = type(value).model_fields, value.model_fields_set
                return {fields[key].alias or key: plain(item) for key, item in value if key in given}
            case dict():
                return {key: plain(item) for key, item in value.items()}
            case list():
                return [plain(item) for item in value]
            case Path():
                return os.path.abspath(value)
            case Secret(reference=str(reference)):
                if file := re.fullmatch(r"\$\{(file:.+)\}", reference):
                    return f"${{file:{os.path.abspath(file_path(file[1], settings.config_folder))}}}"
                return reference
            case Secret():
                raise _LiteralSecret
        return value

    try:
        values: dict[str, Any] = plain(settings)
    except _LiteralSecret:
        return None
    return values
