"""The README's chart."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.report import times

STOCK_COLOUR, FAST_COLOUR = "#8c8c8c", "#0072b2"


def draw(seconds: dict[str, tuple[float, float]], path: Path) -> None:
    figure = Figure(figsize=(8, 0.27 * len(seconds) + 1), layout="constrained")
    axes = figure.subplots()
    rows = range(len(seconds))
    stock, fast = ([pair[side] * 1e3 for pair in seconds.values()] for side in (0, 1))
    axes.hlines(rows, fast, stock, color="#d0d0d0", zorder=1)
    axes.scatter(fast, rows, color=FAST_COLOUR, label="fastnwb")
    axes.scatter(stock, rows, color=STOCK_COLOUR, label="stock pynwb")
    for row, before, after in zip(rows, stock, fast, strict=True):
        place = {"xytext": (-7, 0), "textcoords": "offset points", "ha": "right", "va": "center"}
        axes.annotate(times(before / after), (after, row), color=FAST_COLOUR, **place)
    axes.set(xscale="log", xlim=(min(fast) / 3, None), xlabel="milliseconds (logarithmic)")
    axes.set(yticks=rows, yticklabels=list(seconds), ylim=(len(seconds) - 0.4, -0.6))
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)
