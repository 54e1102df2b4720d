"""The last hours' counts as one user meets them. They raise items in the search, whatever their age or node.

In a shop whose interest turns over within hours they are inputs of the re-scorer too. Any other has bursts.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from matchtree_core.indexes import Indexes
from matchtree_core.models.arrays import Floats, Ints, distinct, is_among
from matchtree_core.models.signals.followers import FOLLOWER_FEATURES
from matchtree_core.models.signals.pace import QUICK_FEATURES
from matchtree_core.models.tree import Tree
from matchtree_core.pipeline.lookup import Request
from matchtree_core.schema.records import VISIT_GAP_MS
from matchtree_core.search.plain import Found
from matchtree_core.search.top_k import Scoring

LIVE_FEATURES = QUICK_FEATURES + FOLLOWER_FEATURES + 4
_POPULAR_SUMMED = 500
_MINUTE_MS = 60_000
_LONGEST_ABSENCE_MS = 10**10


@dataclass(frozen=True, slots=True)
class LiveCounts:
    indexes: Indexes
    history: Ints
    """(T,) the items of the user's events that show interest, oldest first."""
    times: Ints  # (T,)
    scoring: Scoring
    """The model's, with a bonus for each kind of count."""
    log_total: float
    """Of the model's rates."""

    @classmethod
    def of(
        cls, request: Request, indexes: Indexes, scoring: Scoring, tree: Tree, *, with_followers: bool
    ) -> Self | None:
        """Mixes the counts into a scoring of this tree, if the model and the request call for them."""
        index = indexes.tree
        weight = (request.query.weights or {}).get("trend", 1)
        if not (index and index.model.pace and weight and len(index.chosen_now.items)):
            return None
        kept = request.interests >= 0
        history = request.interests[kept]
        counted = {"now": index.chosen_now}
        if with_followers:
            counted["followers"] = Found(*indexes.cooccurrence.followers.rates(history))
        odds = weight * index.model.pace.share / (1 - index.model.pace.share) / len(counted)
        # The model's rates become shares by their sum, most of which lies on these items.
        likely = [
            indexes.popular.popular.between(0, _POPULAR_SUMMED),
            *(each.items for each in counted.values()),
        ]
        scored = scoring.of_items(tree.leaf_level, distinct(np.concatenate(likely)))
        log_total = float(np.logaddexp.reduce(scored.scores))
        own = request.own_items
        for name, shares in counted.items():
            items, rates = _suited(shares.take(~is_among(shares.items, own)), scoring)
            places = scored.items.searchsorted(items)
            bonus = np.logaddexp(0, np.log(odds * rates) + log_total - scored.scores[places])
            scored.scores[places] += bonus
            scoring = scoring.with_bonus(name, Found(items, bonus.astype(np.float32)))
        return cls(indexes, history, np.asarray(request.user.times, np.int64)[kept], scoring, log_total)

    def features(self, found: Found) -> Floats:
        """Returns (M, LIVE_FEATURES) for some candidates, whose scores hold no boost."""
        catalogue = self.indexes.catalogue
        now = catalogue.last_hours.now_ms
        away = max(now - int(self.times[-1]), 0) if len(self.times) else _LONGEST_ABSENCE_MS
        user = np.log1p([away / _MINUTE_MS, len(self.times), (self.times > now - VISIT_GAP_MS).sum()])
        columns = [
            found.scores - self.log_total,
            *catalogue.last_hours.features(found.items, catalogue.activity.totals[found.items], away),
            *self.indexes.cooccurrence.followers.features(self.history, found.items),
            *np.broadcast_to(user[:, None], (len(user), len(found.items))),
        ]
        return np.stack(columns, axis=1, dtype=np.float32)


def with_bursts(request: Request, indexes: Indexes, scoring: Scoring) -> Scoring:
    """Multiplies each bursting item's rate by as much for every user, so that their tastes still count."""
    weight = (request.query.weights or {}).get("trend", 1)
    if not weight or (indexes.tree and indexes.tree.model.pace):
        return scoring
    items, shares, counted = indexes.popular.bursts
    if not len(items):
        return scoring
    signals = indexes.tree.searchable.signals if indexes.tree else None
    # A score by the day's counts has some of the burst in it already.
    if ranking := scoring.ranking:
        counted = np.exp(ranking.scores[items]) / ranking.total_rate
    elif signals and signals.weights.trend_fade_days != 0 and scoring.terms:
        counted = signals.shares_of(scoring.terms.tree, items)
    return scoring.with_bonus("now", Found(items, np.log1p(weight * shares / counted).astype(np.float32)))


def _suited(shares: Found, scoring: Scoring) -> Found:
    """Weighs shares by the user's categories. Of their taste, only that holds for items of any age."""
    shares = shares.take(shares.scores > 0)
    if not (scoring.terms and len(shares.items)):
        return shares
    suited = shares.scores * np.exp(scoring.terms.part("category", shares.items))
    return Found(shares.items, suited * shares.scores.sum() / suited.sum())
