"""From Kafka's records to events that are the same at each delivery."""

from collections.abc import Iterable
from typing import NamedTuple

from confluent_kafka import Message

from matchtree_core.schema.errors import InvalidInputError
from matchtree_core.schema.events import Event
from matchtree_core.schema.fields import now_ms
from matchtree_core.storage.online.stored_events import digest
from matchtree_feature_server.batches import read_row

MAX_RECORD_BYTES = 256 * 1024
"""Twice the largest event, with every character escaped."""


class BadRecord(NamedTuple):
    record: Message
    cause: str


def read_events(records: Iterable[Message]) -> tuple[list[Event], list[BadRecord]]:
    events, bad = [], []
    for record in records:
        try:
            events.append(_event_of(record))
        except InvalidInputError as error:
            bad.append(BadRecord(record, str(error)))
    return events, bad


def place_of(record: Message) -> str:
    return f"{record.topic()}:{record.partition()}:{record.offset()}"


def _event_of(record: Message) -> Event:
    value = record.value()
    if not value:
        raise InvalidInputError("The record has no value.")
    if len(value) > MAX_RECORD_BYTES:
        raise InvalidInputError(f"The record is over {MAX_RECORD_BYTES:,} bytes.")
    event = read_row(value, Event)
    if event.timestamp is None:
        _, written_at = record.timestamp()  # -1 if it has none
        if written_at > 0:
            event.timestamp = min(written_at, now_ms())
        # With the time in it, a topic that is made anew does not repeat the ids of the old one.
        event.event_id = event.event_id or f"kafka-{digest(f'{place_of(record)}:{written_at}'.encode())}"
    return event
