import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field
from pydantic_settings import NoDecode

from matchtree_core.schema.settings.http import split_at_commas


def _check(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name):
        raise ValueError("a name in Kafka is 1 to 249 letters, digits and . _ -")
    return name


_Name = Annotated[str, AfterValidator(_check)]


class KafkaSettings(BaseModel):
    kafka_brokers: str | None = Field(None, description="Brokers as `host:port`, separated by commas.")
    kafka_topics: Annotated[tuple[_Name, ...], NoDecode, BeforeValidator(split_at_commas)] = Field(
        (), description="Topics of events, separated by commas."
    )
    kafka_group: _Name | None = Field(
        None, description="The consumer group. Unset, `matchtree`, or `matchtree-NAMESPACE`."
    )
    kafka_dead_letter_topic: _Name | None = Field(
        None, description="Where bad records go. Unset, the group's name with `.dead-letters`."
    )
    kafka_options: dict[str, str | bool | int] = Field(
        default_factory=dict,
        repr=False,  # It may hold passwords.
        description="librdkafka's properties as JSON, such as those for SASL and TLS.",
    )
