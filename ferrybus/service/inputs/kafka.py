"""The `kafka` input."""

import asyncio
import importlib
import re
from typing import Annotated

from pydantic import AfterValidator, Field

from ferrybus.bus.transports.kafka_address import TOPIC
from ferrybus.config.sections.inputs import Accept, Input
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.plugins import Extra
from ferrybus.foundation.settings import Duration
from ferrybus.log_addins.kafka import TopicSettings


def _check_name(text: str) -> str:
    if not re.fullmatch(TOPIC, text):
        raise ValueError("write only a name, of up to 249 letters, digits, '.', '_' and '-'.")
    return text


_Name = Annotated[str, AfterValidator(_check_name)]


class KafkaInputSettings(TopicSettings):
    group: _Name
    """The consumer group. Its members split the events between them, so each log needs a group of its own."""
    dead_letter_topic: _Name | None = None
    """A topic on the same brokers for refused messages, and for events that a worker sets aside. Workers need it."""
    session_timeout: Annotated[Duration, Field(ge=1, le=1800)] = 20.0
    """How long the partitions of a killed reader wait for another. Brokers commonly refuse less than 6s."""


class KafkaInput(Input):
    """Takes events from a Kafka topic into the log."""

    settings: KafkaInputSettings
    extra = Extra("kafka", "mode")  # which comes with Faust; Faust itself cannot be looked up once imported

    def check(self) -> None:
        if self.settings.address().topic == self.settings.dead_letter_topic:
            raise SettingError("dead_letter_topic", "this is the topic that is read. Name another.")

    async def run(self, accept: Accept) -> None:
        # The import takes long enough to hold up the addins.
        await asyncio.to_thread(importlib.import_module, "ferrybus.service.inputs.faust_reader")
        from ferrybus.service.inputs.faust_reader import open_reader

        own = self.settings
        async with open_reader(
            own.address(), own.group, own.session_timeout, own.dead_letter_topic
        ) as reader:
            while True:
                messages = await reader.take()
                async with reader.keeping_partitions:
                    refusals = await accept([message.body for message in messages])
                    for message, reason in zip(messages, refusals, strict=True):
                        if reason:
                            await reader.dead_letter(message.body, message.place, reason)
                    await reader.commit([message.place for message in messages])
