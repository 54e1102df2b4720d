"""Markdown tables and plots from finished rows."""

import numpy as np
from matplotlib.figure import Figure

from benchmarks.quality.peers import PEERS
from benchmarks.quality.rows import DEFAULT, NETWORKS, TREES, name_of

GROUPS = {
    "Default": [DEFAULT],
    "Best preset, short budget": [name_of(scorer) for scorer in ("sequence", *NETWORKS)],
    "Paper preset, short budget": [name_of(network, "paper") for network in NETWORKS],
    "Peers": list(PEERS),
}
ON_TREES = {
    "sequence": [name_of("sequence", tree=tree) for tree in TREES],
    "product-dnn, paper preset": [name_of("product-dnn", "paper", tree) for tree in TREES],
}
QUALITY = {
    "Recall@10": "{recall@10:.3f}",
    "NDCG@10": "{ndcg@10:.3f}",
    "Recall@200": "{recall@200:.3f}",
    "Training, s": "{seconds:.0f}",
}
BEAM = {
    "Recall@200": "{recall@200:.3f}",
    "Overlap, beam 400": "{overlap:.1%}",
    "Overlap, beam 200": "{narrow overlap:.1%}",
    "Recall@200, beam 200 / exhaustive": "{narrow recall:.3f} / {exhaustive recall:.3f}",
}


def tables(results):
    ours = [name for names in GROUPS.values() for name in names if name not in PEERS]
    searched = [name for names in ON_TREES.values() for name in names] + [
        name_of("attention-dnn", "paper"),
        name_of("attention-dnn"),
        DEFAULT,
    ]
    parts = (
        _table(results, ours, QUALITY | {"Search, ms": "{ms:.1f}"}, _short),
        _table(results, PEERS, QUALITY | {"Chosen on validation": "{setting}"}, str),
        _table(results, searched, BEAM, str),
    )
    return "\n\n".join(parts) + "\n"


def plot_models(results, users, path):
    figure = Figure(figsize=(10, 5), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, metric in zip(panels, ("recall@200", "recall@10"), strict=True):
        for group, names in GROUPS.items():
            values = np.array([results[name][metric] for name in names])
            axes.barh([*map(_short, names)], values, xerr=_margin(values, users), label=group)
        axes.set_xlabel(f"{metric.capitalize()}, with 95% intervals")
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(GROUPS))
    figure.savefig(path, dpi=100)


def plot_trees(results, path):
    figure = Figure(figsize=(10, 3.5), layout="constrained")
    titles = {
        "recall@200": "Recall@200",
        "narrow overlap": "Share of the exhaustive top 200 found at beam 200",
    }
    for axes, (metric, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for scorer, names in ON_TREES.items():
            axes.plot(
                [f"{tree} tree" for tree in TREES],
                [results[name][metric] for name in names],
                "o-",
                label=scorer,
            )
        axes.set(title=title, ylim=(0, 1.1 * axes.dataLim.ymax))
        axes.margins(x=0.15)
        axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=100)


def _margin(shares, users):
    return 1.96 * np.sqrt(shares * (1 - shares) / users)


def _short(name):
    return name.removesuffix(", learnt tree")


def _table(results, names, columns, label):
    rows = [[label(name), *(cell.format_map(results[name]) for cell in columns.values())] for name in names]
    headings = ["Model", *columns]
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))
