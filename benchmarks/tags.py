"""The tag models beside the paper's baselines and common ones, on Last.fm.

DATA is user_taggedartists.dat of HetRec 2011's set. `--best-seconds` and `--paper-seconds` cap each model's
CPU time with that preset. Finished rows and the plots are kept in `--out`, and a second run resumes.

Tags with under five uses are dropped, all items are ranked, and the baselines are tuned on validation data.
CCF is user-based filtering on clusters of tags, ACF the same on an autoencoder's codes, and CCS the cosine of
clusters of tags. ALS reads no tags.
"""

import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from scipy import stats
from scipy.sparse import csr_array

from benchmarks.support.models import use_one_thread
from benchmarks.support.tables import print_heading, print_row, remembered
from benchmarks.support.tag_baselines import BASELINES
from matchtree_core.schema.settings import Settings
from matchtree_trainer.tags.examples import TagExamples, item_profiles, user_profiles
from matchtree_trainer.tags.fitting import fit_tags
from matchtree_trainer.tags.learner import TagLearner
from matchtree_trainer.tags.recipes import RECIPES

DEFAULT = "matchtree default"
MODELS = ("dspr", "hdlpr", "hdlpr-ns")
PAPERS_BASELINES = ("CCS", "CCF", "ACF")
SPLITS = {"pair": "Split by pair", "assignment": "The paper's split, by assignment"}
MIN_TAG_USES = 5
TRAINING = 0.8
VALIDATION = 0.85
"""A draw below the first trains, one below the second validates, and the rest test."""
YEAR_MS = 365 * 86_400_000
CHECK_GROWTH = 1.4
"""Validation runs at steps that grow by this factor, so every model is checked at the same passes."""


@dataclass
class TagSplit:
    """Users, items and tags are numbered from zero; their ids in `events` are those numbers as text."""

    events: pl.DataFrame
    user_tags: csr_array
    item_tags: csr_array
    user_items: csr_array
    """Training assignments of each pair, counted."""
    validation: csr_array
    test: csr_array
    hide_seen: bool


def load(path, by):
    rows = np.loadtxt(path, skiprows=1, dtype=np.int64, usecols=(0, 1, 2))
    rows = rows[np.bincount(rows[:, 2])[rows[:, 2]] >= MIN_TAG_USES]
    users, items, tags = (np.unique(column, return_inverse=True)[1] for column in rows.T)
    rng = np.random.default_rng(0)
    pairs = np.unique(users * (items.max() + 1) + items, return_inverse=True)[1]
    pair_draws = rng.random(pairs.max() + 1)[pairs]
    draws = pair_draws if by == "pair" else rng.random(len(rows))
    trains = draws < TRAINING

    def counts(left, right, chosen):
        shape = (left.max() + 1, right.max() + 1)
        return csr_array((np.ones(chosen.sum(), np.float32), (left[chosen], right[chosen])), shape=shape)

    # Times are spread over a year, so that popularity is counted as a live service would count it.
    times = 1_300_000_000_000 + (pair_draws * YEAR_MS).astype(np.int64)
    events = (
        pl.DataFrame({"user_id": users, "item_id": items, "tags": tags, "timestamp": times})
        .filter(trains)
        .cast({"user_id": pl.String, "item_id": pl.String, "tags": pl.String})
        .group_by("user_id", "item_id", "timestamp", maintain_order=True)
        .agg("tags")
        .with_columns(type=pl.lit("tag"))
    )
    return TagSplit(
        events,
        user_tags=counts(users, tags, trains),
        item_tags=counts(items, tags, trains),
        user_items=counts(users, items, trains),
        validation=counts(users, items, ~trains & (draws < VALIDATION)).astype(bool),
        test=counts(users, items, draws >= VALIDATION).astype(bool),
        hide_seen=by == "pair",
    )


def ranks(scores, split, truth):
    """For each user with a true item, the ranks of those items among all. `scores` is (users, items).

    A user with no training data gets the most popular items, as from the API. Ties fall in a random order.
    """

    def items_of(user, pairs):
        return pairs.indices[pairs.indptr[user] : pairs.indptr[user + 1]]

    popularity = split.user_items.astype(bool).sum(axis=0).astype(np.float32)
    order = np.random.default_rng(0).permutation(len(popularity))
    found = []
    for user in np.flatnonzero(np.diff(truth.indptr)):
        seen = items_of(user, split.user_items)
        wanted = items_of(user, truth)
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


def scores_of(split):
    """A function from a model to its (users, items) scores, by the calls that the API makes."""
    items = item_profiles(split.events, [])
    users = user_profiles(split.events, [])
    cells = np.ix_(np.array(users.user_ids, int), np.array(items.item_ids, int))

    def scores(model):
        queries = np.stack([*map(model.user_vector, users.profiles, users.touched)])
        table = np.zeros(split.user_items.shape, np.float32)
        table[cells] = queries @ model.item_vectors(items.profiles, items.users, items.item_ids).T
        return table

    return scores


def measure_default(split):
    """As `matchtree train` fits it: it holds back its own validation pairs, then refits."""
    began = time.process_time()
    fit = fit_tags(split.events, [], Settings())
    setting = f"{time.process_time() - began:.0f} s in all"
    return {"setting": setting, "ranks": ranks(scores_of(split)(fit.bundle.model), split, split.test)}


def measure_baseline(baseline, split):
    setting, scores = max(baseline(split), key=lambda tried: mrr(ranks(tried[1], split, split.validation)))
    return {"setting": setting, "ranks": ranks(scores, split, split.test)}


def measure_capped(model, preset, cap, split):
    """Trains for `cap` seconds of CPU, and tests the checkpoint with the best validation MRR."""
    settings = Settings(tag_model=model, preset=preset)
    learner = TagLearner(TagExamples(split.events, [], RECIPES[preset], settings.min_tag_uses), settings)
    scores = scores_of(split)
    curve = []
    seconds = 0
    next_check = 5
    while seconds < cap:
        began = time.process_time()
        learner.step()
        seconds += time.process_time() - began
        if learner.steps >= next_check or seconds >= cap:
            next_check *= CHECK_GROWTH
            table = scores(learner.model())
            quality = mrr(ranks(table, split, split.validation))
            if all(quality > point["mrr"] for point in curve):
                best_passes = learner.passes
                best_table = table
            curve.append({"passes": learner.passes, "seconds": seconds, "mrr": quality})
    setting = f"pass {best_passes:.2f} of {learner.passes:.2f}"
    return {"setting": setting, "ranks": ranks(best_table, split, split.test), "curve": curve}


def name_of(model, preset, cap):
    return f"{model.upper()}, {preset} preset, {cap} s"


def planned_rows(split, caps):
    yield DEFAULT, measure_default
    for name, baseline in BASELINES.items():
        if not (split.hide_seen and name == "Replay own items"):
            yield name, partial(measure_baseline, baseline)
    for preset, cap in caps.items():
        for model in MODELS:
            yield name_of(model, preset, cap), partial(measure_capped, model, preset, cap)


def print_quality(results):
    def p_value(name, other):
        """Of a two-sided paired t-test. The unit is the user, since one user's pairs are dependent."""
        if name == other:
            return ""
        p = stats.ttest_rel(*(reciprocal_sums(results[each]["ranks"]) for each in (name, other))).pvalue
        return "<0.001" if p < 0.001 else f"{p:.3f}"

    rival = max(PAPERS_BASELINES, key=lambda name: mrr(results[name]["ranks"]))
    print_heading(
        "Model", "R@10", "MRR", "p, against the default", f"p, against {rival}", "Chosen on validation"
    )
    for name, result in results.items():
        recall = np.mean([np.mean(np.array(each) <= 10) for each in result["ranks"]])
        p_values = [p_value(name, other) for other in (DEFAULT, rival)]
        print_row(name, f"{recall:.3f}", f"{mrr(result['ranks']):.4f}", *p_values, result["setting"])


def print_efficiency(results, caps):
    """When each model first comes within 5% of the best validation MRR that DSPR reached under the cap."""
    print_heading("Model", "Seconds a pass", "Best validation MRR", "Passes to 95% of DSPR's best", "Seconds")
    for preset, cap in caps.items():
        curves = {model: results[name_of(model, preset, cap)]["curve"] for model in MODELS}
        goal = 0.95 * max(point["mrr"] for point in curves["dspr"])
        for model, curve in curves.items():
            reached = next((point for point in curve if point["mrr"] >= goal), None)
            print_row(
                f"{model.upper()}, {preset} preset",
                f"{curve[-1]['seconds'] / curve[-1]['passes']:.1f}",
                f"{max(point['mrr'] for point in curve):.4f}",
                f"{reached['passes']:.2f}" if reached else "not reached",
                f"{reached['seconds']:.1f}" if reached else "not reached",
            )


def plot(results, title, caps, path):
    figure = Figure(figsize=(9, 6), layout="constrained")
    figure.suptitle(f"Last.fm. {title}")
    for row, (preset, cap) in zip(figure.subplots(len(caps), 2, sharey="row"), caps.items(), strict=True):
        for axes, (x, label) in zip(row, (("passes", "Passes"), ("seconds", "CPU seconds")), strict=True):
            for model in MODELS:
                curve = results[name_of(model, preset, cap)]["curve"]
                axes.plot([at[x] for at in curve], [at["mrr"] for at in curve], ".-", label=model.upper())
            axes.set(xscale="log", xlabel=label, title=f"{preset} preset, capped at {cap} s")
            axes.grid(alpha=0.3)
        row[0].set_ylabel("Validation MRR")
        row[0].legend()
    figure.savefig(path, dpi=100)


def main(
    data: Path, best_seconds: int = 60, paper_seconds: int = 90, out: Path = Path("benchmarks/runs/tags")
):
    use_one_thread()
    caps = {"best": best_seconds, "paper": paper_seconds}
    for by, title in SPLITS.items():
        split = load(data, by)
        results = {}
        print(f"\n### {title}\n")
        for name, measure in planned_rows(split, caps):
            results[name] = remembered(out / f"{by}, {name}.json", partial(measure, split))
            print(f"{name}: MRR {mrr(results[name]['ranks']):.4f}", flush=True)
        print_quality(results)
        print_efficiency(results, caps)
        plot(results, title, caps, out / f"tags-convergence-{by}.png")
