"""A report's figures, as SVG whose text stays text: the reader's own fonts then draw labels in any script."""

import base64
import warnings
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from speechgrade.core.files import Record

STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "speechgrade",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
SIDE_TITLES = {"development": "Development (nested)", "held_out": "Held out"}


def draw_all(report: Record, folder: Path) -> dict[str, str]:
    """Write each figure to `folder`. Returns them by name, as data URLs for a page."""
    urls = {}
    with mpl.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        drawings = {f"confusion_{side}": _confusion(report, side) for side in SIDE_TITLES if report[side]}
        if len(report["layers"]) > 1:
            drawings["layers"] = _layers(report)
        for name, figure in drawings.items():
            if report["synthetic"]:
                figure.suptitle("Synthetic data", color="#9a3412", fontsize=9)
            figure.savefig(path := folder / f"{name}.svg", metadata={"Date": None, "Creator": None})
            urls[name] = f"data:image/svg+xml;base64,{base64.b64encode(path.read_bytes()).decode()}"
    return urls


def _confusion(report: Record, side: str) -> Figure:
    counts, labels = np.array(report[side]["confusion"]), report["labels"]
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    figure = Figure((4.2, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.pcolormesh(range(len(labels)), range(len(labels)), shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), patients in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, str(patients), ha="center", va="center", color=colour, fontsize=13)
    axes.set_xticks(range(len(labels)), labels)
    axes.set_yticks(range(len(labels)), labels)
    axes.invert_yaxis()
    axes.set(xlabel="Predicted", ylabel="Reference", title=f"{SIDE_TITLES[side]}, n = {counts.sum()}")
    return figure


def _layers(report: Record) -> Figure:
    layers, scores = [row["layer"] for row in report["layers"]], [row["macro_f1"] for row in report["layers"]]
    chosen = report["model"]["layer"]
    figure = Figure((5.2, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.plot(layers, scores, "o-", color="#1d5c96")
    axes.plot(
        chosen, scores[layers.index(chosen)], "o", markersize=13, fillstyle="none", color="#9a3412", label="chosen"
    )
    axes.set(xticks=layers, ylim=(0, 1.05), xlabel="Encoder layer", ylabel="Best macro-F1 in the search")
    axes.legend(frameon=False, loc="lower right")
    return figure
