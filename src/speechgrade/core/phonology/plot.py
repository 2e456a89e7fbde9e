"""Each grade's profile, as a figure."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from speechgrade.core.files import Record, atomic
from speechgrade.core.phonology.phones import CONTRASTS
from speechgrade.core.phonology.profiles import D_PRIMES
from speechgrade.core.report.drawing import draw
from speechgrade.core.report.figures import COLOURS, MARKERS, WIDE


def save_plot(table: pd.DataFrame, labels: Sequence[str], path: Path) -> None:
    with atomic(path) as draft:
        draft.write_bytes(draw(lambda: figure_of(table, labels))[path.suffix])


def figure_of(table: pd.DataFrame, labels: Sequence[str]) -> Figure:
    """A panel for each corpus and language, since d' is not comparable across them."""
    names = table.filter(["corpus", "language"]).assign(blank="").agg(" ".join, axis=1).str.strip()
    means = table[table["label"] != ""].groupby("label")["consonant_mean"].mean()
    order, panels = list(labels or means.sort_values(ascending=False).index), table.groupby(names)
    figure = Figure((WIDE, 0.4 + 3 * len(panels)), layout="constrained")
    for axes, (name, rows) in zip(figure.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True):
        for column, line in (("label", "-"), ("pseudo_label", ":")):
            for index, label in enumerate(order if column in rows else []):
                if len(own := rows.loc[rows[column].eq(label).fillna(False), list(D_PRIMES)]):
                    kind = f" {label}{', pseudo' * (line == ':')} (n = {len(own)})"
                    look: Record = {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}
                    places = np.arange(len(CONTRASTS)) + 0.05 * (index - len(order) / 2)
                    axes.errorbar(places, own.mean(), own.sem(), linestyle=line, markersize=4, label=kind, **look)
        axes.set_xticks(range(len(CONTRASTS)), CONTRASTS)
        axes.set(title=name, ylim=(0, None), ylabel="d', mean and standard error")
        if axes.containers:
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return figure
