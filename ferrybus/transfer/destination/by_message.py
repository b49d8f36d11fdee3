"""Delivery to a queue. The intent is committed first, and a repeat carries the same message id."""

import posixpath
from datetime import datetime

from ferrybus.endpoints import Message, Passing, Unreachable
from ferrybus.endpoints.queue_connection import QueueConnection
from ferrybus.foundation import clock
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.macros import expand
from ferrybus.transfer.content.payload import collect, from_plan
from ferrybus.transfer.destination.publisher import Publisher
from ferrybus.transfer.destination.shipment import Shipment
from ferrybus.transfer.faults import FileFault
from ferrybus.transfer.record.state import Staged
from ferrybus.transfer.recovery import Finding

# The repeat must reach the broker inside its window, so we stop trusting the window before it ends.
_TRUSTED_SHARE = 0.75


def intend(shipment: Shipment, connection: QueueConnection) -> Staged:
    size, sha256 = shipment.measure()
    if size > connection.queue.largest_body:
        raise FileFault(
            f"it has {size:,} bytes, and {connection.address} takes at most {connection.queue.largest_body:,}."
        )
    name = posixpath.basename(shipment.target()[1])
    staged = shipment.staged("message", name, shipment.run.hidden.new_attempt(), size, sha256)
    macros, patterns = shipment.macros, shipment.destination.settings.properties
    properties = {key: expand(pattern, macros) for key, pattern in patterns.items()}
    return staged._replace(
        at=clock.now().isoformat(), window=connection.queue.repeat_window, properties=properties
    )


class ByMessage(Publisher):
    async def publish(self, found: Finding) -> Finding:
        assert isinstance(self.connection, QueueConnection)
        try:
            message = self.connection.queue.with_headers(await self._message(), self.staged.properties)
            await self.connection.send(message)
        except FerrybusError as error:
            if found.what != "staged" or (isinstance(error, Passing) and not isinstance(error, Unreachable)):
                raise
            return Finding("unpublished", refusal=error)
        return Finding("published")

    async def look(self) -> Finding:
        staged, cut_short = self.staged, f"the send to {self.connection.address} was cut short"
        if (
            0
            <= (clock.now() - datetime.fromisoformat(staged.at)).total_seconds()
            < staged.window * _TRUSTED_SHARE
        ):
            return Finding("repeatable", cut_short)
        why = "its duplicate_window is as good as over" if staged.window else "no duplicate_window is set"
        return Finding("unclear", f"{cut_short}, and {why}")

    async def _message(self) -> Message:
        run, pickup, delivery = self.run, self.pickup, self.delivery
        assert delivery.planned, "messages always go by way of the content store"
        body = await collect(from_plan(run, pickup, delivery.planned).chunks())
        message_id = f"ferrybus-{run.hidden.log}-{pickup.id}-{delivery.key}"
        return Message(message_id, self.staged.path, body, **pickup.envelope._asdict())
