"""From the settings to librdkafka's clients."""

import logging
import re
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaException, Producer

from matchtree_core.schema.errors import InvalidInputError
from matchtree_core.schema.settings import Settings

Client = TypeVar("Client")

_CLOSE_WITHIN_S = 5


class _OnceAMinute(logging.Filter):
    """While a broker is away, librdkafka says so many times a second."""

    def __init__(self) -> None:
        self._minute, self._said = 0.0, set[str]()

    def filter(self, record: logging.LogRecord) -> bool:
        if (minute := record.created // 60) != self._minute:
            self._minute, self._said = minute, set()
        text = re.sub(r"\d+ms", "", record.getMessage())
        is_new = text not in self._said
        self._said.add(text)
        return is_new


logger = logging.getLogger("librdkafka")
logger.addFilter(_OnceAMinute())


def group_of(settings: Settings) -> str:
    """Two shops in one group would each get only some of a shared topic's partitions."""
    return settings.kafka_group or "-".join(filter(None, ["matchtree", settings.namespace]))


def dead_letter_topic(settings: Settings) -> str:
    return settings.kafka_dead_letter_topic or f"{group_of(settings)}.dead-letters"


def check_settings(settings: Settings) -> None:
    """Needs no broker."""
    if not (settings.kafka_brokers and settings.kafka_topics):
        raise InvalidInputError(
            "Give MATCHTREE_KAFKA_BROKERS and MATCHTREE_KAFKA_TOPICS, or --kafka-brokers and --kafka-topics."
        )
    if dead_letter_topic(settings) in settings.kafka_topics:
        raise InvalidInputError(
            "The dead-letter topic cannot be consumed: a bad record would go round for ever."
        )
    new_consumer(settings).close()
    new_producer(settings)


def new_consumer(settings: Settings, **callbacks: Any) -> Consumer:
    """It commits, in the background, only the offsets that it is given with `store_offsets`."""
    defaults = {"auto.offset.reset": "earliest", "auto.commit.interval.ms": 1000, **callbacks}
    fixed = {"group.id": group_of(settings), "enable.auto.commit": True, "enable.auto.offset.store": False}
    return _client(Consumer, settings, defaults, fixed)


def close(consumer: Consumer) -> None:
    """Commits, and leaves the group. With the brokers away that would outlast a stop's 30 seconds."""
    closing = threading.Thread(target=consumer.close, daemon=True)
    closing.start()
    closing.join(_CLOSE_WITHIN_S)


def new_producer(settings: Settings) -> Producer:
    # Below errors, it would only list the options that are meant for the consumer.
    defaults = {"message.timeout.ms": 10_000, "log_level": 3}
    return _client(Producer, settings, defaults, dict.fromkeys(["acks", "request.required.acks"], "all"))


def _client(
    kind: Callable[[dict[str, Any]], Client],
    settings: Settings,
    defaults: dict[str, Any],
    fixed: dict[str, Any],
) -> Client:
    fixed = {"bootstrap.servers": settings.kafka_brokers, "logger": logger, **fixed}
    if taken := sorted(fixed.keys() & settings.kafka_options.keys()):
        raise InvalidInputError(f"MATCHTREE_KAFKA_OPTIONS cannot hold {taken[0]}, which matchtree sets.")
    try:
        return kind({"client.id": "matchtree", **defaults, **settings.kafka_options, **fixed})
    except KafkaException as error:
        raise InvalidInputError(f"MATCHTREE_KAFKA_OPTIONS is not valid: {error.args[0].str()}") from None
    except (TypeError, ValueError) as error:  # The name of one of the client's callbacks.
        raise InvalidInputError(f"MATCHTREE_KAFKA_OPTIONS is not valid: {error}") from None
