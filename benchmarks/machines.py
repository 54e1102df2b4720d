"""Recall after training as two machines on loopback, beside that after training as one.

    python -m benchmarks.machines FOLDER    # laid out as for benchmarks.quality

It trains on all but each user's last item, and predicts that. The second machine reads its shards from the
shared folder. Signals are off, since rank 0 learns them alone and they would hide a difference.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.quality.split import as_logged
from benchmarks.served.tasks import next_item
from matchtree_core.models.version import load_version
from matchtree_core.registry.versions import Registry
from matchtree_core.schema.items import ItemRecord
from matchtree_core.schema.settings import Settings
from matchtree_core.storage.eventlog.archive import catch_up
from matchtree_core.storage.eventlog.log import EventLog
from matchtree_trainer.data.dataset import Dataset
from matchtree_trainer.data.holdout import last_events
from matchtree_trainer.evaluation.validation import Validation
from tests.support.posting import store_rows
from tests.support.redis_server import RedisServer
from tests.support.stored import changed
from tests.support.torchrun import torchrun

KS = (10, 200)


def recalls(settings, machines, validation):
    """(K, users), of a model that `matchtree train` makes."""
    for status, printed in torchrun([settings] * machines, "matchtree", "train", "--force", seconds=7200):
        assert status == 0, printed
    registry = Registry(settings)
    manifest = registry.active_manifest()
    assert manifest.metrics["tree"]["machines"] == machines and manifest.metrics["tree"]["shards"] > 1
    hits = validation.outcome(load_version(registry, manifest.version, "cpu").tree).hits
    return np.array([hits.recall(k) for k in KS])


def main(options):
    task = next_item(options.data)
    known = pl.concat([task.events, task.later_events])
    answers = {body["user_id"]: item_id for body, (item_id,) in zip(task.bodies, task.truths, strict=True)}
    tested = task.later_events.with_columns(
        pl.col("timestamp") + 1, item_id=pl.col("user_id").replace_strict(answers)
    )
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder, "redis")) as redis:
        settings = Settings(
            redis_url=redis.url,
            data_dir=Path(folder, "data"),
            epochs=options.epochs,
            live_signals=False,
            shard_events=len(known) // 3 + 1,
        )
        store_rows(settings, known.to_dicts(), task.items)
        catch_up(settings)
        everything = pl.concat([EventLog(settings).events(), as_logged(tested)], how="diagonal")
        dataset = Dataset.of(everything, [ItemRecord(**each) for each in task.items], {})
        held = last_events(dataset, np.random.default_rng(0))
        cases = held.cases[: options.users]
        validation = Validation(dataset.catalogue_after(held.train), cases, held.exclude_seen, settings.beam)

        print(f"{len(known):,} events, {len(cases):,} tested users, --epochs {options.epochs}\n")
        print("| Seed | Machines | Recall@10 | Recall@200 |\n|---|---|---|---|")
        runs = {1: [], 2: []}
        for seed in range(options.seeds):
            for machines, own in runs.items():
                own.append(recalls(changed(settings, seed=seed), machines, validation))
                print(f"| {seed} | {machines} |", *(f"{each:.4f} |" for each in own[-1].mean(1)), flush=True)

    one, two = (np.array(own).mean(axis=2) for own in runs.values())  # (seeds, K)
    errors = np.sqrt((one.var(axis=0, ddof=1) + two.var(axis=0, ddof=1)) / options.seeds)
    for k, a, b, error in zip(KS, one.mean(axis=0), two.mean(axis=0), errors, strict=True):
        print(f"\nRecall@{k}: {a:.4f} by one, {b:.4f} by two; {b - a:+.4f}, standard error {error:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3, choices=range(2, 11))
    parser.add_argument("--epochs", type=float, default=2.0)
    parser.add_argument("--users", type=int, default=5000)
    main(parser.parse_args())
