"""One query as a row of a batch: all that the host works out for it beforehand."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from matchtree_core.models.arrays import NO_INDICES, Floats, Ints, Mask, is_among
from matchtree_core.models.history import History
from matchtree_core.models.signals.activity import ITEM_FEATURES
from matchtree_core.models.signals.user_stats import OWN_FEATURES, UserStats
from matchtree_core.search.eligibility import Eligibility
from matchtree_core.search.plain import beam_widths
from matchtree_core.search.searchable import Searchable, UserInputs

_NO_FEATURES = np.empty((0, OWN_FEATURES + ITEM_FEATURES), np.float32)


@dataclass(frozen=True)
class Row:
    place: int
    """Among the batch's queries."""
    k: int
    beam: int
    taper: float
    history: History
    stats: UserStats
    eligibility: Eligibility
    own_items: Ints
    own_features: Floats
    full_width: bool = False
    """Whether its beam gets slots for the widest nodes, and not only for the usual ones."""

    @classmethod
    def of(
        cls, model: Searchable, place: int, user: UserInputs, eligibility: Eligibility, beam: int, k: int
    ) -> Self:
        history, stats, may_repeat = user
        items, features = NO_INDICES, _NO_FEATURES
        if model.signals and may_repeat:
            items, habits = stats.by_item()
            features = np.hstack([habits, model.signals.features_of(items)])
        return cls(place, k, beam, model.scorer.taper, history, stats, eligibility, items, features)

    @cached_property
    def widths(self) -> list[int]:
        return beam_widths(self.eligibility, self.beam, self.taper)

    def own_items_eligible(self) -> Mask:
        eligible = self.eligibility.listed
        if eligible is None:
            eligible = self.eligibility.keep(self.eligibility.tree.leaf_level, self.own_items)
        return is_among(self.own_items, eligible)

    def retry(self, reached: int, overflowed: bool) -> Self | None:
        """A wider search, if this one ran out of slots, or if its narrowed beam reached too few items."""
        if overflowed:
            return replace(self, full_width=True)
        if self.taper != 1 and reached < min(self.beam, self.eligibility.count):
            return replace(self, taper=1)
        return None
