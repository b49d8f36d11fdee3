"""Delivery to a queue. The intent is committed first, and a repeat carries the same message id."""

import posixpath
from datetime import datetime

from ferrybus.endpoints import EndpointError, Message, Passing, Unreachable
from ferrybus.endpoints.queue_connection import QueueConnection
from ferrybus.foundation import clock
from ferrybus.transfer.content.payload import collect, from_plan
from ferrybus.transfer.context import FileFault
from ferrybus.transfer.destination.outcomes import Attempt, doubt, record_delivered, record_withdrawn
from ferrybus.transfer.destination.shipment import Shipment
from ferrybus.transfer.holds import why_late

# The repeat must reach the broker inside its window, so we stop trusting the window before it ends.
_TRUSTED_SHARE = 0.75


async def send(shipment: Shipment, connection: QueueConnection) -> None:
    size, sha256 = shipment.measure()
    if size > connection.queue.largest_body:
        raise FileFault(
            f"it has {size:,} bytes, and {connection.address} takes at most {connection.queue.largest_body:,}."
        )
    name = posixpath.basename(shipment.target()[1])
    staged = shipment.staged("message", name, shipment.run.hidden.new_attempt(), size, sha256)
    attempt = shipment.attempt(
        staged._replace(at=clock.now().isoformat(), window=connection.queue.repeat_window)
    )
    message = await _message(attempt)
    await attempt.record_staged()
    try:
        await connection.send(message)
    except EndpointError as error:
        if isinstance(error, Unreachable) or not isinstance(error, Passing):
            await record_withdrawn(attempt)
        raise
    await record_delivered(attempt)


async def settle(attempt: Attempt) -> None:
    staged, connection = attempt.staged, attempt.connection
    assert isinstance(connection, QueueConnection)
    age = (clock.now() - datetime.fromisoformat(staged.at)).total_seconds()
    if late := why_late(attempt.run, attempt.pickup):  # the repeat may be the first to arrive
        await doubt(attempt, f"the send to {connection.address} was cut short, and {late}")
    elif 0 <= age < staged.window * _TRUSTED_SHARE:
        await connection.send(await _message(attempt))
        await record_delivered(attempt)
    else:
        why = "its duplicate_window is as good as over" if staged.window else "no duplicate_window is set"
        await doubt(attempt, f"the send to {connection.address} was cut short, and {why}")


async def _message(attempt: Attempt) -> Message:
    run, pickup, delivery = attempt.run, attempt.pickup, attempt.delivery
    assert delivery.planned, "messages always go by way of the content store"
    body = await collect(from_plan(run, pickup, delivery.planned).chunks())
    message_id = f"ferrybus-{run.hidden.log}-{pickup.id}-{delivery.key}"
    return Message(message_id, attempt.staged.path, body, **pickup.envelope._asdict())
