"""One page as it fills: its reserved places, its caps, and a record of what they turned away."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from matchtree_core.indexes import Indexes
from matchtree_core.models.arrays import NO_INDICES, Floats, Ints, Ragged
from matchtree_core.pipeline.lookup import Request
from matchtree_core.pipeline.rules.base import Cap, Rule
from matchtree_core.search.eligibility import Eligibility
from matchtree_core.search.plain import Found

_MOST_OVERSAMPLING = 8


class Reservation(NamedTuple):
    rule: Rule[Any]
    item: int
    place: int
    """From 0, on this page. It may lie beyond its end."""


class Page:
    """It counts the sets of all its caps together, each under a *key*: see `_split`."""

    def __init__(self, request: Request, indexes: Indexes, eligibility: Eligibility) -> None:
        self.request = request
        self.indexes = indexes
        self.eligibility = eligibility
        """The request's, over the whole catalogue."""
        self.room = request.query.k
        self.temperature = 1.0
        """That of the scores that it is taking from: this much higher stands for e times the rate."""
        self.tastes: Callable[[Ints], Floats] | None = None
        """Likewise, as in `Encoded`."""
        self.is_exploring = False
        self.held = NO_INDICES
        """The items that it has taken or reserved a place for."""
        self.reservations: list[Reservation] = []
        self.notes: list[str] = []
        self.rules = [rule for rule in request.rules if rule.acts_on(request)]
        self._caps = [rule for rule in self.rules if isinstance(rule, Cap)]
        self._places_left: dict[int, float] = {}
        self._full: set[int] = set()
        self._passed_over: dict[int, int] = {}
        """Each item that `take` turned away, with the key that was full."""
        self._barred: set[int] = set()
        """The keys whose items the last search left out."""
        for rule in self.rules:
            rule.reserve(self)

    @property
    def shortlist(self) -> int:
        """How many items a search should find, so that enough are likely to pass the rules."""
        oversampling = math.prod(rule.oversampling(self.request) for rule in self.rules)
        spare = sum(rule.spare_items(self.request) for rule in self.rules)
        return round(self.room * min(oversampling, _MOST_OVERSAMPLING)) + spare

    def can_reserve(self, item: Ints) -> bool:
        """Says whether an item (1,) passes the filters, and the caps that bind pins. It may be none (0,)."""
        if not self.eligibility.admits(item).any():
            return False
        return not any(key in self._full and self._binds_pins(key) for key in self._keys_of(item)[0])

    def reserve(self, rule: Rule[Any], item: Ints, place: int) -> None:
        """Gives an item (1,) a place. One on a later page keeps the item out of this one."""
        self.reservations.append(Reservation(rule, int(item[0]), place))
        self.held = np.append(self.held, item)
        is_on_page = place < self.request.query.k
        self.room -= is_on_page
        self._count([key for key in self._keys_of(item)[0] if is_on_page or self._binds_pins(key)])

    def take(self, found: Found) -> Found:
        """Takes the first of these items that still fit, and returns them."""
        taken = found.take(self._fitting(found.items) if self._caps else slice(self.room))
        self.room -= len(taken.items)
        self.held = np.concatenate([self.held, taken.items]) if len(self.held) else taken.items
        return taken

    def bar(self) -> Ints:
        """Returns the items that the next search must leave out: those held, and those of full sets."""
        self._barred = set(self._full)
        if not self._barred:
            return self.held
        sets, owners = np.divmod(list(self._barred), len(self._caps))
        barred = [
            cap.items_in(self.request, sets[owners == number])
            for number, cap in enumerate(self._caps)
            if number in owners
        ]
        return np.concatenate([self.held, *barred])

    def why_no_room(self, item: Ints) -> tuple[str, str] | None:
        """Returns the rule that kept an item (1,) off the page, if one did, and its reason."""
        for reservation in self.reservations:
            if reservation.item == item[0]:
                return reservation.rule.name, reservation.rule.why_not(self.request, item)
        barring = (key for key in self._keys_of(item)[0] if key in self._barred)
        key = self._passed_over.get(int(item[0]), next(barring, None))
        if key is None:
            return None
        cap, full_set = self._split(key)
        return cap.name, cap.why_full(self, full_set)

    def passed_over(self) -> Counter[str]:
        """Returns how many items each cap turned away."""
        return Counter(self._split(key)[0].name for key in self._passed_over.values())

    def caps_reached(self) -> list[str]:
        """Returns the names of the caps that may have kept the page short."""
        filled = {self._split(key)[0].name for key in self._full if not self._binds_pins(key)}
        reached = filled | self.passed_over().keys()
        return [cap.name for cap in self._caps if cap.name in reached]

    def _fitting(self, items: Ints) -> Ints:
        """Returns the places of the first items that fit, each of which then counts against the caps."""
        keys, offsets = self._keys_of(items)
        places = []
        for place, item in enumerate(items.tolist()):
            own = keys[offsets[place] : offsets[place + 1]]
            if self._full.isdisjoint(own):
                places.append(place)
                self._count(own)
                if len(places) == self.room:
                    break
            else:
                self._passed_over[item] = next(filter(self._full.__contains__, own))
        return np.array(places, np.int64)

    def _count(self, keys: list[int]) -> None:
        for key in keys:
            self._places_left[key] -= 1
            if self._places_left[key] <= 0:
                self._full.add(key)

    def _keys_of(self, items: Ints) -> tuple[list[int], list[int]]:
        """Returns the items' keys, joined, and where each item's begin. It notes the limits of new keys."""
        rows = [Ragged(np.zeros(len(items) + 1, np.int64), NO_INDICES)]
        limits: dict[int, float] = {}
        for number, cap in enumerate(self._caps):
            sets = cap.sets_of(self.request, items)
            keys = sets.values.astype(np.int64) * len(self._caps) + number
            most = np.full(len(keys), cap.most(self.request, sets.values))
            limits.update(zip(keys.tolist(), most.tolist(), strict=True))
            rows.append(Ragged(sets.offsets, keys))
        self._places_left = limits | self._places_left
        order = np.concatenate([row.owners for row in rows]).argsort(kind="stable")
        joined = np.concatenate([row.values for row in rows])[order]
        return joined.tolist(), np.sum([row.offsets for row in rows], axis=0).tolist()

    def _split(self, key: int) -> tuple[Cap[Any], int]:
        """Returns the cap and the set that a key stands for."""
        full_set, number = divmod(key, len(self._caps))
        return self._caps[number], full_set

    def _binds_pins(self, key: int) -> bool:
        return self._split(key)[0].binds_pins
