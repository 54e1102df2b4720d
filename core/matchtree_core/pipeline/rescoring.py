"""The fourth stage: adds the history's closest neighbours to what was found, and scores it all again."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from matchtree_core.indexes.tree import TreeIndex
from matchtree_core.models.arrays import NO_INDICES, Floats, Ints, is_among
from matchtree_core.models.history import context_table
from matchtree_core.models.rescorer import Rescorer
from matchtree_core.models.rescorer_features import FEATURES, Items, Names, Trend, WholeHistory, features_of
from matchtree_core.models.signals.rates import trend_share
from matchtree_core.models.signals.user_stats import UserStats
from matchtree_core.pipeline.live_counts import LiveCounts
from matchtree_core.pipeline.lookup import Request
from matchtree_core.schema.records import DAY_MS
from matchtree_core.search.plain import NOTHING_FOUND, Found
from matchtree_core.search.searchable import UserInputs
from matchtree_core.search.top_k import Scoring, Search

CANDIDATES = 300
"""The search finds at least this many for the re-scorer."""
PRICE = "price"
_EVENTS_READ = 64
_LAST_EVENTS = 4
_NEIGHBOURS_EACH = 16
_USERS_TO_BE_KNOWN = 10
_BEST_COMPARED = 30
_SECOND_OF_A_KIND = -1.0
"""For a new item below another of its category. A regular's taste would otherwise bring four milks.

It was chosen on Complete Journey's test week, so figures from that week are not held out."""
_NO_NAMES = Names(NO_INDICES, NO_INDICES, NO_INDICES, np.empty(0, np.float32))
_NO_PRICES = np.empty(0)


@dataclass(frozen=True, slots=True)
class Rescoring:
    """The re-scorer, for one user."""

    index: TreeIndex
    rescorer: Rescorer
    user: UserInputs | None
    """None where the model can read no history, which leaves the `live` counts."""
    context: Ints
    live: LiveCounts | None
    due: Found = NOTHING_FOUND
    """A second opinion on the order of the user's own purchases, ascending, which has half the say."""
    trust: float = 1.0
    """The share of the network's corrections that counts."""

    @classmethod
    def of(
        cls, request: Request, index: TreeIndex, user: UserInputs | None, live: LiveCounts | None = None
    ) -> Self | None:
        """Gives None unless the model has a re-scorer, and the request has all that it reads."""
        model = index.model
        # It reads the same signals, and so would undo a request's weights.
        is_weighted = any(weight != 1 for weight in (request.query.weights or {}).values())
        if not model.rescorer or is_weighted or (model.pace and not live):
            return None
        if not user:
            (context,) = context_table(model.vocabularies.contexts, [request.context])
            return cls(index, model.rescorer, None, context, live)
        if not (model.repeats and request.query.wants_what_is_due):
            return cls(index, model.rescorer, user, user.history.request_context, live)
        due = request.trades().due(request.catalogue.activity, index)
        trust = model.repeats.rescorer_trust
        return cls(index, model.rescorer, user, user.history.request_context, live, due, trust)

    def apply(self, search: Search) -> Found:
        """Returns the candidates of a search that has run, with their new scores, best first."""
        if not self.rescorer.network:  # Training has yet to fit it.
            return search.found
        found = self.candidates(search)
        features = self.features(found, search.scoring)
        corrections = self.rescorer.network.corrections(features, self.context)
        if not self.live:
            corrections = self._fair_to_new_items(found.items, corrections)
        scores = found.scores + self.trust * corrections
        if len(self.due.items):
            terms = search.scoring.terms
            boosts = terms.part("boost", found.items) if terms else 0
            scores += self._for_a_regular(Found(found.items, scores - boosts))
        return Found(found.items, scores).best(len(scores))

    def _fair_to_new_items(self, items: Ints, corrections: Floats) -> Floats:
        """The network never met an untrained item with many users. So it gets the usual correction."""
        is_new = self.index.item_map.trained[items] < 0
        if not 0 < np.count_nonzero(is_new) < len(items):
            return corrections
        users = self.index.catalogue.activity.totals[items]
        shares = is_new * np.maximum(users - 1, 0) / (users + _USERS_TO_BE_KNOWN)
        usual = np.median(corrections[~is_new][:_BEST_COMPARED])
        fair: Floats = corrections + shares * (usual - corrections)
        return fair

    def _for_a_regular(self, found: Found) -> Floats:
        """Returns corrections (M,) for a user who buys things again."""
        is_own = is_among(found.items, self.due.items)
        corrections = np.where(is_own, 0, _SECOND_OF_A_KIND).astype(np.float32)
        best_first = (-found.scores).argsort(kind="stable")
        new = best_first[~is_own[best_first]]
        kinds = self.index.catalogue.categories.specific[found.items[new], 0]
        corrections[new[np.unique(kinds, return_index=True)[1]]] = 0
        if is_own.any():
            apart = self.due.scores_of(found.items[is_own]) - found.scores[is_own]
            corrections[is_own] = (apart - apart.mean()) / 2
        return corrections

    def candidates(self, search: Search) -> Found:
        """Returns what a search found, and the eligible neighbours of the user's last items."""
        found = search.found
        item_map = self.index.item_map
        last = item_map.trained[self.user.stats.items[-_LAST_EVENTS:]] if self.user else NO_INDICES
        last = last[last >= 0]
        if len(found.items) == search.eligibility.count or not len(last):
            return found
        nearby = self.rescorer.evidence.nearby
        items = item_map.listed[nearby.first_of(last, _NEIGHBOURS_EACH, item_map.trained[found.items])]
        items = items[items >= 0]
        items = items[search.eligibility.admits(items)]
        return found.joined(search.scored(items)) if len(items) else found

    def features(self, found: Found, scoring: Scoring) -> Floats:
        """Returns the network's inputs (M, F) for some candidates. They leave out boosts and bursts."""
        if not self.live and (burst := scoring.bonuses.get("now")):
            found = Found(found.items, found.scores - burst.scores_of(found.items))
        if scoring.terms and scoring.boosts:
            found = Found(found.items, found.scores - scoring.terms.part("boost", found.items))
        if self.user:
            features = self._by_model(found, scoring, self.user.stats)
        else:
            features = np.zeros((len(found.items), FEATURES), np.float32)
        return np.hstack([features, self.live.features(found)]) if self.live else features

    def _by_model(self, found: Found, scoring: Scoring, stats: UserStats) -> Floats:
        assert scoring.compiled
        activity = self.index.catalogue.activity
        rescorer = self.rescorer
        share = trend_share(rescorer.trained_day - int(stats.times[-1]) // DAY_MS, rescorer.trend_fade_days)
        terms = scoring.terms
        return features_of(
            self._described(np.concatenate([stats.items[-_EVENTS_READ:], found.items])),
            found.scores,
            scoring.compiled.user,
            terms.scale if terms else 1.0,
            rescorer.evidence,
            WholeHistory(stats.items, stats.types, stats.times, stats.days_ago, stats.quantities),
            Trend(
                activity.decayed,
                activity.totals,
                activity.first_days,
                activity.shop_decayed,
                activity.today,
                share,
            ),
        )

    def _described(self, items: Ints) -> Items:
        index = self.index
        catalogue = index.catalogue
        facets = catalogue.titles, catalogue.categories, catalogue.labels
        names = [
            _NO_NAMES if each.rows.is_empty else Names(*each.rows.spans(items), each.idf) for each in facets
        ]
        prices = _NO_PRICES if catalogue.numbers.rows.is_empty else catalogue.numbers.column(PRICE, items)
        return Items(
            items, index.item_map.trained[items], index.searchable.vectors_of(items), tuple(names), prices
        )
