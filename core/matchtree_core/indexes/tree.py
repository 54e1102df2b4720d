"""The tree model over the live catalogue."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from matchtree_core.catalogue.catalogue import Catalogue
from matchtree_core.indexes.filters import FilterCache, Filters
from matchtree_core.indexes.index import SearchedIndex
from matchtree_core.indexes.likeness import ALIKE_SCORED, Likeness
from matchtree_core.indexes.new_items import ItemMap
from matchtree_core.indexes.node_categories import node_categories
from matchtree_core.models.arrays import Floats, Ints, best, distinct, unit
from matchtree_core.models.history import Context, History, context_table
from matchtree_core.models.mapped import Stored, patched
from matchtree_core.models.signals.user_stats import UserStats
from matchtree_core.models.tree import Tree
from matchtree_core.models.tree_model import TreeModel
from matchtree_core.schema.records import UserRecord
from matchtree_core.search.plain import NOTHING_FOUND, Found
from matchtree_core.search.searchable import Searchable, UserInputs
from matchtree_core.search.signals import Signals
from matchtree_core.search.top_k import Scoring


@dataclass(frozen=True, kw_only=True)
class TreeIndex(SearchedIndex):
    """Its tree has the model's inner nodes, and the catalogue's items as leaves."""

    model: TreeModel
    item_map: ItemMap
    searchable: Searchable

    def __post_init__(self) -> None:
        _ = self.chosen_now
        if self.model.rescorer:  # Done here, off the request path.
            activity = self.catalogue.activity
            _ = activity.decayed, activity.shop_decayed, activity.first_days, activity.totals
            _ = self.catalogue.titles.idf, self.catalogue.categories.idf, self.catalogue.labels.idf

    @classmethod
    def of(cls, model: TreeModel, catalogue: Catalogue) -> Self:
        base = catalogue.base or catalogue
        return cls._built(model, base, ItemMap.of(model, base)).following(catalogue)

    @classmethod
    def restore(cls, model: TreeModel, base: Catalogue, stored: Stored) -> Self:
        item_map = ItemMap.restore(stored["item_map"])
        searchable = Searchable.restore(model.scorer, *item_map.leaves, stored["searchable"])
        signals = Signals.restore(model.signals, base.activity, stored["signals"]) if model.signals else None
        searchable = replace(searchable, signals=signals, beam=model.beam)
        filters = FilterCache(searchable.tree, base)
        return cls(catalogue=base, model=model, item_map=item_map, searchable=searchable, filters=filters)

    def arrays(self) -> Stored:
        signals = self.searchable.signals
        return {
            "item_map": self.item_map.arrays(),
            "searchable": self.searchable.arrays(),
            "signals": signals and signals.arrays(),
        }

    @cached_property
    def chosen_now(self) -> Found:
        """The last minutes' most chosen items, ascending, with their shares. A slow shop has none."""
        pace = self.model.pace
        return Found(*self.catalogue.last_hours.shares(pace.half_life_minutes)) if pace else NOTHING_FOUND

    def inputs(
        self, user: UserRecord, interests: Ints, context: Context | None, may_repeat: bool = False
    ) -> UserInputs | None:
        """Reads a history, or gives None if the model knows no item of it. `interests` is a `Request`'s."""
        vocabularies = self.model.vocabularies
        readable = self.item_map.readable
        kept = np.flatnonzero(interests >= 0)
        items = interests[kept]
        read = kept[readable[items] >= 0][-self.model.scorer.history_length :]
        if not len(read):
            return None
        types = vocabularies.types.indices(user.types)
        times = np.asarray(user.times, np.int64)
        entries = [user.contexts[at] for at in read.tolist()]
        contexts = context_table(vocabularies.contexts, [*entries, context])
        quantities = np.asarray(user.quantities, float)[kept] if user.quantities else np.ones(len(kept))
        return UserInputs(
            History(readable[interests[read]], types[read], times[read], contexts[:-1], contexts[-1]),
            UserStats(items, types[kept], times[kept], quantities, self.catalogue.activity.calendar),
            may_repeat,
        )

    def similarity(self, given: Ints, filters: Filters) -> Scoring | None:
        """Scores by the mean cosine with the items' vectors, plus `Likeness`. None if none has a vector."""
        given = given[self.item_map.readable[given] >= 0]
        if not len(given):
            return None
        by_vector = self.cosines(self._direction(given))
        likeness = Likeness(self.catalogue, given)
        leaf_level = self.searchable.tree.leaf_level

        # Vectors are close for items that the same users choose, which need not stand in for each other.
        def score(level: int, nodes: Ints) -> Floats:
            scores = by_vector.score(level, nodes)
            return scores if level < leaf_level else scores + likeness.of(nodes)

        # No node tells of the names below it, so the best of the items that share some are scored apart.
        sharing = likeness.sharing_names()
        sharing = sharing.take(self.filters.eligibility(filters).admits(sharing.items))
        estimates = sharing.scores + by_vector.score(leaf_level, sharing.items)
        beams = self.model.similar_beams
        beam = beams[len(given) > 1] if beams else None
        return replace(by_vector, score=score, likely=sharing.items[best(estimates, ALIKE_SCORED)], beam=beam)

    def closeness(self, given: Ints, items: Ints) -> Floats:
        """Returns (M,) each item's mean cosine with the `given` ones by vector, plus that by title."""
        by_vector = unit(self.searchable.vectors_of(items)) @ self._direction(given)
        titles = self.catalogue.titles
        closeness: Floats = np.maximum(by_vector, 0) + titles.cosines(titles.mean_vector(given), items)
        return closeness

    def cosines(self, query: Floats) -> Scoring:
        scorer = self.model.scorer
        cosines = self.model.directions.cosines(scorer, query)
        score = self.searchable.over_leaves(cosines, lambda rows: unit(rows[:, :-1]) @ query)
        return Scoring(score, taper=scorer.taper)

    def _direction(self, items: Ints) -> Floats:
        mean: Floats = unit(self.searchable.vectors_of(items)).mean(axis=0)
        return mean

    @classmethod
    def _built(
        cls, model: TreeModel, base: Catalogue, item_map: ItemMap, earlier: "TreeIndex | None" = None
    ) -> Self:
        """Builds the index of a base. It keeps each part of an `earlier` one that has the same inputs."""
        if earlier and item_map.proxies is earlier.item_map.proxies:
            searchable = earlier.searchable
        else:
            searchable = Searchable.of(model.scorer, *item_map.leaves)
        tree = searchable.tree
        signals = earlier._signals_for(tree, base) if earlier else None
        if model.signals and not signals:
            usage = item_map.usage(model.signals.usage, np.arange(base.size))
            categories = node_categories(tree, base.categories)
            signals = Signals.of(model.signals, tree, usage, base.activity, categories)
        searchable = replace(searchable, signals=signals, beam=model.beam)
        filters = earlier.filters.over(tree, base) if earlier else FilterCache(tree, base)
        return cls(catalogue=base, model=model, item_map=item_map, searchable=searchable, filters=filters)

    def _rebuilt(self, base: Catalogue) -> Self:
        item_map = self.item_map.following(self.model, base, self.catalogue)
        return self._built(self.model, base, item_map, self.base or self)

    def _with_changes(self, catalogue: Catalogue) -> Self:
        base = self.base or self
        item_map = self.item_map.following(self.model, catalogue, self.catalogue)
        searchable = self.searchable
        if item_map.proxies is not self.item_map.proxies:
            searchable = base.searchable.with_loose_leaves(item_map.moved, *item_map.leaves)
        tree = searchable.tree
        signals = self._signals_for(tree, catalogue)
        if not signals and (earlier := self.searchable.signals):
            items = distinct(np.concatenate([catalogue.described, item_map.moved]))
            own = item_map.usage(earlier.weights.usage, items)
            usage = patched(earlier.usage, items, own, tree.item_count)
            categories = catalogue.categories.specific
            signals = earlier.with_changes(tree, usage, catalogue.activity, categories, items)
        return replace(
            self,
            catalogue=catalogue,
            base=base,
            item_map=item_map,
            searchable=replace(searchable, signals=signals),
            filters=self.filters.with_changes(tree, catalogue, catalogue.described),
        )

    def _signals_for(self, tree: Tree, catalogue: Catalogue) -> Signals | None:
        """Returns its own signals, if they were made from the very same tree and columns."""
        own = self.catalogue
        same_columns = catalogue.activity is own.activity and catalogue.categories is own.categories
        return self.searchable.signals if same_columns and tree is self.searchable.tree else None
