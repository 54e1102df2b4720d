"""What the feature server answers."""

from pydantic import BaseModel, Field


class Rejection(BaseModel):
    index: int = Field(description="The row's place in the batch, from 0.")
    reason: str


class Receipt(BaseModel):
    accepted: int = Field(description="Rows that are now stored.")
    duplicates: int = Field(description="Events that had been stored before.")
    rejected: list[Rejection]


class PastEvent(BaseModel):
    item_id: str
    type: str
    timestamp: int = Field(description="Unix milliseconds.")
    event_id: str | None = None
    tags: list[str] | None = None
    context: dict[str, str] | None = None
    request_id: str | None = None


class User(BaseModel):
    user_id: str
    events: list[PastEvent] = Field(description="The kept history, newest first.")
    tags: dict[str, int] = Field(description="How often the user gave each tag, most used first.")


class StoredItem(BaseModel):
    item_id: str
    categories: list[str]
    tags: list[str]
    labels: dict[str, str | list[str]] = Field(description="A single value is given as a text.")
    title: str | None
    image_url: str | None
    available: bool
