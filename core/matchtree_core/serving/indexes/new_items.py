"""Places items that came after training.

A new item gets a *proxy*: a trained item that is like it. It becomes that item's sibling, and reads as it in
a history. Where the model knows some of its content, it scores by a vector made of that; otherwise it scores
just below its proxy, which works with any scorer. All this depends only on the model and the catalogue, so
every replica, restart and swap arrives at it again.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from matchtree_core.models.arrays import NO_INDICES, Floats, Ints, distinct, is_among, padded_to
from matchtree_core.models.tree_model import TreeModel
from matchtree_core.search.new_vectors import NO_NEW_VECTORS, NewVectors
from matchtree_core.serving.indexes.catalogue import Catalogue
from matchtree_core.serving.indexes.item_content import content_of, rewritten
from matchtree_core.serving.indexes.look_alikes import (
    USERS_LIKE_A_DESCRIPTION,
    Group,
    LookAlikes,
    Trait,
    traits_of,
)

_NEW_PENALTY = 0.01
_UNKNOWN_PENALTY = 20.0
_ITEMS_AT_ONCE = 512


@dataclass(frozen=True)
class ItemMap:
    """From the catalogue's items to the model's."""

    trained: Ints
    """The item's own index in the model, or -1."""
    proxies: Ints
    penalties: Floats
    readable: Ints
    """What a history reads the item as; -1 where nothing is known of it yet."""
    new: NewVectors
    groups: Mapping[Trait, Group]
    """What the proxies were chosen by."""

    @classmethod
    def of(cls, model: TreeModel, catalogue: Catalogue) -> "ItemMap":
        items, trained = model.vocabularies.items.indices_in(catalogue.items), np.full(catalogue.size, -1)
        listed = np.flatnonzero((items >= 0) & (items < catalogue.size))
        trained[items[listed]] = listed
        item_map = cls(trained, trained, np.zeros(len(trained), np.float32), trained, NO_NEW_VECTORS, {})
        return item_map._placing(np.flatnonzero(trained < 0), set(), model, catalogue)

    def following(self, model: TreeModel, catalogue: Catalogue, before: Catalogue) -> "ItemMap":
        """What `of` would give, placing again only the items that a change bears on."""
        if catalogue.size > before.size and (self.trained >= 0).sum() < model.scorer.tree.item_count:
            return self.of(model, catalogue)  # Some of the added items may be trained ones.
        described = np.union1d(
            catalogue.categories.rows.differing_rows(before.categories.rows), catalogue.retagged(before)
        )
        described = described[described < before.size]
        joined_or_left: set[Trait] = set()
        for item in described[self.trained[described] >= 0].tolist() if self.groups else ():
            joined_or_left |= {*traits_of(catalogue, item)} ^ {*traits_of(before, item)}
        followed = catalogue.predecessors.differing_rows(before.predecessors)
        changed = np.concatenate(
            [described, followed, *([rewritten(catalogue, before)] if model.content else [])]
        )
        changed = changed[changed < before.size]
        items = np.append(changed[self.trained[changed] < 0], np.arange(before.size, catalogue.size))
        return self._placing(items, joined_or_left & self.groups.keys(), model, catalogue)

    def usage(self, trained: Floats) -> Floats:
        """(N,) from the `trained` items' popularity. A vector made of content has that of a usual item."""
        usage = trained[self.proxies]
        usage[self.new.items] = trained.mean()
        return usage

    def _placing(self, items: Ints, stale: set[Trait], model: TreeModel, catalogue: Catalogue) -> "ItemMap":
        """With the very same `proxies` if no item moves, so that whatever was derived from them stays."""
        if not len(items) and not stale:
            return self
        columns = self.trained, self.proxies, self.penalties, self.readable
        trained, proxies, penalties, readable = (padded_to(each, catalogue.size, -1) for each in columns)
        look_alikes = LookAlikes(catalogue, trained, model.scorer.item_vectors, self.groups)
        items = distinct(np.append(items, look_alikes.regroup(stale)))
        read, nearest = _by_content(items, trained, model, catalogue)
        proxies[read.items], readable[read.items], penalties[read.items] = nearest, nearest, 0
        new = self.new.replacing(items, read)
        for item in items[~is_among(items, read.items)].tolist():
            closest, spread = look_alikes.closest(item), zlib.crc32(catalogue.items.ids[item].encode())
            if len(closest):
                proxies[item] = readable[item] = closest[spread % len(closest)]
                penalties[item] = _NEW_PENALTY
            else:
                proxies[item], readable[item] = spread % model.scorer.tree.item_count, -1
                penalties[item] = _UNKNOWN_PENALTY
        if (
            new is self.new
            and np.array_equal(proxies, self.proxies)
            and np.array_equal(readable, self.readable)
        ):
            return replace(self, groups=look_alikes.groups)
        return ItemMap(trained, proxies, penalties, readable, new, look_alikes.groups)


def _by_content(
    items: Ints, trained: Ints, model: TreeModel, catalogue: Catalogue
) -> tuple[NewVectors, Ints]:
    """The vectors of those items whose content the model knows, and the trained item nearest to each."""
    if not (model.content and len(items)):
        return NO_NEW_VECTORS, NO_INDICES
    parts = []
    for some in np.array_split(items, -(-len(items) // _ITEMS_AT_ONCE)):
        rows = model.content.rows(content_of(catalogue, some))
        some, rows = some[rows.any(axis=1)], rows[rows.any(axis=1)]
        # Its first users soon say more than its content does.
        before = catalogue.predecessors.take(some)
        sources = trained[before.values]
        owners, vectors = before.owners[sources >= 0], rows[:, :-1]
        np.add.at(
            vectors, owners, model.scorer.item_vectors[sources[sources >= 0]] / USERS_LIKE_A_DESCRIPTION
        )
        vectors /= 1 + np.bincount(owners, minlength=len(some))[:, None] / USERS_LIKE_A_DESCRIPTION
        parts.append((some, rows, model.directions.nearest(model.scorer, vectors)))
    items, rows, nearest = map(np.concatenate, zip(*parts, strict=True))
    return NewVectors(items, rows), nearest
