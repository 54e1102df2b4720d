"""Markdown tables and convergence plots from finished runs."""

from matplotlib.figure import Figure

from benchmarks.tags.metrics import CUTS, at_cut, mrr, p_value

DEFAULT = "matchtree default"
MODELS = ("dspr", "hdlpr", "hdlpr-ns")
PAPERS_BASELINES = ("CCS", "CCF", "ACF")
SPLITS = {"pair": "Split by pair", "assignment": "The paper's split, by assignment"}


def run_name(model, preset, cap):
    return f"{model.upper()}, {preset} preset, {cap} s"


def tables(results, caps):
    sections = []
    for by, runs in results.items():
        sections += [f"### {SPLITS[by]}", _summary(runs), _cuts(runs), _efficiency(runs, caps)]
    return "\n\n".join(sections) + "\n"


def plot(runs, by, caps, path):
    figure = Figure(figsize=(9, 6), layout="constrained")
    figure.suptitle(f"Last.fm. {SPLITS[by]}")
    for row, (preset, cap) in zip(figure.subplots(len(caps), 2, sharey="row"), caps.items(), strict=True):
        for axes, (x, label) in zip(row, (("passes", "Passes"), ("seconds", "CPU seconds")), strict=True):
            for model in MODELS:
                curve = runs[run_name(model, preset, cap)]["curve"]
                axes.plot([at[x] for at in curve], [at["mrr"] for at in curve], ".-", label=model.upper())
            axes.set(xscale="log", xlabel=label, title=f"{preset} preset, capped at {cap} s")
            axes.grid(alpha=0.3)
        row[0].set_ylabel("Validation MRR")
        row[0].legend()
    figure.savefig(path, dpi=100)


def _summary(runs):
    rival = max(PAPERS_BASELINES, key=lambda name: mrr(runs[name]["ranks"]))

    def against(name, other):
        if name == other:
            return ""
        p = p_value(runs[name]["ranks"], runs[other]["ranks"])
        return "<0.001" if p < 0.001 else f"{p:.3f}"

    return _table(
        ["Model", "R@10", "MRR", "p, against the default", f"p, against {rival}", "Chosen on validation"],
        [
            [
                name,
                f"{at_cut(run['ranks'], 10)['R']:.3f}",
                f"{mrr(run['ranks']):.4f}",
                against(name, DEFAULT),
                against(name, rival),
                run["setting"],
            ]
            for name, run in runs.items()
        ],
    )


def _cuts(runs):
    def cell(run, k):
        return " / ".join(f"{value:.3f}" for value in at_cut(run["ranks"], k).values())

    rows = [[name, *(cell(run, k) for k in CUTS)] for name, run in runs.items()]
    return _table(["P / R / F", *(f"@{k}" for k in CUTS)], rows)


def _efficiency(runs, caps):
    """When each model first comes within 5% of the best validation MRR that DSPR reached under the cap."""
    rows = []
    for preset, cap in caps.items():
        curves = {model: runs[run_name(model, preset, cap)]["curve"] for model in MODELS}
        goal = 0.95 * max(point["mrr"] for point in curves["dspr"])
        for model, curve in curves.items():
            reached = next((point for point in curve if point["mrr"] >= goal), None)
            rows.append(
                [
                    f"{model.upper()}, {preset} preset",
                    f"{curve[-1]['seconds'] / curve[-1]['passes']:.1f}",
                    f"{max(point['mrr'] for point in curve):.4f}",
                    f"{reached['passes']:.2f}" if reached else "not reached",
                    f"{reached['seconds']:.1f}" if reached else "not reached",
                ]
            )
    goal = "to 95% of DSPR's best"
    return _table(
        ["Model", "Seconds a pass", "Best validation MRR", f"Passes {goal}", f"Seconds {goal}"], rows
    )


def _table(headings, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))
