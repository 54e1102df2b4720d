"""Plain values that pass from the store to the models. Times are Unix milliseconds."""

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Literal

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
VISIT_GAP_MS = 30 * 60_000
"""A longer pause starts a new visit."""

CART = "cart"
DISLIKE = "dislike"
IMPRESSION = "impression"
LIKE = "like"
PURCHASE = "purchase"
RETURN = "return"

ACTIVE_DAYS_KEPT = 128
DISLIKES_KEPT = 1000
PREDECESSORS_KEPT = 16
RECENT_LINES_KEPT = 150_000
TICK_MS = 5 * 60_000
TICKS_KEPT = 96
TRIAL_WEEKS_KEPT = 6
PLACE_BANDS = (0, 1, 2, 3, 4, 6, 9, 16)
"""The first place, from 0, of each run of a page's places that are counted together."""

BasketKind = Literal["orders", "visits"]
BASKET_KINDS: tuple[BasketKind, ...] = ("orders", "visits")
ORDER_BITS = 40
"""The low bits of a basket's number. The others are a short hash of its user, whose weight is bounded."""

Watermark = dict[str, str]
"""A position in the log: the last stream id taken from each stream."""


def tag_key(tag: str) -> str:
    """The form in which two spellings of a tag are compared."""
    folded = tag.lower() if tag.isascii() else _nfkc(_nfkc(tag).casefold())
    return " ".join(folded.split())


def _nfkc(text: str) -> str:
    """Composing is slow, and Python skips it for a word that needs none. Nothing composes across a space."""
    words = unicodedata.normalize("NFKD", text).split(" ")
    return " ".join([unicodedata.normalize("NFC", word) for word in words])


def context_key(name: str, value: str) -> int:
    """What counts of a context go by. A number is bounded in size, and keeps users' text out of them."""
    digest = blake2b(f"{name}:{value}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


@dataclass(frozen=True, slots=True)
class UserRecord:
    """A user's kept events as columns, oldest first, and how often they gave each tag, by `tag_key`.

    Types are as they were written; `interest.py` says what they mean. Dislikes that have outlasted the
    rest of the history are among the events.
    """

    item_ids: Sequence[str] = ()
    types: Sequence[str] = ()
    times: Sequence[int] = ()
    contexts: Sequence[Mapping[str, str] | None] = ()
    tags: Mapping[str, int] = field(default_factory=dict)
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    quantities: Sequence[float] = ()
    """Net of returns, which are themselves left with 0. An event with none has 1. Empty where all are 1."""


@dataclass(slots=True)  # Thousands are made a second, and a frozen one takes three times as long.
class ItemActivity:
    """What users have done with an item, summed over all partitions. Days are `timestamp // DAY_MS`."""

    item_id: str
    users_by_day: Mapping[int, int] = field(default_factory=dict)
    """Distinct users on each of its newest `ACTIVE_DAYS_KEPT` active days, by events that show interest."""
    tags: Mapping[str, int] = field(default_factory=dict)
    """How often users gave it each tag, by `tag_key`."""
    predecessors: Collection[str] = ()
    """Up to `PREDECESSORS_KEPT` items that its first users touched just before it."""
    trials: Sequence[Sequence[int]] = ()
    """Its (week, band of places, impressions, clicks), for up to `TRIAL_WEEKS_KEPT` weeks."""
    last_hours: Sequence[Sequence[int]] = field(default=(), compare=False)
    """Its (`timestamp // TICK_MS`, users new to it that day), for `TICKS_KEPT` ticks up to its newest.

    A merge or a return takes nobody off them, so a restore may differ by those.
    """
