"""Where waiting mail goes. The configuration decides that when it is sent, so a mistyped address can be corrected."""

from collections.abc import Mapping
from dataclasses import replace

from ferrybus.monitor.outbox import Mail
from ferrybus.monitor.settings import MonitorSettings


def readdressed(mail: Mail, monitors: Mapping[str, MonitorSettings]) -> Mail:
    """Whoever its monitor now names gets it, unless they have it already. `monitors` are by their keys."""
    settings = monitors.get(mail.owner)
    if settings is None or mail.is_for_transfer_owner:
        return mail
    if mail.channel:
        return _to_successor(mail, list(settings.channels))
    to = list(settings.to or mail.to)
    if to == mail.to:
        return mail
    return replace(
        mail, to=to, refused={key: why for key, why in mail.refused.items() if key in to}, retry_at=0
    )


def _to_successor(mail: Mail, channels: list[str]) -> Mail:
    """New channels take the places of those that are gone, in order. The others have their own copy.

    If there are too few, a new one may be another name for one that has had the notice. Then it is not passed on.
    """
    gone = [each for each in mail.all_channels if each not in channels]
    new = [each for each in channels if each not in mail.all_channels]
    if mail.channel not in gone or len(new) < len(gone):
        return mail
    successors = dict(zip(gone, new, strict=False))
    channel, all_channels = (
        successors[mail.channel],
        [successors.get(each, each) for each in mail.all_channels],
    )
    return replace(mail, channel=channel, to=[channel], all_channels=all_channels, retry_at=0, error=None)
