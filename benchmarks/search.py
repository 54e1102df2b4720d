"""The search beside faiss, ScaNN and SymphonyQG: time against overlap with the exact top 200, on one thread.

`--items` is the size of a generated shop, or 0 for none. `--reviews` names Amazon Beauty's folder, and
`--visits` one with a train.txt.gz. Models and the rivals' indexes are kept in `--keep`, so a second
run only measures. Empty it to train again.
"""

import gc
import mmap
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import orjson

from benchmarks.support import tasks
from benchmarks.support.models import dataset_of, generated_dataset, scorer_alone, use_one_thread
from benchmarks.support.tables import print_heading, print_row
from benchmarks.support.vector_indexes import K, in_fewer_dimensions, ladder, rivals
from matchtree_core.indexes.tree import TreeIndex
from matchtree_core.models.arrays import best
from matchtree_core.models.tree_model import TreeModel
from matchtree_core.pipeline.lookup import look_up
from matchtree_core.pipeline.queries import Query
from matchtree_core.registry.model_files import dump_arrays, dump_json, map_arrays
from matchtree_core.schema.settings import Settings
from matchtree_core.search.eligibility import Eligibility
from matchtree_core.search.searchable import Searchable
from matchtree_core.search.top_k import top_k
from matchtree_trainer.fitting.search import BEAMS, tuned_for_search
from matchtree_trainer.fitting.tree import fit_tree

ASKED_USERS = 300
TARGETS = (0.95, 0.99)
LOWEST = 0.8
HIGHEST = 0.995
"""The overlaps between which a series is timed."""
SLOWEST_MS = 1.5
PATIENCE = 3
"""Settings in a row that may gain nothing."""
FINALISTS = 2
"""Of each side and target, the series that are timed again for the table."""
FIRST_ROUNDS = 1
FINAL_ROUNDS = 11
SECONDS_A_TURN = 0.015


@dataclass
class Point:
    setting: str
    search: Callable
    overlap: float
    turns: list[float] = field(default_factory=list)

    @property
    def ms(self):
        return float(np.median(self.turns))


def whole_fit(dataset, settings):
    return fit_tree(dataset, settings).model


def kept(path, make):
    """The model that `make()` gave on the first run, mapped from its file as a served model is."""
    config = path.with_suffix(".json")
    arrays = path.with_suffix(".safetensors")
    if not config.exists():
        began = time.process_time()
        model = make()
        print(f"Made the {path.name} model in {time.process_time() - began:.0f} s.", flush=True)
        arrays.write_bytes(dump_arrays(model.arrays()))
        config.write_bytes(dump_json(model.config()))
    with arrays.open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    return TreeModel.restore(orjson.loads(config.read_bytes()), dict(map_arrays(content)))


def users_to_ask(model, dataset, settings):
    """(U, D). The tuning takes its users from the front of the same order, and has not seen these."""
    order = np.random.default_rng(settings.seed).permutation(len(dataset.user_ids))
    index = TreeIndex.of(model, dataset.catalogue_after(dataset.timeline))
    records = dataset.histories(dataset.timeline, order[-ASKED_USERS:])
    inputs = [look_up(Query(), each, index.catalogue, None, ()).inputs_for(index) for each in records]
    return np.array([model.scorer.user_vector(each.history) for each in inputs])


def tree_series(scorer, users):
    count = scorer.tree.item_count
    searchable = Searchable.of(scorer, np.arange(count), np.zeros(count, np.float32))
    everything = Eligibility.of(searchable.tree, np.ones(count, bool))
    searchable.compile()
    users = list(users)

    def search(beam, user):
        return top_k(searchable.by_vector(users[user]), everything, beam, K).items

    return {f"beam {beam}": partial(search, beam) for beam in ladder(25, BEAMS[-1])}


def curve(series, exact):
    """A series' points, until it reaches HIGHEST, gains no more, or has become far too slow."""
    points = []
    for user in range(ASKED_USERS):  # The first calls read the index from the disk, and may compile.
        next(iter(series.values()))(user)
    for setting, search in series.items():
        began = time.thread_time()
        lists = [search(user) for user in range(ASKED_USERS)]
        ms = 1000 * (time.thread_time() - began) / ASKED_USERS
        shared = [top.intersection(found.tolist()) for found, top in zip(lists, exact, strict=True)]
        overlap = np.mean([len(each) for each in shared]) / K
        points.append(Point(setting, search, overlap))
        has_stalled = len(points) > PATIENCE and overlap < points[-1 - PATIENCE].overlap + 0.001
        if overlap >= HIGHEST or has_stalled or ms > SLOWEST_MS:
            break
    return [point for point, following in pairwise(points) if following.overlap > LOWEST] + points[-1:]


def time_in_turns(sides, rounds, rng):
    """In CPU time. A turn asks no user twice, so a large index is met out of the cache."""
    points = [point for curves in sides.values() for point in chain(*curves)]
    for point in points:
        point.turns.clear()
    for _ in range(rounds):
        for place in rng.permutation(len(points)):
            point = points[place]
            groups = rng.permutation(ASKED_USERS).reshape(30, -1).tolist()
            asked = 0
            began = time.thread_time()
            while groups and time.thread_time() - began < SECONDS_A_TURN:
                for user in groups.pop():
                    point.search(user)
                    asked += 1
            point.turns.append(1000 * (time.thread_time() - began) / asked)


def fastest(curves, overlap):
    """The least time for this overlap or more, and its setting: of a point, or on the line from the last."""
    reached = [(point.ms, point.setting) for point in chain(*curves) if point.overlap >= overlap]
    reached += [
        (np.interp(overlap, [low.overlap, high.overlap], [low.ms, high.ms]), high.setting)
        for points in curves
        for low, high in pairwise(points)
        if low.overlap < overlap <= high.overlap
    ]
    return min(reached, default=(np.inf, f"none within {SLOWEST_MS} ms"))


def finalists(curves):
    places = set()
    for target in TARGETS:
        times = [fastest([points], target)[0] for points in curves]
        places.update(np.argsort(times, kind="stable")[:FINALISTS].tolist())
    return [curves[place] for place in sorted(places)]


def compare(read, train, settings, folder):
    """Prints a table. `read()` gives the data set."""
    folder.mkdir(parents=True, exist_ok=True)
    model = kept(folder / "tuned", lambda: tuned_for_search(train(read(), settings), read(), settings).model)
    if not (folder / "users.npy").exists():
        np.save(folder / "users.npy", users_to_ask(model, read(), settings))
    users = np.load(folder / "users.npy")
    vectors = model.scorer.item_vectors
    biases = model.scorer.biases[-1]
    scores = (vectors @ some.T + biases[:, None] for some in np.array_split(users, 10))
    exact = [set(best(column, K).tolist()) for block in scores for column in block.T]
    offered = {"matchtree": [tree_series(model.scorer, users)]}
    offered |= rivals(*in_fewer_dimensions(vectors, biases, users), folder)

    rng = np.random.default_rng(0)
    sides = {name: [curve(series, exact) for series in side] for name, side in offered.items()}
    time_in_turns(sides, FIRST_ROUNDS, rng)
    sides = {name: finalists(curves) for name, curves in sides.items()}
    time_in_turns(sides, FINAL_ROUNDS, rng)

    listed = len(set().union(*exact))
    print(f"\n{folder.name}: {len(vectors):,} items, of which {listed:,} are in exact lists.")
    print(f"The model's own beam is {model.beam}.")
    print_heading("Side", "Overlap", "ms", "Times matchtree's", "Setting")
    for target in TARGETS:
        ours, _ = fastest(sides["matchtree"], target)
        for name, curves in sides.items():
            ms, setting = fastest(curves, target)
            print_row(name, target, f"{ms:.3f}", f"{ms / ours:.2f}", setting)


def logs(items, reviews, visits):
    """Yields a name, what reads the data set, how its model is trained, and for how many passes."""

    def read(task_of, folder):
        task = task_of(folder)
        return dataset_of(task.items, task.events)

    if items:
        yield f"generated-{items}", partial(generated_dataset, items), scorer_alone, 1
    if reviews:
        yield reviews.name, partial(read, tasks.titled, reviews), whole_fit, None
    if visits:
        yield visits.name, partial(read, tasks.visits, visits), whole_fit, None


def main(
    items: int = 1_000_000,
    reviews: Path | None = None,
    visits: Path | None = None,
    keep: Path = Path("benchmarks/runs/search"),
):
    use_one_thread()
    gc.disable()  # A full collection would last as long as several turns.
    for name, read, train, epochs in logs(items, reviews, visits):
        compare(cache(read), train, Settings(epochs=epochs), keep / name)
