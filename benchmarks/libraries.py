"""Models of LensKit and RecTools, on the splits on which `served` measures matchtree.

They need older versions of numpy and pandas, so run this in the environment that `make peers` sets up.
A model's settings are chosen by NDCG@200 on a split of the training events, and it is then fitted on all of
them. SASRec tries up to `--epochs` passes, and prints each one's figure. `lightfm` is for new-items alone.
On the day of `news`, item-knn is fitted anew every ten minutes, with settings chosen on 3% of the
clicks a week earlier.
"""

import sys
import time
from copy import deepcopy
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from lenskit.als import ImplicitMFScorer
from lenskit.data import ItemList, from_interactions_df
from lenskit.knn import ItemKNNScorer
from lenskit.training import TrainingOptions
from lightfm import LightFM
from pytorch_lightning import seed_everything
from rectools.dataset import Dataset
from rectools.models import LightFMWrapperModel, SASRecModel

from benchmarks.support.tables import print_heading, print_row
from benchmarks.support.tasks import FIGURES, TASKS, K, day_of_news, figures, title_words
from matchtree_core.models.arrays import ranked
from matchtree_core.schema.records import DAY_MS
from matchtree_trainer.evaluation.metrics import Hits

VALIDATION_USERS = 1500
PATIENCE = 10
COLUMNS = ["user_id", "item_id", "timestamp"]
DAYS_AGO = (pl.col("timestamp").max() - pl.col("timestamp")) / DAY_MS


@dataclass(frozen=True)
class Split:
    events: pl.DataFrame
    """What a model is fitted on."""
    histories: pl.DataFrame
    """What it knows of the users who ask, oldest first."""
    truths: dict
    exclude_seen: bool
    items: pl.DataFrame | None = None
    """Where new items are ranked: every item's title, and whether it `is_new`."""

    def hits(self, lists):
        """`lists` maps users to items. One who got no list has no hit."""
        found = [np.array(lists.get(user, []), str) for user in self.truths]
        return Hits.of(found, [np.array(truth) for truth in self.truths.values()], K)


def split_for_test(task):
    events = task.events.select(COLUMNS)
    exclude_seen = task.bodies[0].get("exclude_seen", True)
    if "item_id" in task.bodies[0]:  # For what is bought together, each basket stands for a user.
        events = events.with_columns(user_id=pl.format("{} at {}", "user_id", "timestamp"))
    if "user_id" not in task.bodies[0]:
        users = [f"visitor-{number}" for number in range(len(task.bodies))]
        clicks = [body.get("history") or body["item_id"] for body in task.bodies]
        histories = pl.DataFrame({"user_id": users, "item_id": clicks}).explode("item_id")
        histories = histories.with_columns(timestamp=pl.int_range(pl.len()))
    else:
        users = [body["user_id"] for body in task.bodies]
        histories = pl.concat([events, task.later_events], how="diagonal")
        histories = histories.filter(pl.col("user_id").is_in(users)).sort("timestamp", maintain_order=True)
    return Split(events, histories, dict(zip(users, task.truths, strict=True)), exclude_seen)


def splits_of_new_items(task):
    """For validation, a tenth of the old items are new in turn, and the revealed events are the truth."""
    old = task.items.select("item_id", "title", is_new=False)
    events = pl.concat([task.events, task.later_events]).select(COLUMNS)
    items = pl.concat([old, task.later_items.with_columns(is_new=True)])
    test = replace(split_for_test(task), events=events, items=items)
    held = old.drop_nulls()["item_id"].sample(fraction=0.1, seed=0).to_list()
    is_held = pl.col("item_id").is_in(held)
    known = task.events.filter(~is_held)
    chosen = task.later_events.filter(is_held).join(known, on="user_id", how="semi")
    truths = {user: [item] for user, item in chosen.select("user_id", "item_id").rows()}
    return Split(known, known, truths, True, old.with_columns(is_new=is_held)), test


def splits_of_news(path, day, hours, share):
    """One for each step, fitted on the last hours before it. Each asking click stands for a user."""
    _, known, steps = day_of_news(path, day, 3)
    in_ms = pl.col("timestamp") * 1000
    rng = np.random.default_rng(0)
    for second, step in steps:
        recent = known.filter(pl.col("timestamp") >= second - 3600 * hours)
        clicks = pl.concat([known, step]).with_row_index("row")
        asked = clicks.tail(len(step)).filter(rng.random(len(step)) < share)
        earlier = clicks.join(asked.select("user_id", asker="row"), on="user_id", maintain_order="left")
        histories = earlier.filter(pl.col("row") < pl.col("asker"))
        histories = histories.with_columns(in_ms, user_id=pl.col("asker").cast(pl.String))
        truths = {str(row): [item] for row, item in asked.select("row", "item_id").rows()}
        if truths:
            yield Split(recent.with_columns(in_ms), histories, truths, True)
        known = pl.concat([known, step])


def split_for_validation(task, test):
    """The same kind of split, one step earlier."""
    events = test.events
    if "user_id" not in task.bodies[0]:
        is_held = pl.col("user_id").is_in(events["user_id"].unique(maintain_order=True).tail(5000).to_list())
        is_last = pl.col("item_id").cum_count(reverse=True).over("user_id") == 1
        fitted = events.filter(~is_held)
        longest = test.histories.group_by("user_id").len()["len"].max()
        known = events.filter(is_held, ~is_last).group_by("user_id", maintain_order=True).tail(longest)
        chosen = events.filter(is_held, is_last)
    elif len(task.later_events):
        fitted = known = events
        chosen = task.later_events
    else:
        fitted = known = events.filter(DAYS_AGO >= 7)
        chosen = events.filter(DAYS_AGO < 7)
    chosen = chosen.join(known, on="user_id", how="semi").group_by("user_id").agg(pl.col("item_id").unique())
    chosen = chosen.sort("user_id").sample(min(VALIDATION_USERS, len(chosen)), seed=0)
    histories = known.filter(pl.col("user_id").is_in(chosen["user_id"].to_list()))
    histories = histories.sort("timestamp", maintain_order=True)
    return Split(fitted, histories, dict(chosen.rows()), test.exclude_seen)


def splits_of(name, task):
    if name == "new-items":
        return splits_of_new_items(task)
    test = split_for_test(task)
    return split_for_validation(task, test), test


def ratings(events, half_life_days=np.inf):
    """A row for each user and item, with the decayed count of their events."""
    weighed = events.with_columns(rating=0.5 ** (DAYS_AGO / half_life_days))
    return weighed.group_by("user_id", "item_id", maintain_order=True).agg(pl.col("rating").sum())


def lenskit_lists(scorer, split, rated):
    """LensKit scores all items for each user's rows of `rated`."""
    items = ItemList.from_vocabulary(scorer.items)
    item_ids = items.ids().astype(str)
    numbers = dict(zip(item_ids, range(len(item_ids)), strict=True))
    number = pl.col("item_id").replace_strict(numbers, default=None)
    seen = dict(split.histories.with_columns(number).drop_nulls().group_by("user_id").agg("item_id").rows())
    known = rated.with_columns(number).drop_nulls().group_by("user_id").agg("item_id", "rating")
    lists = {}
    for user, own, weights in known.rows():
        history = ItemList(
            item_nums=np.array(own, np.int32), vocabulary=scorer.items, rating=np.array(weights)
        )
        scores = np.array(scorer(history, items).scores())
        if split.exclude_seen:
            scores[seen[user]] = np.nan
        scored = np.flatnonzero(~np.isnan(scores))
        lists[user] = item_ids[scored[ranked(scores[scored], K)]]
    return lists


def fitted_knn(split):
    scorer = ItemKNNScorer(feedback="implicit", save_nbrs=500, max_nbrs=100)
    scorer.train(from_interactions_df(ratings(split.events).to_pandas()))
    return scorer


def knn_lists(scorer, split, newest):
    return lenskit_lists(scorer, split, ratings(split.histories.group_by("user_id").tail(newest)))


def item_knn(validation, test, _epochs):
    """Cosine neighbours of the history's newest events."""
    tried = partial(knn_lists, fitted_knn(validation), validation)
    newest = max((1, 2, 3, 10, 100, 1000), key=lambda count: validated(validation, tried(count), count))
    return f"the newest {newest} events", knn_lists(fitted_knn(test), test, newest)


def item_knn_on_news(path):
    """A list is filled up with the most clicked of the same hours, as a new reader has no neighbours."""

    def replayed(day, setting, share=1):
        hours, newest = setting
        lists = {}
        truths = {}
        for step, split in enumerate(splits_of_news(path, day, hours, share)):
            near = knn_lists(fitted_knn(split), split, max(1, int(newest)))
            counts = split.events["item_id"].value_counts().sort("count", "item_id", descending=True)
            most_clicked = counts["item_id"].head(2 * K).to_list()
            histories = dict(split.histories.group_by("user_id").agg("item_id").rows())
            for user, truth in split.truths.items():
                seen = set(histories.get(user, ()))
                found = dict.fromkeys([*near.get(user, []), *most_clicked])
                lists[step, user] = [item for item in found if item not in seen][:K]
                truths[step, user] = truth
        return replace(split, truths=truths), lists

    best = climbed((1, 1), cache(lambda each: validated(*replayed("2017-10-09", each, 0.03), each)))
    return "the last {:g} hours, and the newest {:g} clicks".format(*best), *replayed("2017-10-16", best)


def implicit_als(validation, test, _epochs):
    """64 factors, on counts that decay with time."""

    def lists(split, setting):
        weight, penalty, half_life = setting
        scorer = ImplicitMFScorer(
            features=64, epochs=8, weight=weight, regularization=penalty, use_ratings=True
        )
        counts = from_interactions_df(ratings(split.events, half_life).to_pandas())
        scorer.train(counts, TrainingOptions(rng=0))
        return lenskit_lists(scorer, split, ratings(split.histories, half_life))

    best = climbed((10, 30, 30), cache(lambda each: validated(validation, lists(validation, each), each)))
    return "weight {:g}, penalty {:g}, half-life {:g} days".format(*best), lists(test, best)


def climbed(start, figure):
    """Triples each number of `start` in turn, or divides it by three, for as long as the figure rises."""
    best = start
    for place, factor in product(range(len(start)), (1 / 3, 3)):
        while True:
            other = (*best[:place], float(f"{best[place] * factor:.1g}"), *best[place + 1 :])
            if figure(other) <= figure(best):
                break
            best = other
    return best


def rectools_dataset(events, **features):
    table = events.select("user_id", "item_id", weight=1.0, datetime=pl.from_epoch("timestamp", "ms"))
    return Dataset.construct(table.to_pandas(), **features)


def rectools_lists(model, split):
    known = split.histories.filter(pl.col("item_id").is_in(list(model.data_preparator.get_known_item_ids())))
    found = model.recommend(
        known["user_id"].unique().to_list(), rectools_dataset(known), K, split.exclude_seen
    )
    return found.groupby("user_id")["item_id"].agg(list).to_dict()


def sasrec(validation, test, epochs):
    """Two layers of 64, with a softmax over all items. It stops after `PATIENCE` passes with no gain."""
    seed_everything(0)
    new_model = partial(SASRecModel, n_factors=64, n_heads=2, dropout_rate=0.5, session_max_len=20, lr=0.001)
    model = new_model()
    dataset = rectools_dataset(validation.events)
    history = []
    while len(history) < epochs and (not history or len(history) - np.argmax(history) <= PATIENCE):
        model.fit_partial(dataset, min_epochs=1, max_epochs=1)
        history.append(validated(validation, rectools_lists(model, validation), len(history) + 1))
        if np.argmax(history) == len(history) - 1:
            best = deepcopy(model.lightning_model.state_dict())
    passes = np.argmax(history) + 1
    if validation.events is test.events:
        model.lightning_model.load_state_dict(best)
    else:
        model = new_model(epochs=int(passes)).fit(rectools_dataset(test.events))
    return f"{passes} of {len(history)} passes", rectools_lists(model, test)


def lightfm(validation, test, _epochs):
    """WARP with 512 factors, and a feature for each word of a title."""

    def lists(split, setting):
        epochs, rate = setting
        words = split.items.select(
            id="item_id", feature=pl.lit("word"), value=pl.Series(title_words(split.items))
        )
        dataset = rectools_dataset(
            split.events,
            item_features_df=words.explode("value").drop_nulls().to_pandas(),
            cat_item_features=["word"],
        )
        inner = LightFM(no_components=512, learning_rate=rate, loss="warp", random_state=0)
        model = LightFMWrapperModel(inner, epochs=int(epochs)).fit(dataset)
        new_ids = split.items.filter("is_new")["item_id"].to_list()
        found = model.recommend(list(split.truths), dataset, K, False, new_ids)
        return found.groupby("user_id")["item_id"].agg(list).to_dict()

    best = climbed((10, 0.05), cache(lambda each: validated(validation, lists(validation, each), each)))
    return "{:g} passes, learning rate {:g}".format(*best), lists(test, best)


def validated(validation, lists, setting):
    figure = validation.hits(lists).ndcg(K).mean()
    print(
        f"{setting}: NDCG@{K} {figure:.4f} on validation, after {time.process_time():.0f} CPU s", flush=True
    )
    return figure


MODELS = {"item-knn": item_knn, "implicit-als": implicit_als, "sasrec": sasrec, "lightfm": lightfm}
ModelName = StrEnum("ModelName", list(MODELS))
SplitName = StrEnum(
    "SplitName", ["next-item", "visits", "groceries", "orders", "together", "new-items", "news"]
)


def main(model: ModelName, task: SplitName, data: Path, epochs: int = 200):
    if (model == "lightfm") != (task == "new-items") or (task == "news" and model != "item-knn"):
        sys.exit(f"{model} does not run on {task}.")
    if task == "news":
        setting, test, lists = item_knn_on_news(data)
    else:
        validation, test = splits_of(task, TASKS[task](data))
        setting, lists = MODELS[model](validation, test, epochs)
    print_heading("Model", *FIGURES, "Chosen on validation", "CPU s in all")
    print_row(model, *figures(test.hits(lists)), setting, f"{time.process_time():.0f}")
