"""Every scorer and tree beside its peers, on Amazon Beauty's next item.

DATA is that set's folder, and `--users` the size of the tested sample. `--scale` multiplies the short budgets
of training. Finished rows and the plots are kept in `--out`, and a second run resumes.

The peers' settings are chosen on the users' second last items, and every model is tested on the last.
"""

import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from scipy.sparse import csr_matrix

from benchmarks.support.models import dataset_of, scorer_alone, use_one_thread
from benchmarks.support.peers import PEERS
from benchmarks.support.tables import print_heading, print_row, remembered
from benchmarks.support.tasks import K, next_item
from matchtree_core.models.arrays import ranked
from matchtree_core.models.version import Version
from matchtree_core.pipeline.pipeline import Pipeline
from matchtree_core.pipeline.queries import Query
from matchtree_core.schema.records import UserRecord
from matchtree_core.schema.settings import Settings
from matchtree_trainer.data.dataset import Dataset
from matchtree_trainer.evaluation.metrics import Hits
from matchtree_trainer.fitting.search import tuned_for_search
from matchtree_trainer.fitting.tree import fit_tree

NETWORKS = ("attention-dnn", "dnn", "product-dnn", "hierarchical-softmax")
TREES = ("random", "category", "learnt")
ON_EVERY_TREE = (("sequence", "best"), ("product-dnn", "paper"))
DEFAULT = "sequence, as shipped"
SEQUENCE_EPOCHS = 3
NETWORK_EPOCHS = {"best": 0.5, "paper": 1}
DECAYS = (1.0, 0.7, 0.5, 0.3)
"""Of an event's weight in a history, with each step back. Tuned with a peer's own settings."""
VALIDATION_USERS = 1500
EXHAUSTIVE_USERS = 400


@dataclass(frozen=True)
class Split:
    train: Dataset
    revealed: Dataset
    """The same items, with the second last events too."""
    users: list[UserRecord]
    """The sample's revealed histories, whose last event is validation's answer."""
    answers: list
    """The indices of each one's last item."""

    @classmethod
    def of(cls, task):
        revealed = pl.concat([task.events, task.later_events])
        histories = revealed.partition_by("user_id", as_dict=True)
        users = []
        for body in task.bodies:
            own = histories[body["user_id"],]
            count = len(own)
            users.append(UserRecord([*own["item_id"]], ["view"] * count, [*own["timestamp"]], [None] * count))
        train = dataset_of(task.items, task.events)
        answers = [train.vocabularies.items.indices(truth) for truth in task.truths]
        return cls(train, dataset_of(task.items, revealed), users, answers)

    def figures(self, lists):
        """For the first users, as many as there are lists."""
        hits = Hits.of(lists, self.answers[: len(lists)], K)
        columns = {"recall@10": hits.recall(10), "ndcg@10": hits.ndcg(10), "recall@200": hits.recall(K)}
        return {name: float(values.mean()) for name, values in columns.items()}


def as_shipped(dataset, settings):
    """What `matchtree train` does."""
    return tuned_for_search(fit_tree(dataset, settings).model, dataset, settings).model


def measure_scorer(train, settings, split):
    """Asks through the pipeline that serves."""
    began = time.process_time()
    model = train(split.train, settings)
    seconds = time.process_time() - began
    catalogue = split.revealed.catalogue_after(split.revealed.timeline)
    pipeline = Pipeline.of(catalogue, Version(model), settings.beam)
    query = Query(k=K)

    def lists(beam, count=None):
        run = replace(pipeline, beam=beam).run
        return [run(query, user).items for user in split.users[:count]]

    began = time.process_time()
    served = lists(settings.beam)
    milliseconds = 1000 * (time.process_time() - began) / len(served)
    narrow = lists(K, EXHAUSTIVE_USERS)
    exact = lists(split.train.item_count, EXHAUSTIVE_USERS)

    def overlap(found):
        return float(np.mean([np.isin(*pair).mean() for pair in zip(exact, found, strict=False)]))

    return split.figures(served) | {
        "seconds": seconds,
        "ms": milliseconds,
        "overlap": overlap(served),
        "narrow overlap": overlap(narrow),
        "narrow recall": split.figures(narrow)["recall@200"],
        "exhaustive recall": split.figures(exact)["recall@200"],
    }


def peer_lists(scores, histories, decay, item_count):
    lengths = [len(items) for items in histories]
    weights = np.concatenate([decay ** np.arange(length, dtype=np.float32)[::-1] for length in lengths])
    starts = np.cumsum([0, *lengths])
    rows = csr_matrix((weights, np.concatenate(histories), starts), (len(lengths), item_count))
    # The noise orders ties, of which a neighbour model has thousands, and on which selection is slow.
    noise = np.random.default_rng(0).random(item_count, np.float32) * 1e-12
    lists = []
    for row, seen in zip(scores(rows), histories, strict=True):
        row += noise
        row[seen] = -np.inf
        lists.append(ranked(row, K))
    return lists


def measure_peer(peer, split):
    """Chooses by NDCG@200 on the second last items, as matchtree's own validation does, then tests once."""
    timeline = split.train.timeline
    item_count = split.train.item_count
    shape = (timeline.users.max() + 1, item_count)
    counts = csr_matrix((np.ones(len(timeline), np.float32), (timeline.users, timeline.items)), shape)
    histories = [split.train.vocabularies.items.indices(user.item_ids) for user in split.users]
    earlier = [items[:-1] for items in histories[:VALIDATION_USERS]]
    answers = [items[-1:] for items in histories[:VALIDATION_USERS]]

    def tries():
        began = time.process_time()
        for setting, scores in peer(counts):
            seconds = time.process_time() - began
            for decay in DECAYS if setting else DECAYS[:1]:
                quality = Hits.of(peer_lists(scores, earlier, decay, item_count), answers, K).ndcg(K).mean()
                yield quality, setting, scores, decay, seconds
            began = time.process_time()

    _, setting, scores, decay, seconds = max(tries(), key=lambda tried: tried[0])
    figures = split.figures(peer_lists(scores, histories, decay, item_count))
    return figures | {"seconds": seconds, "setting": setting and f"{setting}, decay {decay}"}


def name_of(scorer, preset, tree="learnt"):
    return f"{scorer}, {preset} preset" + ("" if tree == "learnt" else f", {tree} tree")


def planned_rows(scale):
    """Each row's name, and a function from the split to its figures."""
    rows = {DEFAULT: partial(measure_scorer, as_shipped, Settings())}
    recipes = [(scorer, preset, tree) for scorer, preset in ON_EVERY_TREE for tree in TREES]
    recipes += [(network, preset, "learnt") for preset in NETWORK_EPOCHS for network in NETWORKS]
    for scorer, preset, tree in recipes:
        epochs = SEQUENCE_EPOCHS if scorer == "sequence" else NETWORK_EPOCHS[preset]
        settings = Settings(scorer=scorer, preset=preset, tree=tree, epochs=scale * epochs)
        rows[name_of(scorer, preset, tree)] = partial(measure_scorer, scorer_alone, settings)
    return rows | {name: partial(measure_peer, peer) for name, peer in PEERS.items()}


def print_tables(results):
    def print_table(names, columns):
        print_heading("Model", *columns)
        for name in names:
            print_row(name, *(cell.format_map(results[name]) for cell in columns.values()))

    ours = [name for name in results if name not in PEERS]
    quality = {"Recall@10": "{recall@10:.3f}", "NDCG@10": "{ndcg@10:.3f}", "Recall@200": "{recall@200:.3f}"}
    quality["Training, s"] = "{seconds:.0f}"
    print_table(ours, quality | {"Search, ms": "{ms:.1f}"})
    print_table(PEERS, quality | {"Chosen on validation": "{setting}"})
    beams = {"Overlap, beam 400": "{overlap:.1%}", "Overlap, beam 200": "{narrow overlap:.1%}"}
    beams["Recall@200, beam 200 / exhaustive"] = "{narrow recall:.3f} / {exhaustive recall:.3f}"
    print_table(ours, beams)


def plot_models(results, users, path):
    groups = {
        "Default": [DEFAULT],
        "Best preset, short budget": [name_of(scorer, "best") for scorer in ("sequence", *NETWORKS)],
        "Paper preset, short budget": [name_of(network, "paper") for network in NETWORKS],
        "Peers": list(PEERS),
    }
    figure = Figure(figsize=(10, 5), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, metric in zip(panels, ("recall@200", "recall@10"), strict=True):
        for group, names in groups.items():
            shares = np.array([results[name][metric] for name in names])
            axes.barh(names, shares, xerr=1.96 * np.sqrt(shares * (1 - shares) / users), label=group)
        axes.set_xlabel(f"{metric.capitalize()}, with 95% intervals")
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(groups))
    figure.savefig(path, dpi=100)


def plot_trees(results, path):
    titles = {"recall@200": "Recall@200", "narrow overlap": "Share of the exhaustive top 200 at beam 200"}
    figure = Figure(figsize=(10, 3.5), layout="constrained")
    for axes, (metric, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for scorer, preset in ON_EVERY_TREE:
            values = [results[name_of(scorer, preset, tree)][metric] for tree in TREES]
            axes.plot([f"{tree} tree" for tree in TREES], values, "o-", label=name_of(scorer, preset))
        axes.set(title=title, ylim=(0, 1.1 * axes.dataLim.ymax))
        axes.margins(x=0.15)
        axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=100)


def main(data: Path, users: int = 3000, scale: float = 1, out: Path = Path("benchmarks/runs/scorers")):
    use_one_thread()
    split = Split.of(next_item(data).first(users))
    folder = out / f"{data.resolve().name}-{users}-users-scale-{scale:g}"
    results = {}
    for name, measure in planned_rows(scale).items():
        results[name] = remembered(folder / f"{name}.json", partial(measure, split))
        print(f"{name}: Recall@200 {results[name]['recall@200']:.3f}", flush=True)
    print_tables(results)
    plot_models(results, len(split.users), folder / "quality-models.png")
    plot_trees(results, folder / "quality-trees.png")
