from matplotlib.figure import Figure

COLUMNS = 3
COLOURS = {
    "matchtree": "C3",
    "faiss flat": "C7",
    "faiss IVF": "C0",
    "faiss HNSW": "C2",
    "faiss fast-scan": "C4",
}


def plot(results, path):
    rows = -(-len(results) // COLUMNS)
    figure = Figure((4.4 * COLUMNS, 3.8 * rows), layout="constrained")
    for number, (name, sides) in enumerate(results.items(), 1):
        axes = figure.add_subplot(rows, COLUMNS, number, title=name, yscale="log", xlim=(0.6, 1.01))
        for side in sides:
            overlaps, times = zip(*((point.overlap, point.ms) for point in side.curve), strict=True)
            label = f"{side.name}: {side.build_s:,.1f} s to build, {side.megabytes:,.0f} MB"
            axes.plot(overlaps, times, ".-", color=COLOURS[side.name], label=label)
        axes.set(xlabel="Overlap with the exact top 200", ylabel="ms a search")
        axes.grid(alpha=0.3)
        axes.legend(fontsize=7)
    figure.savefig(path, dpi=90)
