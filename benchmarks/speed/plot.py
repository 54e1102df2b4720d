import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from benchmarks.speed.curves import HIGHEST, fastest

OVERLAPS = np.linspace(0.85, HIGHEST, 59)
STYLES = {
    "matchtree": "C3-",
    "matchtree, untuned tree": "C3:",
    "faiss IVF": "C0-",
    "faiss fast-scan": "C4-",
    "faiss HNSW": "C2-",
}


def plot(results, path):
    """Each side's least time at every overlap."""
    figure = Figure((4.4 * len(results), 3.8), layout="constrained")
    for number, (title, curves) in enumerate(results.items(), 1):
        axes = figure.add_subplot(1, len(results), number, yscale="log")
        for name in filter(curves.get, STYLES):
            axes.plot(
                OVERLAPS, [fastest(curves[name], each)[0] for each in OVERLAPS], STYLES[name], label=name
            )
        axes.set(xlabel="Overlap with the exact top 200", ylabel="ms a search")
        axes.set_title(title, fontsize=10)
        axes.yaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5)),
            major_formatter=FormatStrFormatter("%g"),
            minor_formatter=NullFormatter(),
        )
        axes.grid(alpha=0.3)
        axes.legend(fontsize=7)
    figure.savefig(path, dpi=90)
