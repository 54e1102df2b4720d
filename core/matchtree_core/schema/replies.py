"""What the servers answer and the clients return. A client ignores fields that a later server adds."""

from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

from matchtree_core.schema.events import EventFields
from matchtree_core.schema.items import Item

Source = Literal["tree", "tags", "popular", "together", "again", "new", "text", "pin", "explore", "given"]
Stage = Literal["listed", "catalogue", "filter", "beam", "score", "rescore", "cap"]


class Rejection(BaseModel):
    """A row that was not stored."""

    index: int = Field(description="The row's place in the input, from 0.")
    reason: str


class Receipt(BaseModel):
    """What became of some posted rows."""

    accepted: int = Field(description="Rows that are now stored.")
    duplicates: int = Field(description="Events that had been stored before, if only by an earlier try.")
    rejected: list[Rejection]


class Candidate(BaseModel):
    """One item of a list."""

    item_id: str
    score: float = Field(description="Compares within one list only.")
    source: str = Field(description="What found it.", json_schema_extra={"enum": list(get_args(Source))})
    explain: dict[str, float] | None = Field(default=None, description="Present with `explain=true`.")
    fields: dict[str, Any] | None = Field(default=None, description="The values that `fields` asks for.")


class WhyNot(BaseModel):
    """What kept an item out of a list."""

    item_id: str
    stage: str = Field(description="What dropped it.", json_schema_extra={"enum": list(get_args(Stage))})
    reason: str = Field(description="The same for people, with the figures.")
    rule: str | None = Field(default=None, description="Which filter or cap, such as `range`.")
    level: int | None = Field(default=None, description="Where its node left the beam, from 1 at the top.")
    short_by: float | None = Field(default=None, description="How much higher a score it needed there.")
    position: int | None = Field(default=None, description="Where it is, if it is listed after all.")


class Candidates(BaseModel):
    """A list of items."""

    request_id: str = Field(
        description="Send it with the events that this list leads to.",
        examples=["20260101-120000-000abc.29454480.5f1c0e7a9b3d2468"],
    )
    model_version: str | None = Field(examples=["20260101-120000-000abc"])
    items: list[Candidate] = Field(description="Best first.")
    notes: list[str] = Field(description="Why there was a fallback or a short list.")
    next: str | None = Field(default=None, description="The `cursor` of the next page. Null at the end.")
    arm: str | None = Field(default=None, description="The user's, if an experiment runs on this list.")
    matched: int | None = Field(
        default=None,
        description="Of a search: how many of these items match. Their `source` is `text` or `explore`.",
    )
    why_not: list[WhyNot] = Field(default=[], description="One for each item that `why_not` names.")

    @property
    def item_ids(self) -> list[str]:
        return [item.item_id for item in self.items]


class PageRows(BaseModel):
    """The lists of one page, which have no item or variant in common."""

    rows: list[Candidates] = Field(description="In the order in which they were asked for.")


class SimilarTag(BaseModel):
    """A tag, and its cosine with the one that was asked about."""

    tag: str
    score: float


class SimilarTags(BaseModel):
    """A tag's neighbours, nearest first."""

    model_version: str | None
    tags: list[SimilarTag]


class AudienceUser(BaseModel):
    """One user of an audience."""

    user_id: str
    score: float = Field(description="The log of their estimated rate of choosing the item, plus a constant.")


class Audience(BaseModel):
    """Whom to tell about an item."""

    model_version: str | None
    users: list[AudienceUser] = Field(description="Best first.")
    notes: list[str] = Field(description="Why there was a fallback, or there are too few users.")

    @property
    def user_ids(self) -> list[str]:
        return [user.user_id for user in self.users]


class PastEvent(EventFields):
    """An event of a user's history."""

    type: str
    timestamp: int = Field(description="Unix milliseconds.")


class User(BaseModel):
    """What is kept of a user."""

    user_id: str
    events: list[PastEvent] = Field(description="The kept history, newest first.")
    tags: dict[str, int] = Field(description="How often the user gave each tag, most used first.")
    labels: dict[str, str | list[str]] = Field(default={}, description="A single value is given as a text.")


class StoredItem(Item):
    """An item as last posted."""

    model_config = ConfigDict(extra="ignore", json_schema_serialization_defaults_required=True)

    categories: list[str]
    tags: list[str]
    labels: dict[str, str | list[str]] = Field(description="A single value is given as a text.")  # type: ignore[assignment]
    available: bool
    published: int | None = Field(default=None, description="Unix milliseconds.")


class StoredScenarios(BaseModel):
    """Every scenario."""

    scenarios: dict[str, dict[str, Any]] = Field(description="Each one's parameters as put, by its name.")


class Models(BaseModel):
    """The model versions, and which of them serve."""

    active: str | None = Field(description="The version that this process serves.")
    challenger: str | None = Field(description="Another that an experiment on all lists names, if any.")
    challenger_share: float
    pinned: bool
    load_errors: dict[str, str] = Field(description="Versions that should serve but could not be loaded.")
    versions: list[dict[str, Any]] = Field(description="Each one's manifest, oldest first.")
