"""The best k eligible items, by whichever search the scoring allows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from matchtree_core.models.arrays import NO_INDICES, Floats, Ints, best, distinct, is_among
from matchtree_core.models.history import History
from matchtree_core.models.tree import ScoreNodes
from matchtree_core.search import ordered, plain
from matchtree_core.search.compiled import CompiledSearch
from matchtree_core.search.eligibility import Eligibility
from matchtree_core.search.matches import Matches
from matchtree_core.search.plain import NOTHING_FOUND, Found
from matchtree_core.search.scoring import NO_TERMS, Boosts, Terms, TermTable

_MOST_APART = 4096
"""Of the items with a bonus, beyond those asked for. Where there are more, the largest bonuses are scored."""


@dataclass(slots=True)  # Nothing changes one, but a frozen class takes three times as long to make.
class Scoring:
    """How one query scores a tree's nodes: `score` with its `terms`, plus `bonuses` on a few items."""

    score: ScoreNodes
    terms: Terms | None = None
    taper: float = 1.0
    compiled: CompiledSearch | None = None
    """`score` in the form that the compiled search takes, if the scorer offers it."""
    history: History | None = None
    """What the batched search computes `score` from, if that is a user's."""
    ranking: ordered.Ranking | None = None
    """`score` for all items, if it is known in advance. Its tree has one level."""
    boosts: Boosts | None = None
    bonuses: Mapping[str, Found] = field(default_factory=dict)
    """By name, terms of a few items, ascending. Those are scored whether or not the beam reaches them."""
    matches: Matches | None = None
    """A search's words. They add a term, and only the items that hold them are found."""
    likely: Ints = field(default_factory=lambda: NO_INDICES)
    """Items that may score far higher than their nodes tell. They too are always scored."""
    beam: int | None = None
    """The one that training measured for scores of this kind."""

    def with_boosts(self, boosts: Boosts) -> Self:
        terms = self.terms or Terms(boosts.tree)
        return replace(self, boosts=boosts, terms=terms.with_table("boost", TermTable(boosts.by_slot)))

    def with_bonus(self, name: str, bonus: Found) -> Self:
        return replace(self, bonuses={**self.bonuses, name: bonus})

    def total(self, level: int, nodes: Ints) -> Floats:
        """Returns what a descent ranks these nodes by, which leaves out the bonuses."""
        scores = self.score(level, nodes)
        return self.terms.added_to(scores, level, nodes) if self.terms else scores

    def of_items(self, leaf_level: int, items: Ints) -> Found:
        """Returns these items with their whole scores."""
        scores = self.total(leaf_level, items)
        if self.matches:
            scores = scores + self.matches.scores_of(items)
        return Found(items, sum((bonus.scores_of(items) for bonus in self.bonuses.values()), scores))

    def apart(self) -> list[Ints]:
        """Returns the items that, like loose leaves, are scored whether or not the beam reaches them."""
        apart = [self.likely, *(bonus.items for bonus in self.bonuses.values())]
        if self.boosts:
            apart.append(self.boosts.few)
        return apart

    def parts(self, items: Ints) -> dict[str, Floats]:
        """Returns what each term and each bonus adds to these items' scores."""
        parts = {}
        if self.terms:
            # With live signals an explanation names all three, also one that adds nothing.
            signals = ["trend", "category", "repeat"] if "trend" in self.terms.tables else []
            parts = {name: self.terms.part(name, items) for name in [*signals, *self.terms.tables]}
        if self.matches:
            parts["words"] = self.matches.scores_of(items)
        return parts | {name: bonus.scores_of(items) for name, bonus in self.bonuses.items()}


class Search:
    """One search for the best `k` items: a descent of the tree, joined with the items that are scored apart.

    `run` does both. The batched search makes the descents of many, and hands each one to `complete`.
    """

    def __init__(
        self, scoring: Scoring, eligibility: Eligibility, beam: int, k: int, *, needs_beams: bool = False
    ) -> None:
        if scoring.matches:
            eligibility = eligibility.only(scoring.matches.likely(eligibility, k, scoring.apart()))
        self.scoring = scoring
        self.eligibility = eligibility
        self.beam = round(beam * scoring.boosts.widening) if scoring.boosts else beam
        self.k = k
        self.needs_beams = needs_beams
        """Whether its caller reads `beams`, which the batched search does not record."""
        self.found = NOTHING_FOUND
        """Best first, once it has run. A `beam` of k or more finds k, or all that there are."""
        self._beams: Iterable[Ints] = ()
        self.wanted = k
        """How many items the descent should find."""
        self._apart = NO_INDICES
        if eligibility.listed is None and (scoring.bonuses or scoring.boosts or len(scoring.likely)):
            apart = distinct(np.concatenate(scoring.apart()))
            self._apart = eligibility.keep(eligibility.tree.leaf_level, apart)
        if len(self._apart):
            # An item whose bonus is below zero may fall out of the list, so one more is found for each.
            self.wanted += sum(int((bonus.scores < 0).sum()) for bonus in scoring.bonuses.values())

    @property
    def beams(self) -> list[Ints]:
        """Of each inner level. There are none where every eligible item was scored."""
        return [each[each >= 0] for each in self._beams]

    def run(self) -> None:
        scoring = self.scoring
        eligibility = self.eligibility
        if eligibility.listed is not None:
            self.found = self.scored(eligibility.listed).best(self.k) if eligibility.count else NOTHING_FOUND
        elif scoring.ranking:
            most_added = scoring.boosts.largest if scoring.boosts else 0
            self._join(ordered.search(scoring.ranking, scoring.total, most_added, eligibility, self.wanted))
        elif scoring.compiled and (found := self._descend_compiled(scoring.compiled)):
            self.found = found
            if len(self._apart):
                self._join(found)
        else:
            beams: list[Ints] = []
            self.complete(plain.search(scoring.total, eligibility, self.beam, beams, scoring.taper))
            self._beams = beams

    def complete(self, reached: Found) -> None:
        """Finishes after a plain or a batched descent, which leave the loose leaves out."""
        if len(loose := self._eligible_loose()):
            self._apart = distinct(np.concatenate([self._apart, loose]))
        self._join(reached)

    def _join(self, reached: Found) -> None:
        """Keeps the best k of what a descent has reached and the items that are scored apart."""
        items = self._apart
        bonuses = self.scoring.bonuses.values()
        if bonuses and len(items) > _MOST_APART + self.k:  # As of a common word. The beam finds others.
            added = np.sum([bonus.scores_of(items) for bonus in bonuses], axis=0)
            kept = items[best(added, _MOST_APART + self.k)], items[added == 0], reached.items
            items = distinct(np.concatenate(kept))
        if len(items):
            reached = reached.take(best(reached.scores, self.wanted))
            reached = reached.take(~is_among(reached.items, items)).joined(self.scored(items))
        self.found = reached.best(self.k)

    def include(self, raised: Found) -> None:
        """Adds to what it has found those items that would be among it, were they `raised` by so much."""
        if len(raised.items) and len(self.found.items):
            is_missing = ~is_among(raised.items, np.sort(self.found.items))
            items, rises = raised.take(is_missing & self.eligibility.admits(raised.items))
            if len(items):
                scored = self.scored(items)
                found = self.found.joined(scored.take(scored.scores + rises > self.found.scores[-1]))
                self.found = found.best(len(found.items))

    def scored(self, items: Ints) -> Found:
        """Returns any items with the scores that this search would give them."""
        return self.scoring.of_items(self.eligibility.tree.leaf_level, items)

    def _descend_compiled(self, compiled: CompiledSearch) -> Found | None:
        """Returns None if even a beam as wide as the list runs short, as where exclusions empty its nodes."""
        terms = self.scoring.terms.packed if self.scoring.terms else NO_TERMS
        beam = self.beam
        while True:
            widths = plain.beam_widths(self.eligibility, beam, self.scoring.taper)
            found, reached, beams = compiled.best(self.eligibility, widths, self.wanted, terms)
            if self._is_enough(reached):
                self._beams = beams
                return found
            if beam >= self.wanted:
                return None
            beam *= 2  # A measured beam is narrower than the list, and may meet nodes with few items.

    def _is_enough(self, found_count: int) -> bool:
        """Says whether a compiled descent has reached the wanted items beside the loose ones, or all."""
        if found_count - len(self.eligibility.tree.loose) >= self.wanted:
            return True
        return found_count >= min(self.wanted + len(self._eligible_loose()), self.eligibility.count)

    def _eligible_loose(self) -> Ints:
        tree = self.eligibility.tree
        return self.eligibility.keep(tree.leaf_level, tree.loose) if len(tree.loose) else NO_INDICES


def top_k(scoring: Scoring, eligibility: Eligibility, beam: int, k: int) -> Found:
    """Runs one search, and returns its items, best first."""
    search = Search(scoring, eligibility, beam, k)
    search.run()
    return search.found
