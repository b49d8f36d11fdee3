"""What a transfer's settings can promise, in one line."""

from ferrybus.endpoints.queue_connection import QueueConnection
from ferrybus.endpoints.sending_connection import SendingConnection
from ferrybus.foundation.text import rough_duration
from ferrybus.transfer.definition import Destination, Transfer
from ferrybus.transfer.destination.by_message import TRUSTED_SHARE


def state_guarantee(transfer: Transfer, route: str = "") -> str:
    resends = transfer.settings.in_doubt == "resend"
    doubt = "is sent again, so the receiver may get it twice" if resends else "is held in doubt"
    destinations = [each for each in transfer.destinations.values() if each.route.name == route]
    promises = dict.fromkeys(_promise(each, doubt, resends) for each in destinations)
    source = transfer.source.settings
    if isinstance(queue := transfer.source.connection, QueueConnection):
        condition = queue.queue.assumption
    elif not transfer.source.has_folders:
        condition = "each version stays at the URL until a run has fetched it"
    elif source.marker:
        condition = "the producer writes each marker last"
    elif source.quiet_for:
        condition = f"the producer never pauses for {source.quiet_for:g} s within a file"
        if not transfer.source.connection.is_remote:
            condition += ", unless it is seen to have that open"
    else:
        condition = "files appear whole in the source"
    guarantee = f"{'; '.join(promises)}; provided that {condition}"
    steps = [*transfer.steps, *(step for each in destinations for step in each.steps)]
    if any(kind == "command" for kind, _ in steps):
        guarantee += (
            "; a 'command' step may run again on any retry, so this does not cover what it sends itself"
        )
    return guarantee


def _promise(destination: Destination, doubt: str, resends: bool) -> str:
    settings = destination.settings
    once = "at least once" if resends else "once"
    if isinstance(destination.connection, SendingConnection):
        receiver = destination.connection.receiver
        lost = "one cut short by a crash or a lost answer"
        if window := receiver.repeat_window:
            trusted = rough_duration(window * TRUSTED_SHARE)
            return f"each {receiver.unit} is sent {once}; {lost} and left for about {trusted} {doubt}"
        unless = receiver.repeat_setting and f"without '{receiver.repeat_setting}', "
        return f"each {receiver.unit} arrives whole; {unless}{lost} {doubt}"
    if destination.connection.endpoint.atomic_write:
        return f"each file arrives whole; after a crash, one that is not found there {doubt}"
    if destination.writes_in_place:
        return f"a partial file is visible while it is written; after a crash it is completed or, if gone, {doubt}"
    if not settings.witness:
        return f"each file arrives whole; after a crash, one that the receiver may have taken {doubt}"
    return f"each file arrives whole and {once}, wherever ferrybus is killed"
