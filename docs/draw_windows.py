"""Draw windows.svg, the figure of reading-by-time.md, from what `read_windows` returns."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from pynwb import TimeSeries

import fastnwb

STORED, FOUND, MISSING = "#333333", "#1f6fb4", "#c8501e"

timestamps = np.r_[0:10, 13:21] / 10
series = TimeSeries(name="gapped", data=np.arange(18), timestamps=timestamps, unit="V")
events = {0.32: "complete", 0.98: "reaches into a gap", 1.93: "runs off the end"}
windows, lags = fastnwb.read_windows(series, list(events), 0.2, 0.2, fill=np.nan, return_lags=True)

# Text stays text, and the same drawing gives the same file.
plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "windows", "font.size": 9})
figure, axes = plt.subplots(figsize=(8, 2.7), layout="constrained")
centred = {"ha": "center", "va": "center"}

axes.plot(timestamps, np.full(len(timestamps), 3), "o", color=STORED, markersize=5)
for value, time in enumerate(timestamps):
    axes.text(time, 3.35, value, color=STORED, **centred)
axes.text(1.1, 3, "gap", color=MISSING, style="italic", **centred)

for (event, remark), window in zip(events.items(), windows, strict=True):
    for lag, value in zip(lags, window, strict=True):
        time = event + lag
        colour = MISSING if np.isnan(value) else FOUND
        box = plt.Rectangle((time - 0.046, 1.45), 0.092, 0.5, fill=False, edgecolor=colour)
        axes.add_patch(box)
        axes.text(time, 1.7, f"{value:g}", color=colour, **centred)
        axes.text(time, 1.15, f"{lag:.1g}", color=STORED, size=8, **centred)
        if not np.isnan(value):
            arrow = {"arrowstyle": "->", "color": FOUND, "shrinkA": 4}
            axes.annotate("", (time, 1.95), (timestamps[int(value)], 3), arrowprops=arrow)
    axes.plot(event, 0.75, "^", color=STORED)
    axes.text(event, 0.25, f"event at {event} s:\n{remark}", **centred)

axes.set(xlim=(-0.06, 2.2), ylim=(-0.25, 3.6), xlabel="time (s)", xticks=np.arange(0, 2.1, 0.5))
axes.set_yticks([3, 1.7, 1.15], ["stored samples", "window", "lag (s)"])
axes.tick_params(axis="y", length=0)
axes.spines[["left", "right", "top"]].set_visible(False)
figure.savefig(Path(__file__).with_name("windows.svg"), metadata={"Date": None})
