"""The section `audit`."""

from typing import Self

from pydantic import model_validator

from ferrybus.config.sections.housekeeping_settings import DAY, Age
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.mail_addresses import Recipients
from ferrybus.foundation.settings import PathText, Settings


class CheckpointSettings(Settings):
    connection: str | None = None
    """A connection to folders, to which each checkpoint is written."""
    path: PathText | None = None
    """The folder for checkpoints: below the connection's own, or else on this machine."""
    to: Recipients | None = None
    """Who gets each checkpoint by mail."""

    @model_validator(mode="after")
    def _has_a_way_out(self) -> Self:
        if not (self.connection or self.path or self.to):
            raise SettingError("path", "say where checkpoints go, with 'connection', 'path' or 'to'.")
        return self


class AuditSettings(Settings):
    keep: Age = 7 * 366 * DAY
    """How long the audit trail keeps a record. Default: `7y`."""
    checkpoints: CheckpointSettings | None = None
    """Where signed checkpoints go. Default: nowhere."""
