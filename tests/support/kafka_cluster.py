"""librdkafka's mock cluster on loopback. It speaks Kafka's protocol, but has neither SASL nor TLS."""

from contextlib import closing

import orjson
from confluent_kafka import Consumer, Producer, TopicPartition

PARTITIONS = range(4)
"""Of every topic, which the cluster makes on first use."""


class KafkaCluster:
    """It lives in this process, for as long as its producer."""

    def __init__(self):
        self._producer = Producer(
            {"test.mock.num.brokers": 1, "message.max.bytes": 4_000_000, "log_level": 3}
        )
        (broker,) = self._producer.list_topics(timeout=60).brokers.values()
        self.address = f"{broker.host}:{broker.port}"

    def create(self, topic):
        self._producer.list_topics(topic, timeout=60)

    def send(self, topic, values, **options):
        """Spreads them over the partitions in turn. Whatever is not bytes or None goes as JSON."""
        for number, value in enumerate(values):
            content = value if isinstance(value, bytes | None) else orjson.dumps(value)
            self._producer.produce(topic, content, **{"partition": number % len(PARTITIONS), **options})
        assert not self._producer.flush(60)

    def committed(self, group, topic):
        """How many records the group's offsets have passed."""
        with self._consumer(group) as consumer:
            offsets = consumer.committed([TopicPartition(topic, each) for each in PARTITIONS], timeout=60)
            return sum(max(each.offset, 0) for each in offsets)

    def read(self, topic):
        with self._consumer("reader") as consumer:
            starts = [TopicPartition(topic, each, 0) for each in PARTITIONS]
            count = sum(consumer.get_watermark_offsets(each, timeout=60)[1] for each in starts)
            consumer.assign(starts)
            return consumer.consume(count, timeout=60)

    def close(self):
        self._producer.close()

    def _consumer(self, group):
        return closing(
            Consumer({"bootstrap.servers": self.address, "group.id": group, "enable.auto.commit": False})
        )
