"""Compare the tag models on Last.fm. Finished runs are kept in the output folder and not repeated."""

import argparse
import json
from functools import partial
from pathlib import Path

import torch

from benchmarks.tags import report, splits, towers
from benchmarks.tags.baselines import BASELINES
from benchmarks.tags.metrics import mrr, ranks


def tuned(baseline, split):
    setting, scores = max(baseline(split), key=lambda tried: mrr(ranks(tried[1], split, split.validation)))
    return {"setting": setting, "ranks": ranks(scores, split, split.test)}


def runs(split, caps):
    yield report.DEFAULT, partial(towers.default, split)
    for name, baseline in BASELINES.items():
        if not (split.hide_seen and name == "Replay own items"):
            yield name, partial(tuned, baseline, split)
    for preset, cap in caps.items():
        for model in report.MODELS:
            yield report.run_name(model, preset, cap), partial(towers.capped, split, model, preset, cap)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="user_taggedartists.dat of HetRec 2011's Last.fm set")
    parser.add_argument("out", type=Path, help="folder for the runs, tables.md and the plots")
    parser.add_argument("--splits", nargs="+", choices=report.SPLITS, default=list(report.SPLITS))
    parser.add_argument("--best-seconds", type=int, default=60, help="CPU cap for each model, best preset")
    parser.add_argument("--paper-seconds", type=int, default=90, help="the same for the paper's preset")
    args = parser.parse_args()
    torch.set_num_threads(1)
    caps = {"best": args.best_seconds, "paper": args.paper_seconds}
    args.out.mkdir(parents=True, exist_ok=True)

    results = {by: {} for by in args.splits}
    for by in args.splits:
        for name, run in runs(splits.load(args.data, by), caps):
            path = args.out / f"{by}, {name}.json"
            if not path.exists():
                path.write_text(json.dumps(run()))
            results[by][name] = json.loads(path.read_text())
            print(f"{by}: {name}: MRR {mrr(results[by][name]['ranks']):.4f}", flush=True)
        report.plot(results[by], by, caps, args.out / f"tags-convergence-{by}.png")
    (args.out / "tables.md").write_text(report.tables(results, caps))


if __name__ == "__main__":
    main()
