"""Every item that the shop or its users have named, as columns. It outlives any one model.

A catalogue is a base and the changes since. What an item holds is always current. What is summed over the
whole shop, such as the calendar and how rare each category is, stays the base's until it is `merged`.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
import orjson

from matchtree_core.catalogue.columns import Facet, Keys, Numbers, Titles
from matchtree_core.catalogue.search_words import SearchWords
from matchtree_core.models.arrays import NO_INDICES, Floats, Ints, Mask, Ragged, distinct
from matchtree_core.models.cooccurrence import NO_LINES, Lines
from matchtree_core.models.mapped import Stored, grown, patched
from matchtree_core.models.overlay import ItemColumn
from matchtree_core.models.signals.activity import Activity
from matchtree_core.models.signals.pace import LastHours
from matchtree_core.models.signals.trials import Trials
from matchtree_core.models.tags import Profile
from matchtree_core.models.vocabulary import Vocabulary
from matchtree_core.models.words import first_words, words_of
from matchtree_core.schema.items import ItemRecord
from matchtree_core.schema.records import RECENT_LINES_KEPT, BasketKind, ItemActivity, tag_key

_BLANKS = {
    "available": True,
    "hidden": False,
    "in_stock": True,
    "deleted": False,
    "appeared": np.nan,
    "opens": np.nan,
    "closes": np.inf,
}
"""The columns of one value an item, with that of an item that was never posted."""
_MOST_ADDED = 2000
"""Every request scores all the items that the base lacks. Past this many, and 1% of it, they are merged."""


def label_token(key: str, value: str) -> str:
    return f"{key}:{value}"


@dataclass(frozen=True)
class Catalogue:
    """One state, which never changes. All states share `items`: indices from `size` on are later ones'."""

    items: Vocabulary = field(default_factory=Vocabulary)
    keys: Keys = field(default_factory=Keys)
    available: Mask = field(default_factory=lambda: np.empty(0, bool))
    """In stock, and not hidden."""
    hidden: Mask = field(default_factory=lambda: np.empty(0, bool))
    """In no list: deleted, not yet published, expired, or never posted while `posted_only` holds."""
    in_stock: Mask = field(default_factory=lambda: np.empty(0, bool))
    """What the shop posted as `available`."""
    deleted: Mask = field(default_factory=lambda: np.empty(0, bool))
    appeared: Floats = field(default_factory=lambda: np.empty(0))
    """When each was published, or else first posted, in Unix milliseconds. NaN where neither is known."""
    opens: Floats = field(default_factory=lambda: np.empty(0))
    """When each is published, or else -inf. NaN for an item that was never posted."""
    closes: Floats = field(default_factory=lambda: np.empty(0))
    """When each expires, or else inf."""
    posted_only: bool = False
    """Whether posted items made up most of the events, when `at` last looked."""
    next_change: float = -math.inf
    """No item is published or expires before this time."""
    categories: Facet = field(default_factory=Facet)
    labels: Facet = field(default_factory=Facet)
    tags: Facet = field(default_factory=Facet)
    titles: Titles = field(default_factory=Titles)
    descriptions: Facet = field(default_factory=Facet)
    search_words: SearchWords = field(default_factory=SearchWords)
    groups: Facet = field(default_factory=Facet)
    numbers: Numbers = field(default_factory=Numbers)
    activity: Activity = field(default_factory=Activity)
    last_hours: LastHours = field(default_factory=LastHours)
    trials: Trials = field(default_factory=Trials)
    predecessors: ItemColumn = field(default_factory=ItemColumn)
    """The items that each one's first users touched just before it."""
    given_tags: Facet = field(default_factory=Facet)
    """The tags that users gave each item, where `tags` holds the shop's."""
    given_counts: ItemColumn = field(default_factory=ItemColumn)
    """How often they gave each of those."""
    recent: Mapping[BasketKind, Lines] = field(default_factory=dict)
    """The newest lines of orders and of visits. A snapshot does not hold them."""
    base: "Catalogue | None" = None
    """The state that the changes lie over. None if this is a base itself."""
    described: Ints = field(default_factory=lambda: NO_INDICES)
    """The items, ascending, that were added, posted, hidden or shown since `base`."""

    @classmethod
    def restore(cls, stored: Stored) -> Self:
        empty = cls()
        parts = {name: getattr(empty, name).restore(stored[name]) for name in stored.keys() - _BLANKS}
        return cls(**stored | parts)

    def arrays(self) -> Stored:
        """Returns what a snapshot holds of a base."""
        parts: dict[str, Any] = {"items": self.items, "keys": self.keys, **self._columns}
        stored: Stored = {name: part.arrays() for name, part in parts.items()}
        stored["categories"]["specific"] = self.categories.specific
        return stored | {name: getattr(self, name) for name in _BLANKS}

    @property
    def size(self) -> int:
        return len(self.available)

    @property
    def added_count(self) -> int:
        """How many items came after the base."""
        return self.size - (self.base or self).size

    @property
    def has_changes(self) -> bool:
        return len(self.described) > 0 or any(column.base for column in self._columns.values())

    def indices(self, item_ids: Iterable[str]) -> Ints:
        """Returns the index of each id, or -1 where it is unknown."""
        indices = self.items.indices(item_ids)
        indices[indices >= self.size] = -1
        return indices

    def known(self, item_ids: Iterable[str]) -> Ints:
        indices = self.indices(item_ids)
        return indices[indices >= 0]

    def lists(self, item_id: str) -> bool:
        """Says whether the item is known, and not deleted."""
        (item,) = self.items.indices([item_id]).tolist()
        return 0 <= item < self.size and not self.deleted[item]

    def tag_profiles(self, items: Ints) -> list[Profile]:
        """Returns what `item_profile` would for each. The tags are keys already, and making one is slow."""
        counts = iter(self.given_counts.rows.take(items).values.tolist())
        profiles: list[Profile] = []
        for by_users, own in zip(self.given_tags.names_of(items), self.tags.names_of(items), strict=True):
            given = {key: next(counts) for key in by_users}
            profiles.append(given | {key: given.get(key, 0) + 1 for key in own})
        return profiles

    def differing(self, earlier: "Catalogue", *columns: str) -> Ints:
        """Returns the items, ascending, that differ from an earlier state's in any of these columns."""
        items = [getattr(self, name).differing(getattr(earlier, name)) for name in columns]
        return distinct(np.concatenate(items))

    def retagged(self, earlier: "Catalogue") -> Ints:
        """Returns the items, ascending, whose tag profile has changed."""
        return self.differing(earlier, "tags", "given_tags", "given_counts")

    def with_ids(self, item_ids: Iterable[str]) -> Self:
        self.items.add_all(item_ids)
        return self._grown()._within_bounds()

    def at(self, time: float) -> Self:
        """Hides and shows items as is due at this time. NaN, for tests on past events, ignores dates."""
        posted_only = self._lead_of_posted > 0
        if time < self.next_change and posted_only == self.posted_only:
            return self
        now = self._changed(posted_only=posted_only, next_change=_first_after(time, self.opens, self.closes))
        return now._judged(np.flatnonzero(now._hides(slice(None), time) != self.hidden), time)

    def with_items(self, records: Sequence[ItemRecord], time: float = math.nan) -> Self:
        """Takes the newest records of some distinct items. With no `time`, their dates wait for `at`."""
        if not records:
            return self
        items = self.items.add_all(record.item_id for record in records)
        now = self._grown()
        appeared: list[Any] = [  # None becomes NaN.
            record.posted if record.published is None else record.published for record in records
        ]
        opens = np.array([-np.inf if each.published is None else each.published for each in records], float)
        closes = np.array([np.inf if each.expires is None else each.expires for each in records], float)
        now = now._changed(
            in_stock=patched(now.in_stock, items, [each.available for each in records]),
            opens=patched(now.opens, items, opens),
            closes=patched(now.closes, items, closes),
            next_change=min(now.next_change, _first_after(time, opens, closes)),
            deleted=patched(now.deleted, items, [each.deleted for each in records]),
            appeared=patched(now.appeared, items, appeared),
            categories=now.categories.updated(items, (each.categories for each in records)),
            labels=now.labels.updated(items, map(_label_tokens, records)),
            tags=now.tags.updated(items, (map(tag_key, each.tags) for each in records)),
            titles=now.titles.updated(items, (words_of(each.title) for each in records)),
            descriptions=now.descriptions.updated(items, (first_words(each.description) for each in records)),
            search_words=now.search_words.updated(items, records),
            groups=now.groups.updated(items, ([each.group] if each.group else () for each in records)),
            numbers=now.numbers.updated(items, [each.numbers or {} for each in records]),
        )
        return now._judged(items, time)._within_bounds()

    def with_activity(self, changes: Sequence[ItemActivity]) -> Self:
        """Takes the newest activity of some distinct items."""
        if not changes:
            return self
        items = self.items.add_all([change.item_id for change in changes])
        order = items.argsort()  # Each column then reads its rows front to back.
        items = items[order]
        changes = [changes[place] for place in order.tolist()]
        predecessor_ids = [change.predecessors for change in changes]
        predecessors = self.items.add_all(chain.from_iterable(predecessor_ids))
        lengths = np.fromiter(map(len, predecessor_ids), np.int64)
        last_hours = Ragged.of_tuples([change.last_hours for change in changes], 2)
        now = self._grown()
        return now._changed(
            activity=now.activity.updated(items, [change.users_by_day for change in changes]),
            last_hours=now.last_hours.with_rows(items, last_hours),
            trials=now.trials.updated(items, [change.trials for change in changes]),
            predecessors=now.predecessors.with_rows(items, Ragged.of_lengths(lengths, predecessors)),
        ).with_given_tags(items, [change.tags for change in changes])

    def with_given_tags(self, items: Ints, given: Sequence[Mapping[str, int]]) -> Self:
        """Takes how often users gave each of these items each tag."""
        if self.given_tags.rows.is_empty and not any(given):
            return self._within_bounds()
        counts = Ragged.of([*each.values()] for each in given)
        return self._changed(
            given_tags=self.given_tags.updated(items, given),
            given_counts=self.given_counts.with_rows(items, counts),
        )._within_bounds()

    def with_recent(self, kind: BasketKind, entries: Sequence[bytes], anew: bool) -> Self:
        """Adds entries, each a JSON object of `basket_lines`' columns. `anew` drops the earlier lines."""
        parts = [NO_LINES if anew else self.recent.get(kind, NO_LINES)]
        for entry in entries:  # Collecting and freeing the objects of them all would hold up requests.
            table = orjson.loads(entry)
            parts.append(Lines.of(table, self.items.add_all(table["item_id"])))
        lines = Lines.joined(parts)
        newest = lines.take(np.arange(len(lines.items))[-RECENT_LINES_KEPT:])
        return self.with_ids(())._changed(recent={**self.recent, kind: newest})

    def merged(self) -> Self:
        """Makes a base that holds the changes, at the cost of a copy of each column that has any."""
        if not self.base:
            return self
        columns: Stored = {name: column.merged() for name, column in self._columns.items()}
        return replace(self, **columns, keys=self.keys.merged(), base=None, described=NO_INDICES)

    @property
    def _columns(self) -> dict[str, ItemColumn]:
        return {name: value for name, value in vars(self).items() if isinstance(value, ItemColumn)}

    @cached_property
    def _lead_of_posted(self) -> float:
        """How many more users chose posted items than others: in the base, but for the `described`."""
        if not self.base:
            return self._lead_among(slice(None))
        earlier = self.base._lead_among(self.described[self.described < self.base.size])
        return self.base._lead_of_posted - earlier + self._lead_among(self.described)

    def _lead_among(self, items: Ints | slice) -> float:
        users = self.activity.totals[items] * ~self.deleted[items]
        return float(np.where(np.isnan(self.opens[items]), -users, users).sum(dtype=float))

    def _hides(self, items: Ints | slice, time: float) -> Mask:
        opens = self.opens[items]
        out_of_date = (time < opens) | (time >= self.closes[items])
        hidden: Mask = self.deleted[items] | out_of_date | (np.isnan(opens) & self.posted_only)
        return hidden

    def _judged(self, items: Ints, time: float) -> Self:
        """Works out again whether these items are hidden and available."""
        if not len(items):
            return self
        hidden = self._hides(items, time)
        return self._changed(
            hidden=patched(self.hidden, items, hidden),
            available=patched(self.available, items, self.in_stock[items] & ~hidden),
            described=distinct(np.concatenate([self.described, items])),
        )

    def _changed(self, **changes: Any) -> Self:
        return replace(self, **changes, base=self.base or self)

    def _grown(self) -> Self:
        """Gives a blank row to each id that `items` has gained."""
        size = len(self.items)
        if size == self.size:
            return self
        blanks = _BLANKS | {"available": not self.posted_only, "hidden": self.posted_only}
        return self._changed(
            **{name: grown(getattr(self, name), size, blank) for name, blank in blanks.items()},
            **{name: column.grown(size) for name, column in self._columns.items()},
            keys=self.keys.grown(self.items.ids_between(self.size, size)),
            described=np.concatenate([self.described, np.arange(self.size, size)]),
        )

    def _within_bounds(self) -> Self:
        """Merges changes that cost more than they save, as after an import."""
        base_size = (self.base or self).size
        many_added = self.added_count > max(_MOST_ADDED, base_size // 100)
        most_changed = any(2 * len(column.changed) > base_size for column in self._columns.values())
        return self.merged() if many_added or most_changed else self


def _first_after(time: float, *columns: Floats) -> float:
    """Returns the first of these times that has yet to come. With a `time` of NaN, none has come."""
    return min(
        float(np.min(each, where=np.isfinite(each) & ~(each <= time), initial=np.inf)) for each in columns
    )


def _label_tokens(record: ItemRecord) -> Iterable[str]:
    return (label_token(key, value) for key, values in record.labels.items() for value in values)
