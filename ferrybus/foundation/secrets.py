"""Settings that must never reach a log, a mail, a page or an error."""

import hashlib
import re
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from pydantic_core import core_schema

from ferrybus.foundation.references import (
    Resolved,
    Unresolved,
    file_path,
    is_bare_reference,
    resolve,
)
from ferrybus.foundation.vault import KEY_NAME, Vault

# Set while a configuration is read, so that every settings model, a plug-in's too, finds its encrypted values.
VAULT: ContextVar[Vault | None] = ContextVar("vault", default=None)
CONNECTION: ContextVar[str] = ContextVar("connection", default="")
DECRYPTED: dict[str, str] = {}  # on a gateway, which has no vault: what the server found, by `encrypted_as`
_ENCRYPTED = re.compile(rf"\{{ECP:({KEY_NAME})\}}")


class Secret:
    """The type for passwords and keys in a settings model. It prints as stars; `reveal()` gives the value."""

    def __init__(self, written: str, folder: Path = Path()) -> None:
        self._written = written
        self._folder = folder
        self._vault, self._connection = VAULT.get(), CONNECTION.get()

    def reveal(self) -> str:
        """Look the value up now, so that a changed secret file needs no restart."""
        if self.encrypted_as in DECRYPTED:
            return DECRYPTED[self.encrypted_as]
        if self._vault and (encrypted := _ENCRYPTED.fullmatch(self._written)):
            return self._vault.look_up(encrypted[1], self._connection)
        return resolve(self._written, self._folder)

    @property
    def encrypted_as(self) -> str:
        """What tells an `{ECP:key}` from all others. Empty for any other secret."""
        return f"{self._written}{self._connection}" if _ENCRYPTED.fullmatch(self._written) else ""

    @property
    def reference(self) -> str | None:
        """`${NAME}` or `${file:path}` if that is all that was written, which is safe to record."""
        return self._written if is_bare_reference(self._written) else None

    @property
    def label(self) -> str:
        """Tells it from others, and is safe to show: the reference, or else a few digits of a hash."""
        if self.reference or self.encrypted_as:
            return self._written
        return "#" + hashlib.sha256(self._written.encode(errors="replace")).hexdigest()[:6]

    @property
    def file(self) -> Path | None:
        """The file that holds the value, if one does."""
        if self._vault and (encrypted := _ENCRYPTED.fullmatch(self._written)):
            return self._vault.file(self._vault.name_for(encrypted[1], self._connection))
        inside = (self.reference or "")[2:-1]
        return file_path(inside, self._folder) if inside.startswith("file:") else None

    def __repr__(self) -> str:
        return "********"

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.with_info_plain_validator_function(
            cls._validate,
            json_schema_input_schema=core_schema.str_schema(),
            serialization=core_schema.plain_serializer_function_ser_schema(lambda secret: secret.reference),
        )

    @classmethod
    def _validate(cls, value: object, info: core_schema.ValidationInfo) -> "Secret":
        if isinstance(value, Secret):
            return value
        if isinstance(value, Resolved | Unresolved):
            value = value.written
        if not isinstance(value, str):
            raise ValueError("this must be text. Put it in single quotes.")
        # Taken as plain text, either would reach a partner as the password.
        if "{CP:" in value:
            raise ValueError("this has no value here. {CP:...} needs a 'connection' with data.")
        if "{ECP:" in value and not (VAULT.get() and _ENCRYPTED.fullmatch(value)):
            raise ValueError(
                "{ECP:key} must be the whole value, in a configuration file. A key has letters, digits, dots, dashes "
                "and underscores."
            )
        return cls(value, (info.context or {}).get("folder", Path()))
