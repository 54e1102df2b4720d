"""A tree model in the form that the searches read, over leaves that need not be its own items."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from matchtree_core.models.arrays import Floats, Ints
from matchtree_core.models.history import History
from matchtree_core.models.mapped import Stored
from matchtree_core.models.scorers.base import InnerProducts, Scorer
from matchtree_core.models.signals.user_stats import UserStats
from matchtree_core.models.tree import ScoreNodes, Tree
from matchtree_core.search.compiled import CompiledSearch, TreeLayout, lay_out, lay_out_changes, layout_of
from matchtree_core.search.eligibility import Eligibility
from matchtree_core.search.new_vectors import NO_NEW_VECTORS, NewVectors
from matchtree_core.search.plain import beam_widths
from matchtree_core.search.scoring import repeat_bonus, signal_terms
from matchtree_core.search.signals import Signals
from matchtree_core.search.top_k import Scoring


class UserInputs(NamedTuple):
    """What the scorer reads of a user, and what the signals read."""

    history: History
    stats: UserStats
    may_repeat: bool


@dataclass(frozen=True)
class Searchable:
    """Its tree has the scorer's inner nodes. Unless `new`, a leaf scores as its proxy, less its penalty."""

    scorer: Scorer
    tree: Tree
    proxies: Ints  # (N,) the scorer's items
    penalties: Floats  # (N,)
    new: NewVectors
    compiled: tuple[InnerProducts, TreeLayout] | None
    signals: Signals | None = None
    beam: int | None = None
    """The model's, which holds for users' scores."""

    @classmethod
    def of(cls, scorer: Scorer, proxies: Ints, penalties: Floats, new: NewVectors = NO_NEW_VECTORS) -> Self:
        tree = scorer.tree.with_leaves(scorer.tree.parents[-1][proxies])
        products = scorer.inner_products()
        compiled = (products, lay_out(scorer, products, tree, proxies, penalties, new)) if products else None
        return cls(scorer, tree, proxies, penalties, new, compiled)

    @classmethod
    def restore(
        cls, scorer: Scorer, proxies: Ints, penalties: Floats, new: NewVectors, stored: Stored
    ) -> Self:
        tree = Tree.restore_laid_out(stored["tree"])
        vars(scorer.tree).update(stored["trained_tree"])
        compiled = None
        if products := scorer.inner_products():
            compiled = products, layout_of(scorer, products, tree, proxies, new, **stored["layout"])
        return cls(scorer, tree, proxies, penalties, new, compiled)

    def arrays(self) -> Stored:
        """Returns all that takes a pass over the items, without the signals."""
        trained = self.scorer.tree  # Placing a new item reads it.
        stored: Stored = {
            "tree": self.tree.laid_out(),
            "trained_tree": {"children": trained.children, "slots": trained.slots},
        }
        if self.compiled:
            stored["layout"] = {"nodes": self.compiled[1].nodes, "new_places": self.compiled[1].new_places}
        return stored

    def with_loose_leaves(self, moved: Ints, proxies: Ints, penalties: Floats, new: NewVectors) -> Self:
        """Takes arrays that differ from its own in the `moved` items, and in added ones at the end."""
        added = np.arange(self.tree.item_count, len(proxies))
        tree = self.tree.with_loose_leaves(moved, self.scorer.tree.parents[-1][proxies[added]])
        compiled = None
        if self.compiled:
            products, base = self.compiled
            items = np.concatenate([moved, added])
            compiled = (
                products,
                lay_out_changes(base, items, self.scorer, products, tree, proxies, penalties, new),
            )
        return replace(self, tree=tree, proxies=proxies, penalties=penalties, new=new, compiled=compiled)

    def scoring(self, user: UserInputs, weights: Mapping[Any, float] | None = None) -> Scoring:
        """Returns one user's scoring. `weights` scale the live signals that they name."""
        if self.compiled:
            alone = self.by_vector(self.compiled[0].user_vector(user.history))
        else:
            alone = Scoring(self.over_leaves(self.scorer.for_user(user.history)), taper=self.scorer.taper)
        score = alone.score
        terms = None
        bonuses = {}
        if self.signals:
            weights = weights or {}
            terms = signal_terms(self.tree, self.signals, user.stats, weights)
            if user.may_repeat:
                weight = weights.get("repeat", 1)
                bonuses["repeat"] = repeat_bonus(terms, self.signals, user.stats, score, weight)
        return Scoring(
            score, terms, alone.taper, alone.compiled, user.history, bonuses=bonuses, beam=self.beam
        )

    def tastes(self, scoring: Scoring, items: Ints) -> Floats:
        """Returns how well items suit a user: their scores with no popularity, of training or of today."""
        assert self.signals and scoring.terms
        scores = scoring.score(self.tree.leaf_level, items) - self.signals.usage[items]
        return self.signals.scale * scores + scoring.terms.part("category", items)

    def by_vector(self, vector: Floats) -> Scoring:
        """Scores by a user's vector, for a scorer that offers inner products."""
        assert self.compiled
        products, layout = self.compiled

        def score(level: int, nodes: Ints) -> Floats:
            own = products.for_vector(vector)
            return self.over_leaves(own, lambda rows: rows[:, :-1] @ vector + rows[:, -1])(level, nodes)

        return Scoring(score, None, self.scorer.taper, CompiledSearch(layout, vector))

    def vectors_of(self, items: Ints) -> Floats:
        """Returns (M, D) each item's own vector, or its proxy's."""
        vectors = self.scorer.item_vectors.take(self.proxies[items], axis=0)
        if len(self.new.rows):
            places, rows = self.new.among(items)
            vectors[places] = rows[:, :-1]
        return vectors

    def over_leaves(
        self, score: ScoreNodes, score_new: Callable[[Floats], Floats] | None = None
    ) -> ScoreNodes:
        """Turns scores of the scorer's own tree into this one's. `score_new` takes rows of `new`."""

        def placed(level: int, nodes: Ints) -> Floats:
            if level < self.tree.leaf_level:
                return score(level, nodes)
            scores = score(level, self.proxies[nodes]) - self.penalties[nodes]
            if score_new and len(self.new.rows):
                places, rows = self.new.among(nodes)
                scores[places] = score_new(rows)
            return scores

        return placed

    def compile(self) -> None:
        """Runs the kernel even for a catalogue that is scored exhaustively, since that may grow."""
        if self.compiled:
            all_open = np.ones(sum(self.tree.sizes), bool)
            everything = Eligibility(self.tree, self.tree.item_count, all_open, None)
            search = CompiledSearch(self.compiled[1], self.scorer.item_vectors[0].copy())
            search.best(everything, beam_widths(everything, 1), 1)
