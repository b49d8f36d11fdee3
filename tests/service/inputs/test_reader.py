import pytest
from faust.types import TP

from ferrybus.bus.transports import TransportDown
from ferrybus.bus.transports.kafka_address import KafkaAddress
from ferrybus.service.inputs.faust_reader import open_reader

pytestmark = pytest.mark.anyio


async def next_messages(reader):
    while not (messages := await reader.take()):
        pass
    return messages


async def test_a_message_that_faust_drops_ends_the_reader_and_stays_uncommitted(kafka, topic, tmp_path):
    address = KafkaAddress.parse(kafka.url(topic, "timeout=1s"), tmp_path)
    kafka.put(topic, [b"first"])
    async with open_reader(address, topic, 6, None) as reader:
        await reader.commit([each.place for each in await next_messages(reader)])
        reader._app.consumer.pause_partitions([TP(topic, 0)])
        kafka.put(topic, [b"dropped"])
        with pytest.raises(TransportDown, match="went missing"):
            await next_messages(reader)
    assert kafka.lag(topic, topic) == 1
