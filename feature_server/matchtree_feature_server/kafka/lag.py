"""How far the whole group is behind. A client of its own asks, so it also answers while consuming stalls."""

import logging
import time
from collections.abc import Iterator

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from matchtree_core.http import problems
from matchtree_core.http.metrics import KAFKA_LAG
from matchtree_core.schema.problems import Problem
from matchtree_core.schema.settings import Settings
from matchtree_feature_server.kafka.clients import close, new_consumer

logger = logging.getLogger(__name__)

MEASURE_EVERY_S = 5.0
_LOG_EVERY_S = 60
_TIMEOUT_S = 3


class Lag:
    def __init__(self, settings: Settings) -> None:
        self._topics = settings.kafka_topics
        self._consumer = new_consumer(settings, error_cb=self._note)  # It never joins the group.
        self._cause: str | None = None
        self._logged: tuple[int, float] | None = None

    def measure(self) -> None:
        try:
            lags = dict(self._by_partition())
        except KafkaException as error:
            self._consumer.poll(0)
            cause = (self._cause or error.args[0].str()).rstrip(".")
            advice = "Check the brokers, the topics and MATCHTREE_KAFKA_OPTIONS."
            problems.report(
                "kafka", Problem("kafka_unreadable", f"Kafka cannot be read: {cause}. {advice}", unready=True)
            )
            return
        self._consumer.poll(0)  # Hands over its logs and errors.
        self._cause = None
        problems.report("kafka")
        for labels, lag in lags.items():
            KAFKA_LAG.labels(*labels).set(lag)
        total, now = sum(lags.values()), time.monotonic()
        if not self._logged or bool(total) != bool(self._logged[0]) or now > self._logged[1] + _LOG_EVERY_S:
            logger.info("The group is %s records behind.", total)
            self._logged = total, now

    def close(self) -> None:
        close(self._consumer)

    def _by_partition(self) -> Iterator[tuple[tuple[str, int], int]]:
        for topic in self._topics:
            found = self._consumer.list_topics(topic, timeout=_TIMEOUT_S).topics[topic]
            if found.error:
                raise KafkaException(KafkaError(found.error.code(), f"{topic}: {found.error.str()}"))
            partitions = [TopicPartition(topic, number) for number in found.partitions]
            for committed in self._consumer.committed(partitions, timeout=_TIMEOUT_S):
                first, end = self._consumer.get_watermark_offsets(committed, timeout=_TIMEOUT_S)
                # With no commit yet, the offset is negative.
                yield (topic, committed.partition), max(end - max(committed.offset, first), 0)

    def _note(self, error: KafkaError) -> None:
        """A call only times out. The reason, such as a wrong password, comes here."""
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._cause = error.str()
