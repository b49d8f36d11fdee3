"""The `kafka` addin."""

from collections.abc import Sequence

from ferrybus.bus.events import Event
from ferrybus.bus.transports.kafka import KafkaSender
from ferrybus.bus.transports.kafka_address import BadAddress, KafkaAddress
from ferrybus.bus.wire import BadEvent, is_echo
from ferrybus.foundation.errors import FerrybusError, SettingError
from ferrybus.foundation.plugins import Extra
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Settings
from ferrybus.log_addins.base import Addin, CannotHandle, Unavailable


class TopicSettings(Settings):
    url: Secret
    """The topic, as `kafka://[user:password@]host:port[,host:port]/topic[?options]`."""

    def address(self) -> KafkaAddress:
        try:
            address = KafkaAddress.parse(self.url.reveal(), self.config_folder)
            address.connection_options()  # reads the certificates
        except BadAddress as error:
            raise SettingError("url", str(error)) from None
        return address


class KafkaForwarder(Addin):
    """Forwards events to a Kafka topic. Those of one stream, or else of one source, stay in order."""

    settings: TopicSettings
    extra = Extra("kafka", "aiokafka")
    _sender: KafkaSender | None = None

    def check(self) -> None:
        self.settings.address()

    def handle(self, events: Sequence[Event]) -> None:
        try:
            self._sender = self._sender or KafkaSender(
                self.settings.url.reveal(),
                folder=self.settings.config_folder,
                key_of=lambda event: event.stream or event.source,
            )
            self._sender.send([event for event in events if not is_echo(event)])
        except BadEvent as error:
            raise CannotHandle(str(error)) from None
        except FerrybusError as error:
            self.close()  # the next try reads the secret again
            raise Unavailable(str(error)) from None

    def close(self) -> None:
        if self._sender:
            self._sender.close()
            self._sender = None
