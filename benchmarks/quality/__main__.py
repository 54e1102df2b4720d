"""Run every scorer and peer on one data set. Finished rows are kept in the output folder and not repeated."""

import argparse
import json
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from benchmarks.quality import report
from benchmarks.quality.rows import rows
from benchmarks.quality.split import load


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quality", description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with NAME.txt and NAME_item2attributes.json")
    parser.add_argument(
        "--out", type=Path, default=Path("benchmarks/runs"), help="for rows, tables and plots"
    )
    parser.add_argument("--users", type=int, default=3000, help="test a seeded sample of this many")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the short budgets")
    parser.add_argument("--only", default="", help="run just the rows whose name holds this text")
    args = parser.parse_args()
    torch.set_num_threads(1)
    threadpool_limits(1)
    split, planned = load(args.data, args.users), rows(args.scale)
    out = args.out / f"quality-{args.data.resolve().name}-{args.users}-users-scale-{args.scale:g}"
    out.mkdir(parents=True, exist_ok=True)

    results = {}
    for name, run in planned.items():
        path = out / f"{name}.json"
        if args.only in name and not path.exists():
            path.write_text(json.dumps(run(split)))
        if path.exists():
            results[name] = json.loads(path.read_text())
            print(f"{name}: Recall@200 {results[name]['recall@200']:.3f}", flush=True)
    if len(results) < len(planned):
        print(f"{len(planned) - len(results)} rows remain before the report can be written.")
        return
    (out / "tables.md").write_text(report.tables(results))
    report.plot_models(results, len(split.users), out / "quality-models.png")
    report.plot_trees(results, out / "quality-trees.png")
    print(f"The tables and plots are in {out}.")


if __name__ == "__main__":
    main()
