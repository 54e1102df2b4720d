"""The one way in which an index follows the catalogue."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from matchtree_core.catalogue.catalogue import Catalogue
from matchtree_core.indexes.filters import FilterCache
from matchtree_core.models.arrays import Floats, Ints, distinct
from matchtree_core.models.mapped import patched
from matchtree_core.models.signals.trials import FAIR_TRIAL

_KNOWN_WEIGHT = 1.2
"""How much exploring prefers the little known."""
_USERS_A_MISSED_CLICK = 2
"""Past a fair trial, an item that is not clicked becomes known as if by users."""
_CLICKED_WEIGHT = 0.6
"""For the users who came from impressions. Left in, one click would outweigh any user's taste."""


@dataclass(frozen=True, kw_only=True)
class Index(ABC):
    """An index is built for the catalogue's base, and the changes since are laid over it."""

    catalogue: Catalogue
    base: Self | None = None
    """The index of the catalogue's base. None if this is that index."""

    def following(self, catalogue: Catalogue) -> Self:
        """Returns the index of a later state of the catalogue."""
        if catalogue is self.catalogue:
            return self
        base = catalogue.base or catalogue
        index = self if (self.base or self).catalogue is base else self._rebuilt(base)
        return index._with_changes(catalogue) if catalogue.base else index.base or index

    @abstractmethod
    def _rebuilt(self, base: Catalogue) -> Self:
        """Builds the index of another base. It may keep what the two have in common."""

    @abstractmethod
    def _with_changes(self, catalogue: Catalogue) -> Self:
        """Follows changes to its own base, at a cost that follows their number."""


@dataclass(frozen=True, kw_only=True)
class SearchedIndex(Index):
    """An index with a tree, whose leaves are the catalogue's items."""

    filters: FilterCache

    def following(self, catalogue: Catalogue) -> Self:
        index = super().following(catalogue)
        if "prospects" in vars(self):  # Done here, off the request path.
            _ = index.prospects
        return index

    @cached_property
    def prospects(self) -> Floats:
        """(S,) what an exploring search adds to each slot. An inner node has the best of its base's items."""
        tree = self.filters.tree
        catalogue = self.catalogue
        if not self.base:
            return tree.by_slot(tree.maxima(_prospects_of(catalogue, np.arange(catalogue.size))))
        items = distinct(np.concatenate([catalogue.activity.changed, catalogue.trials.changed]))
        own = _prospects_of(catalogue, items)
        return patched(self.base.prospects, tree.slots[-1][items], own, sum(tree.sizes))


def _prospects_of(catalogue: Catalogue, items: Ints) -> Floats:
    """Adds what each item may yet prove to be, and takes off its popularity, which leaves the taste."""
    evidence = catalogue.trials.evidence(items, catalogue.activity)
    past = np.log1p(evidence.past)
    clicked = np.log1p(catalogue.activity.totals[items]) - past
    missed = np.maximum(evidence.expected - evidence.clicks - FAIR_TRIAL, 0)
    known = np.log1p(evidence.past + _USERS_A_MISSED_CLICK * missed)
    values: Floats = evidence.log_hopes - past - _CLICKED_WEIGHT * clicked - _KNOWN_WEIGHT * known
    return values.astype(np.float32)


def prepare_like(earlier: object, index: object, **unchanged: bool) -> None:
    """Readies, off the request path, each cached property that requests have needed of `earlier`."""
    for name, value in list(vars(earlier).items()):
        vars(index)[name] = value if unchanged.get(name) else getattr(index, name)
