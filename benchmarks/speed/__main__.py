"""The search beside faiss on trained models: time against overlap with the exact top 200, on one thread.

    python -m benchmarks.speed [--items 1000000] [--reviews FOLDER] [--visits FOLDER] [--plot speed.png]

Models and faiss's indexes are kept in --folder, so a second run only measures. Empty it to train again.
"""

import argparse
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks.quality.scorers import network_alone
from benchmarks.speed import logs, sides
from benchmarks.speed.curves import (
    FINAL_ROUNDS,
    FIRST_ROUNDS,
    TARGETS,
    curve,
    fastest,
    finalists,
    time_in_turns,
)
from benchmarks.speed.plot import plot
from benchmarks.speed.trained import trained
from matchtree_core.schema.settings import Settings
from matchtree_trainer.fitting.tree import fit_tree


def whole_fit(dataset, settings):
    return fit_tree(dataset, settings).model


def compare(data, folder, most_for_hnsw):
    """By side, a curve for each of its fastest series."""
    ours = {"matchtree": data.tuned, "matchtree, untuned tree": data.untuned}
    offered = {name: sides.matchtree(model.scorer) for name, model in ours.items()}
    offered |= sides.faiss_sides(
        data.tuned.scorer, folder, data.tuned.scorer.tree.item_count <= most_for_hnsw
    )
    curves = {
        name: [curve(each, data.users, data.exact) for each in series] for name, series in offered.items()
    }
    curves, rng = {name: side for name, side in curves.items() if side}, np.random.default_rng(0)
    time_in_turns(chain(*curves.values()), data.users, FIRST_ROUNDS, rng)
    curves = {name: finalists(side) for name, side in curves.items()}
    time_in_turns(chain(*curves.values()), data.users, FINAL_ROUNDS, rng)
    return curves


def report(title, curves, beam):
    print(f"\n{title}\n\n| Side | Overlap | ms | Against matchtree | Setting |\n|---|---:|---:|---:|---|")
    for target in TARGETS:
        ours, _ = fastest(curves["matchtree"], target)
        for name, side in curves.items():
            ms, setting = fastest(side, target)
            print(f"| {name} | {target} | {ms:.3f} | {ms / ours:.2f} | {setting} |")
    print(f"\nThe model's own beam is {beam}.")
    for point in curves["matchtree"][0]:
        print(f"At {point.setting}: overlap {point.overlap:.3f} in {point.ms:.3f} ms", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--items", type=int, nargs="*", default=[10**6], help="sizes of generated catalogues")
    parser.add_argument("--reviews", type=Path, nargs="*", default=[], help="as for benchmarks.quality")
    parser.add_argument("--visits", type=Path, nargs="*", default=[], help="folders with a train.txt.gz")
    parser.add_argument("--most-for-hnsw", type=int, default=10**6, help="items; it is slow to build")
    parser.add_argument("--folder", type=Path, default=Path("benchmarks/runs/speed"))
    parser.add_argument("--plot", type=Path)
    arguments, results = parser.parse_args(), {}
    runs = [
        *((f"generated-{each}", partial(logs.generated, each), network_alone, 1) for each in arguments.items),
        *((each.name, partial(logs.reviews, each), whole_fit, None) for each in arguments.reviews),
        *((each.name, partial(logs.visits, each), whole_fit, 3) for each in arguments.visits),
    ]
    for name, load, train, epochs in runs:
        data = trained(load, train, Settings(epochs=epochs), arguments.folder / name)
        log = "a generated log" if name.startswith("generated") else name
        title = f"Trained on {log}, {data.tuned.scorer.tree.item_count:,} items"
        results[title] = compare(data, arguments.folder / name, arguments.most_for_hnsw)
        print(f"\nThe exact lists hold {len(np.unique(data.exact)):,} distinct items.")
        report(title, results[title], data.tuned.beam)
        if arguments.plot:
            plot(results, arguments.plot)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpool_limits(1):
        main()
