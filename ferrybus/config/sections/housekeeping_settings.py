"""The keys of `housekeeping`. Each of its parts also takes a `schedule`."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.settings import Duration, LocalPath, OneOrMany, PathText, Settings

DAY = 86400


def _at_least(least: int, text: str) -> AfterValidator:
    def check(seconds: float) -> float:
        if seconds < least:
            raise ValueError(f"write {text} or more, such as 30d. 'm' is minutes, and 0 is not for ever.")
        return seconds

    return AfterValidator(check)


def _public_key(text: str) -> str:
    if not re.fullmatch(r"age1[02-9ac-hj-np-z]{58}", text):
        raise ValueError(
            "give a public key, which starts with age1. `ferrybus backup --new-key FILE` makes one."
        )
    return text


Age = Annotated[Duration, _at_least(DAY, "1d")]


class LogCleanerSettings(Settings):
    errors: Age = 30 * DAY
    """How long errors stay in the log, with the rest of their file's or run's story."""
    warnings: Age = 20 * DAY
    """How long warnings stay, likewise."""
    information: Age = 10 * DAY
    """How long all other events stay."""
    removed_subscribers: Age = 30 * DAY
    """How long events are held for an addin or a monitor that is no longer in the configuration."""


class ArchiveCleanerSettings(Settings):
    keep: Age | None = None
    """Delete the files that `move_to` has archived once they have lain there this long. Default: never."""
    transfers: dict[str, Age] = {}  # noqa: RUF012
    """The same for single transfers, by name. It goes before `keep`."""

    def age_for(self, transfer: str) -> float | None:
        return self.transfers.get(transfer, self.keep)


class ContentCleanerSettings(Settings):
    set_aside: Age = 90 * DAY
    """How long the copy of a discarded file stays after its source has gone or been replaced."""
    inferred: Age | None = None
    """The same for the copy of a file whose delivery was inferred. Default: for good."""


class VersionCleanerSettings(Settings):
    keep: Age = 90 * DAY
    """How long old versions of the configuration stay."""
    keep_last: int = Field(20, ge=1)
    """How many of the newest stay, whatever their age."""


class UserCleanerSettings(Settings):
    inactive_for: Age | None = None
    """Remove the console's users who have not been there for this long. Default: never."""
    successor: str | None = None
    """The user who gets their tokens, and who is never removed. `inactive_for` needs one."""

    @model_validator(mode="after")
    def _has_successor(self) -> Self:
        if self.inactive_for and not self.successor:
            raise SettingError(
                "inactive_for", "their tokens may be in use. Add 'successor: USER' to get them."
            )
        return self


class ExpirySettings(Settings):
    warn_before: Age = 30 * DAY
    """How long before a key or certificate expires the warnings begin, here and in `check`."""


class AuditChoreSettings(Settings):
    """Only its schedule is set here. The rest is in the section `audit`."""


class StatisticsSettings(Settings):
    minutes: Annotated[Duration, _at_least(3600, "1h")] = 2 * DAY
    """How long the counts by minute stay."""
    hours: Age = 90 * DAY
    """How long the counts by hour stay."""
    days: Age = 1830 * DAY
    """How long the counts by day stay."""


class StateBackupSettings(Settings):
    path: LocalPath | None = None
    """The folder for backups, best on another disk. Default: `backups` in the state folder."""
    keep_last: int = Field(7, ge=1)
    """How many backups stay. Fewer do if they would take more room than their disk has left."""
    encrypt_to: OneOrMany[Annotated[str, AfterValidator(_public_key)]] = []  # noqa: RUF012
    """Public keys in the age format. Only an encrypted backup holds the private keys of encrypted values."""
    retained: bool = False
    """Also back up the retained copies of files, which can be large."""
    also: OneOrMany[PathText] = []  # noqa: RUF012
    """Further files to back up with the configuration. Globs work."""


class HousekeepingSettings(Settings):
    log: LogCleanerSettings = LogCleanerSettings.model_construct()
    """Deletes old events. Daily at 04:40."""
    archives: ArchiveCleanerSettings = ArchiveCleanerSettings.model_construct()
    """Deletes archived files and the copies of `backup` steps, where an age is set. Daily at 04:20."""
    content: ContentCleanerSettings = ContentCleanerSettings.model_construct()
    """Deletes stored copies whose time is over. Daily at 04:30."""
    audit: AuditChoreSettings = AuditChoreSettings.model_construct()
    """Expires old records of the audit trail, and sends a checkpoint. Daily at 04:35."""
    users: UserCleanerSettings = UserCleanerSettings.model_construct()
    """Forgets ended sessions, and removes inactive users where an age is set. Daily at 04:45."""
    versions: VersionCleanerSettings = VersionCleanerSettings.model_construct()
    """Deletes old versions of the configuration. Daily at 04:50."""
    expiry: ExpirySettings = ExpirySettings.model_construct()
    """Reports the keys of steps and the TLS certificates that expire soon. Daily at 04:55."""
    statistics: StatisticsSettings = StatisticsSettings.model_construct()
    """Counts files, bytes and failures. Every 15 minutes."""
    backup: StateBackupSettings = StateBackupSettings.model_construct()
    """Backs up the configuration and the state. Daily at 04:10."""
