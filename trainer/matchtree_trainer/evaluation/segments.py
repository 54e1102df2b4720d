"""The figures of the hard cases, which a mean over all users hides."""

from collections.abc import Mapping, Sequence
from typing import Any

from matchtree_core.models.arrays import Ints, Mask
from matchtree_trainer.evaluation.comparison import Answers
from matchtree_trainer.evaluation.metrics import SHORT_HISTORY, Hits


def by_segment(
    lists: Mapping[str, Sequence[Ints]], answers: Answers, trained_on: Mask, ks: Sequence[int]
) -> dict[str, Any]:
    """`trained_on` (N,) marks the items that have a training event. The others are new."""
    truths = dict(enumerate(answers.truths))
    short = {user: items for user, items in truths.items() if len(answers.seen[user]) <= SHORT_HISTORY}
    new = {user: items[~trained_on[items]] for user, items in truths.items() if not trained_on[items].all()}

    def figures(wanted: dict[int, Ints], each: Sequence[Ints]) -> dict[str, float]:
        hits = Hits.of([each[user] for user in wanted], list(wanted.values()), max(ks))
        metrics = {"recall": hits.recall, "ndcg": hits.ndcg}
        return {f"{name}@{k}": float(metric(k).mean()) for k in ks for name, metric in metrics.items()}

    return {
        segment: {
            "users": len(wanted),
            "metrics": {name: figures(wanted, each) for name, each in lists.items() if wanted},
        }
        for segment, wanted in (("short_histories", short), ("new_items", new))
    }
