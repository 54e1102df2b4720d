"""Places items that came after training.

A new item gets a *proxy*: a trained item that is like it. It becomes that item's sibling, and reads as it in
a history. Where the model knows some of its content, it scores by a vector made of that; otherwise it scores
just below its proxy, which works with any scorer. All this depends only on the model and the catalogue, so
every replica, restart and swap arrives at it again.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from matchtree_core.catalogue.catalogue import Catalogue
from matchtree_core.indexes.item_content import CONTENT_COLUMNS, content_of
from matchtree_core.indexes.look_alikes import USERS_LIKE_A_DESCRIPTION, look_alikes, regrouped
from matchtree_core.models.arrays import NO_INDICES, Floats, Ints, Mask, distinct
from matchtree_core.models.mapped import Stored, extended, patched
from matchtree_core.models.tree_model import TreeModel
from matchtree_core.search.new_vectors import NO_NEW_VECTORS, NewVectors

_NEW_PENALTY = 0.01
_UNKNOWN_PENALTY = 20.0
_TIE_BREAK = 0.001
_ITEMS_AT_ONCE = 512
_ARRAYS = ("trained", "listed", "proxies", "penalties", "readable")


class _Places(NamedTuple):
    """Where M untrained items belong, in the terms of `ItemMap`."""

    proxies: Ints
    penalties: Floats
    readable: Ints
    with_vector: Ints  # (R,) places among the M
    rows: Floats  # (R, D + 1)


@dataclass(frozen=True)
class ItemMap:
    """Maps the catalogue's items to the model's."""

    trained: Ints
    """The item's own index in the model, or -1."""
    listed: Ints
    """By the model's items, each one's index in the catalogue, or -1."""
    proxies: Ints
    penalties: Floats
    readable: Ints
    """What a history reads the item as; -1 where nothing is known of it yet."""
    new: NewVectors = NO_NEW_VECTORS
    moved: Ints = field(default_factory=lambda: NO_INDICES)
    """The items of the catalogue's base, ascending, that have had another proxy or vector since."""

    @classmethod
    def of(cls, model: TreeModel, catalogue: Catalogue) -> Self:
        unlisted = np.full(model.scorer.tree.item_count, -1)
        empty = cls(NO_INDICES, unlisted, NO_INDICES, np.empty(0, np.float32), NO_INDICES)
        return empty.following(model, catalogue, Catalogue())

    @classmethod
    def restore(cls, stored: Stored) -> Self:
        return cls(**{name: stored[name] for name in _ARRAYS}, new=NewVectors(**stored["new"]))

    def arrays(self) -> Stored:
        return {name: getattr(self, name) for name in _ARRAYS} | {"new": self.new._asdict()}

    @property
    def leaves(self) -> tuple[Ints, Floats, NewVectors]:
        """What a `Searchable` scores its leaves by."""
        return self.proxies, self.penalties, self.new

    def usage(self, of_trained: Floats, items: Ints) -> Floats:
        """Returns the items' popularity in training, given the trained ones'. A new vector has the mean."""
        usage = of_trained[self.proxies[items]]
        if len(self.new.rows):
            usage[self.new.places[items] >= 0] = of_trained.mean()
        return usage

    def following(self, model: TreeModel, catalogue: Catalogue, before: Catalogue) -> Self:
        """Places the items that a change since `before` bears on. If none moves, `proxies` stays the same."""
        if catalogue.size < before.size:
            return self.of(model, catalogue)
        item_map = self._grown(model, catalogue)
        base = catalogue.base or catalogue
        items = [np.arange(before.size, catalogue.size)]
        if before.size:
            columns = CONTENT_COLUMNS.values() if model.content else ("categories", "tags")
            items.append(catalogue.differing(before, *columns, "given_tags", "predecessors"))
        if base is not (before.base or before):
            item_map = replace(item_map, moved=NO_INDICES)
            if self.penalties.any():  # Some items have no vector, and lie beside their look-alikes.
                affected = regrouped(base, before.base or before, item_map.trained)
                items.append(affected[item_map.penalties[affected] > 0])
        changed = distinct(np.concatenate(items))
        untrained = changed[item_map.trained[changed] < 0]
        if not len(untrained):
            return item_map
        places = _placed(untrained, item_map.trained, model, catalogue)
        return item_map._with_places(untrained, places, catalogue)

    def _grown(self, model: TreeModel, catalogue: Catalogue) -> Self:
        """Adds the catalogue's later items. Those that the model lacks have no proxy yet."""
        start = len(self.trained)
        trained = catalogue.items.indices_in(model.vocabularies.items, start, catalogue.size)
        known = np.flatnonzero(trained >= 0)
        return replace(
            self,
            trained=extended(self.trained, trained),
            listed=patched(self.listed, trained[known], start + known),
            proxies=extended(self.proxies, trained),
            penalties=extended(self.penalties, np.zeros(len(trained), np.float32)),
            readable=extended(self.readable, trained),
            new=self.new.grown(catalogue.size),
        )

    def _with_places(self, items: Ints, places: _Places, catalogue: Catalogue) -> Self:
        differs = self._differs(items, places)
        if not differs.any():
            return self
        moved = items[differs & (items < catalogue.base.size)] if catalogue.base else NO_INDICES
        return replace(
            self,
            proxies=patched(self.proxies, items, places.proxies),
            penalties=patched(self.penalties, items, places.penalties),
            readable=patched(self.readable, items, places.readable),
            new=self.new.replacing(items, places.with_vector, places.rows, catalogue.size),
            moved=distinct(np.concatenate([self.moved, moved])),
        )

    def _differs(self, items: Ints, places: _Places) -> Mask:
        # An item's penalty also tells whether it has a vector, and whether it is readable.
        differs: Mask = (self.proxies[items] != places.proxies) | (self.penalties[items] != places.penalties)
        own, rows = self.new.among(items[places.with_vector])
        if len(own):
            differs[places.with_vector[own]] |= (rows != places.rows[own]).any(axis=1)
        return differs


def _placed(items: Ints, trained: Ints, model: TreeModel, catalogue: Catalogue) -> _Places:
    with_vector, rows, nearest = _by_content(items, trained, model, catalogue)
    readable = np.full(len(items), -1)
    readable[with_vector] = nearest
    penalties = np.where(readable < 0, _NEW_PENALTY, 0).astype(np.float32)
    others = readable < 0
    readable[others] = look_alikes(items[others], catalogue, trained, model.scorer.item_vectors)
    penalties[readable < 0] = _UNKNOWN_PENALTY
    keys = catalogue.keys.of_item[items]
    # Like items would tie, and so come in the order in which each replica has met them.
    nudges = (keys * _TIE_BREAK / 2**32).astype(np.float32)
    penalties += nudges * others
    if len(rows):
        rows[:, -1] -= nudges[with_vector]
    anywhere = keys % model.scorer.tree.item_count
    proxies = np.where(readable < 0, anywhere, readable)
    return _Places(proxies, penalties, readable, with_vector, rows)


def _by_content(
    items: Ints, trained: Ints, model: TreeModel, catalogue: Catalogue
) -> tuple[Ints, Floats, Ints]:
    """Returns the places of the items whose content the model knows, their rows, and the nearest trained."""
    if not model.content:
        return NO_INDICES, NO_NEW_VECTORS.rows, NO_INDICES
    parts = []
    for start in range(0, len(items), _ITEMS_AT_ONCE):
        rows = model.content.rows(content_of(catalogue, items[start : start + _ITEMS_AT_ONCE]))
        known = np.flatnonzero(rows.any(axis=1))
        rows = rows[known]
        # Its first users soon say more than its content does.
        predecessors = catalogue.predecessors.rows.take(items[start + known])
        sources = trained[predecessors.values]
        owners = predecessors.owners[sources >= 0]
        vectors = rows[:, :-1]
        np.add.at(
            vectors, owners, model.scorer.item_vectors[sources[sources >= 0]] / USERS_LIKE_A_DESCRIPTION
        )
        vectors /= 1 + np.bincount(owners, minlength=len(known))[:, None] / USERS_LIKE_A_DESCRIPTION
        parts.append((start + known, rows, model.directions.nearest(model.scorer, vectors)))
    places, rows, nearest = map(np.concatenate, zip(*parts, strict=True))
    return places, rows, nearest
