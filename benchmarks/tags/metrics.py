"""Ranks of the true items, and the figures made from them."""

import numpy as np
from scipy import stats

CUTS = (5, 10, 20, 30, 40, 50)


def ranks(scores, split, truth):
    """For each user with a true item, the ranks of those items among all. `scores` is (users, items).

    A user with no training data gets the most popular items, as from the API. Ties fall in a random order.
    """
    popularity = split.user_items.astype(bool).sum(axis=0).astype(np.float32)
    order = np.random.default_rng(0).permutation(len(popularity))
    found = []
    for user in np.flatnonzero(np.diff(truth.indptr)):
        seen, wanted = (
            rows.indices[rows.indptr[user] : rows.indptr[user + 1]] for rows in (split.user_items, truth)
        )
        row = np.where(popularity > 0, scores[user] if len(seen) else popularity, -np.inf)
        if split.hide_seen:
            row[seen] = -np.inf
        own = row[wanted, None]
        ahead = (row > own) | ((row == own) & (order < order[wanted, None]))
        found.append((1 + np.count_nonzero(ahead, axis=1)).tolist())
    return found


def reciprocal_sums(user_ranks):
    return np.array([sum(1 / rank for rank in each) for each in user_ranks])


def mrr(user_ranks):
    """The mean over true pairs, not over users."""
    return float(reciprocal_sums(user_ranks).sum() / sum(map(len, user_ranks)))


def at_cut(user_ranks, k):
    """Precision, recall and F at k: each per user, then averaged."""
    hits = np.array([sum(rank <= k for rank in each) for each in user_ranks])
    wanted = np.array([len(each) for each in user_ranks])
    return {"P": (hits / k).mean(), "R": (hits / wanted).mean(), "F": (2 * hits / (k + wanted)).mean()}


def p_value(first, second):
    """Two-sided paired t-test of equal MRR. The unit is the user, since one user's pairs are dependent."""
    return stats.ttest_rel(reciprocal_sums(first), reciprocal_sums(second)).pvalue
