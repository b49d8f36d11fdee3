"""Delivery to a queue, an API or a mail address. The intent is committed first, and a repeat carries the same id."""

import posixpath
from datetime import datetime

from ferrybus.endpoints import Outgoing, Rejected
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.errors import may_have_happened
from ferrybus.endpoints.sending_connection import SendingConnection
from ferrybus.foundation import clock
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.macros import expand
from ferrybus.transfer.content.payload import from_plan
from ferrybus.transfer.destination.publisher import Publisher
from ferrybus.transfer.destination.shipment import Shipment
from ferrybus.transfer.faults import FileFault, Unfit, caused_by
from ferrybus.transfer.record.state import Staged
from ferrybus.transfer.recovery import Finding

# The repeat must reach the receiver inside its window, so we stop trusting the window before it ends.
TRUSTED_SHARE = 0.75


def intend(shipment: Shipment, connection: SendingConnection) -> Staged:
    receiver, (size, sha256) = connection.receiver, shipment.measure()
    if (largest := receiver.largest_body) is not None and size > largest:
        raise FileFault(f"it has {size:,} bytes, and {connection.address} takes at most {largest:,}.")
    name = posixpath.basename(shipment.target()[1])
    staged = shipment.staged("message", name, shipment.run.hidden.new_attempt(), size, sha256)
    macros, patterns = shipment.macros, shipment.destination.settings.properties
    fields = {key: expand(pattern, macros) for key, pattern in patterns.items()} | {**receiver.fill(macros)}
    return staged._replace(at=clock.now().isoformat(), window=receiver.repeat_window, properties=fields)


class ByMessage(Publisher):
    async def publish(self, found: Finding) -> Finding:
        try:
            answer = await self._connection().submit(self._outgoing())
        except FerrybusError as error:
            may_have_gone = may_have_happened(error)
            if may_have_gone and not self.staged.window:
                return Finding("unclear", str(error).rstrip("."), refusal=error)
            if may_have_gone or found.what != "staged":
                raise
            return Finding("unpublished", refusal=self._blame(error))
        return Finding("published", answer=answer)

    async def look(self) -> Finding:
        staged, cut_short = self.staged, f"the send to {self.connection.address} was cut short"
        age = (clock.now() - datetime.fromisoformat(staged.at)).total_seconds()
        if 0 <= age < staged.window * TRUSTED_SHARE:
            return Finding("repeatable", cut_short)
        if key := self._connection().receiver.repeat_setting:
            cut_short += f", and its {key} is as good as over" if staged.window else f", and no {key} is set"
        return Finding("unclear", cut_short)

    def _connection(self) -> SendingConnection:
        """Two routes may reach one address with different settings."""
        connection: Connection = self.connection
        own = self.run.transfer.destinations.get(self.delivery.member)
        if own and own.connection.address == connection.address:
            connection = own.connection
        assert isinstance(connection, SendingConnection)
        return connection

    def _outgoing(self) -> Outgoing:
        run, pickup, delivery, staged = self.run, self.pickup, self.delivery, self.staged
        payload = self.payload or (delivery.planned and from_plan(run, pickup, delivery.planned))
        assert payload, "a message that can be repeated goes by way of the content store"
        return Outgoing(
            f"ferrybus-{run.hidden.log}-{pickup.id}-{delivery.key}",
            staged.path,
            staged.size,
            staged.sha256,
            payload.chunks,
            staged.properties,
            **pickup.envelope._asdict(),
        )

    def _blame(self, error: FerrybusError) -> FerrybusError:
        """`reject_to` takes a refused file, unless something else of it may go or have gone."""
        if not isinstance(error, Rejected):
            return error
        if len(self.pickup.deliveries) > 1 or not self.pickup.reading:
            return caused_by(error, FileFault(str(error)))
        unfit = Unfit(str(error))
        unfit.add(self.pickup, self.pickup.reading)
        return caused_by(error, unfit)
