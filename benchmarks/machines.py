"""Recall after training as two machines on loopback, beside that after training as one.

DATA is Amazon Beauty's folder. It trains on all but each user's last item, and predicts that. The second
machine reads its shards from the shared folder. Signals are off, since rank 0 learns them alone and they
would hide a difference.
"""

from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.support.deployment import PATIENCE_S, deployed, wait_until_serving
from benchmarks.support.tables import print_heading, print_row
from benchmarks.support.tasks import next_item
from matchtree_core.registry.versions import Registry
from tests.support.torchrun import torchrun

CUTS = (10, 200)


def recalls(deployment, task, machines, seed):
    settings = deployment.settings.model_copy(update={"seed": seed})
    for status, output in torchrun(
        [settings] * machines, "-m", "matchtree", "train", "--force", seconds=PATIENCE_S
    ):
        assert status == 0, output
    metrics = Registry(settings).active_manifest().metrics["tree"]
    assert metrics["machines"] == machines and metrics["shards"] > 1
    with deployment.running("serve") as http:
        wait_until_serving(http)
        hits = task.hits(task.lists_from(http))
    return [hits.recall(k).mean() for k in CUTS]


def main(data: Path, seeds: int = 3, epochs: float = 2, users: int = 5000):
    task = next_item(data).first(users)
    known = pl.concat([task.events, task.later_events])
    with deployed(epochs=epochs, live_signals=False, shard_events=len(known) // 3 + 1) as deployment:
        deployment.stock(task.items, known)
        one = np.array([recalls(deployment, task, 1, seed) for seed in range(seeds)])
        two = np.array([recalls(deployment, task, 2, seed) for seed in range(seeds)])
    errors = np.sqrt((one.var(axis=0, ddof=1) + two.var(axis=0, ddof=1)) / seeds)
    print_heading("", "One machine", "Two", "Standard error of the difference")
    for k, *figures in zip(CUTS, one.mean(axis=0), two.mean(axis=0), errors, strict=True):
        print_row(f"Recall@{k}", *(f"{figure:.4f}" for figure in figures))
