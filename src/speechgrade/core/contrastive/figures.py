"""A contrastive study's figures, with a panel or a row of panels for each model."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from speechgrade.core.contrastive.prose import ARMS, linear_arms, title
from speechgrade.core.contrastive.scoring import UNITS
from speechgrade.core.files import Record
from speechgrade.core.phonology.plot import figure_of
from speechgrade.core.report.figures import COLOURS, GREY, WIDE, shortened, style


def makers(report: Record, maps: Record, profiles: pd.DataFrame | None) -> dict[str, Callable[[], Figure]]:
    wanted: dict[str, Callable[[], Figure]] = {
        name: partial(make, report)
        for name, make in (("comparison", _comparison), ("curves", _curves), ("coverage", _coverage))
    }
    if any(maps.values()):
        wanted["maps"] = partial(_maps, report, maps)
    if profiles is not None:
        wanted["profiles"] = partial(figure_of, profiles, report["labels"])
    return wanted


def _panels(figure: Figure, report: Record) -> Iterator[tuple[Axes, Record]]:
    """Three to a row."""
    models = report["models"].values()
    rows, columns = -(-len(models) // 3), min(len(models), 3)
    figure.set_size_inches(WIDE, 0.5 + 2.6 * rows)
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for spare in panels[len(models) :]:
        spare.remove()
    for axes, model in zip(panels, models, strict=False):
        axes.set_title(shortened(title(model)))
        yield axes, model
    handles = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=4)


def _comparison(report: Record) -> Figure:
    figure = Figure(layout="constrained")
    names = [name for name in ARMS if any(name in linear_arms(model) for model in report["models"].values())]
    for axes, model in _panels(figure, report):
        arms = linear_arms(model)
        for index, unit in enumerate(UNITS):
            places = np.array([names.index(name) for name in arms]) + 0.3 * index - 0.15
            axes.hlines(
                places,
                *np.transpose([arm[unit]["interval"] for arm in arms.values()]),
                color=COLOURS[index],
                linewidth=1,
            )
            axes.plot(
                [arm[unit]["macro_f1"] for arm in arms.values()],
                places,
                label=f"per {unit}",
                markersize=4,
                **style(index),
            )
        axes.set_yticks(range(len(names)), [ARMS[name] for name in names])
        axes.set(xlim=(0, 1.03), ylim=(len(names) - 0.5, -0.5), xlabel="Macro-F1")
    return figure


def _curves(report: Record) -> Figure:
    figure = Figure(layout="constrained")
    for axes, model in _panels(figure, report):
        own = {"aetiology": model["aetiology"], "pseudo": True, "left_out": ""}
        for curve in (each["curve"] for each in model["runs"] if own.items() <= each["run"].items()):
            axes.plot([point["macro_f1"] for point in curve], color=GREY, linewidth=1)
            for index, (stage, group) in enumerate(groupby(enumerate(curve), lambda pair: pair[1]["stage"])):
                places, points = zip(*group, strict=True)
                axes.plot(
                    places, [point["macro_f1"] for point in points], label=stage.replace("_", "-"), **style(index)
                )
        axes.set(ylim=(0, 1.03), xlabel="Epochs after stage 1")
    figure.axes[0].set_ylabel("Validation macro-F1")
    return figure


def _coverage(report: Record) -> Figure:
    figure = Figure(layout="constrained")
    for axes, model in _panels(figure, report):
        for index, (unit, points) in enumerate(model["comparison"]["coverage"].items()):
            kept, right = ([point[key] for point in points] for key in ("kept", "accuracy"))
            axes.plot(kept, right, label=f"per {unit}", markersize=4, color=COLOURS[index], marker="o")
        axes.set(xlim=(0, 1.03), ylim=(0, 1.03), xlabel="Share kept")
    figure.axes[0].set_ylabel("Accuracy")
    return figure


def _maps(report: Record, maps: Record) -> Figure:
    figure, columns = Figure((WIDE, 0.5 + 2.3 * len(maps)), layout="constrained"), max(map(len, maps.values()))
    for row, (name, drawn) in enumerate(maps.items()):
        for column, each in enumerate(drawn):
            axes, points = figure.add_subplot(len(maps), columns, row * columns + column + 1), np.array(each["map"])
            for grade, label in enumerate(report["labels"]):
                axes.plot(
                    *points[np.array(each["grades"]) == grade].T,
                    markersize=2.5,
                    label=f" {shortened(label)}",
                    **style(grade),
                )
            axes.set(
                xticks=[], yticks=[], title=f"{shortened(title(report['models'][name]))}: {ARMS[each['arm']].lower()}"
            )
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, markerscale=2)
    return figure
