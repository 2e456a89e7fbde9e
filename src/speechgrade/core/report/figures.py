"""A report's figures. None names a patient."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from speechgrade.core.files import Record
from speechgrade.core.metrics import wilson
from speechgrade.core.report.tables import graded
from speechgrade.core.report.wording import METRICS, SIDES

BLUE, ORANGE, RED, GREY = "#0b62a4", "#d97706", "#c0271d", "#b8c0c8"
COLOURS = (BLUE, ORANGE, "#0f8a62", "#a23b8f", "#56b4e9", "#333333")
MARKERS = "os^Dv<"
WIDE, HALF = 8.4, 4.1
MOST_CASES = 30


def makers(report: Record, patients: Sequence[Record]) -> dict[str, Callable[[], Figure]]:
    """The figures that the study has results for. `patients` are the rows of predictions that the last ones show."""
    wanted: dict[str, Callable[[], Figure]] = {
        f"confusion_{side}": partial(_confusion, report[side]["confusion"], report["labels"], title)
        for side, title in SIDES.items()
        if report[side]
    }
    wanted |= {"probabilities": partial(_probabilities, report, patients), "reliability": partial(_reliability, report)}
    if graded(report):
        wanted["arms"] = partial(_arms, report)
    if report["task_effects"]:
        wanted |= {"task_effects": partial(_task_effects, report), "cases": partial(_cases, report, patients)}
    for key in ("repeats", "pooled_repeats"):
        if report[key]:
            wanted[key] = partial(_repeats, report[key]["runs"])
            wanted[f"confusion_{key}"] = partial(_confusion, report[key]["confusion"], report["labels"], "All repeats")
    optional = {"permutation": _permutation, "learning_curve": _learning_curve}
    return wanted | {key: partial(make, report) for key, make in optional.items() if report[key]}


def _blank(width: float, height: float) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots()


def style(index: int) -> Record:
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)], "linestyle": "none"}


def shortened(name: str) -> str:
    return name if len(name) <= 24 else f"{name[:23]}…"


def _confusion(matrix: list[list[int]], labels: list[str], title: str) -> Figure:
    counts, places = np.array(matrix), range(len(labels))
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    figure, axes = _blank(HALF, 3.4)
    axes.pcolormesh(places, places, shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), patients in np.ndenumerate(counts):
        text = f"{patients}\n{shares[row, column]:.0%}" if counts[row].any() else "-"
        axes.text(column, row, text, ha="center", va="center", color="white" if shares[row, column] > 0.55 else "black")
    axes.set_xticks(places, map(shortened, labels), rotation=30 * (sum(map(len, labels)) > 32))
    axes.set_yticks(places, map(shortened, labels))
    axes.invert_yaxis()
    axes.set(xlabel="Predicted", ylabel="Reference", title=f"{title}, n = {counts.sum()}")
    return figure


def _probabilities(report: Record, patients: Sequence[Record]) -> Figure:
    labels = report["labels"]
    chances = np.array([row[f"probability_{row['predicted']}"] for row in patients])
    truth, given = (np.array([labels.index(row[key]) for row in patients]) for key in ("label", "predicted"))
    places = np.lexsort((-chances, truth)).argsort()
    figure, axes = _blank(WIDE, 3)
    for code, label in enumerate(labels):
        axes.plot(places[given == code], chances[given == code], label=f"graded {shortened(label)}", **style(code))
    axes.plot(places[given != truth], chances[given != truth], "x", color=RED, markersize=11, label="error")
    present, sizes = np.unique(truth, return_counts=True)
    for edge in sizes.cumsum()[:-1]:
        axes.axvline(edge - 0.5, color=GREY, linestyle="--", linewidth=1)
    axes.set_xticks(sizes.cumsum() - sizes / 2 - 0.5, [shortened(labels[code]) for code in present])
    axes.set(
        ylim=(1 / len(labels) - 0.03, 1.03),
        xlabel="Patients, by reference grade",
        ylabel="Probability of the grade given",
    )
    figure.legend(loc="outside right center")
    return figure


def _reliability(report: Record) -> Figure:
    figure, axes = _blank(HALF, 3.4)
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=1)
    for index, (side, title) in enumerate(SIDES.items()):
        if bins := report[side] and report[side]["uncertainty"]["reliability"]:
            stated, bounds = [each["confidence"] for each in bins], [wilson(b["correct"], b["patients"]) for b in bins]
            axes.vlines(stated, *np.transpose(bounds), color=COLOURS[index], linewidth=1)
            axes.plot(stated, [each["correct"] / each["patients"] for each in bins], label=title, **style(index))
    axes.set(xlim=(0, 1.03), ylim=(0, 1.03), xlabel="Probability of the grade given", ylabel="Share correct")
    axes.legend(loc="upper left")
    return figure


def _arms(report: Record) -> Figure:
    models = graded(report)
    figure, axes = _blank(WIDE, 1 + 0.3 * len(models))
    for index, (side, title) in enumerate(SIDES.items()):
        if report[side]:
            places = np.arange(len(models)) + 0.3 * index - 0.15 * bool(report["held_out"])
            bounds = np.transpose([each[side]["intervals"]["macro_f1"] for each in models])
            axes.hlines(places, *bounds, color=COLOURS[index], linewidth=1)
            axes.plot([each[side]["macro_f1"] for each in models], places, label=title, **style(index))
    axes.set_yticks(range(len(models)), [each["name"] for each in models])
    axes.set(xlim=(0, 1.02), ylim=(len(models) - 0.5, -0.5), xlabel="Macro-F1, with its 95% interval")
    figure.legend(loc="outside right center")
    return figure


def _task_effects(report: Record) -> Figure:
    ranking = report["task_effects"]["ranking"]
    places, balanced = range(len(ranking)), [100 * each["balanced"] for each in ranking]
    figure, axes = _blank(WIDE, 1.4 + 0.2 * len(ranking))
    axes.barh(places, balanced, color=GREY, label="class-balanced")
    for code, label in enumerate(report["labels"]):
        if ranking[0]["by_label"][label] is not None:
            effects = [100 * each["by_label"][label] for each in ranking]
            axes.plot(effects, places, label=f" {shortened(label)}", markersize=4, **style(code))
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(places, [shortened(each["task"]) for each in ranking])
    axes.secondary_yaxis("right").set_yticks(places, [f"{value:+.2f}" for value in balanced])
    axes.set(ylim=(len(ranking) - 0.5, -0.5), xlabel="Fall in the reference grade's probability, in percentage points")
    figure.legend(loc="outside right center")
    return figure


def _cases(report: Record, patients: Sequence[Record]) -> Figure:
    cases = sorted((row for row in patients if row.get("case")), key=lambda row: row["case"])[:MOST_CASES]
    tasks = [each["task"] for each in report["task_effects"]["ranking"]]
    change = -100 * np.array([[row[f"effect_{task}"] for task in tasks] for row in cases])
    figure, axes = _blank(WIDE, 1.9 + 0.24 * len(cases))
    reach = np.abs(change).max() or 1
    mesh = axes.pcolormesh(range(len(tasks)), range(len(cases)), change, cmap="RdBu_r", vmin=-reach, vmax=reach)
    axes.set_xticks(range(len(tasks)), map(shortened, tasks), rotation=90 * (len(tasks) > 6))
    names = [f"Case {row['case']}: {shortened(row['label'])}, graded {shortened(row['predicted'])}" for row in cases]
    axes.set_yticks(range(len(cases)), names)
    axes.invert_yaxis()
    bar = figure.colorbar(mesh, label="Change, in points")
    assert bar.solids
    bar.solids.set(rasterized=False, edgecolor="face")
    return figure


def _repeats(runs: list[Record]) -> Figure:
    figure, axes = _blank(HALF, 3.4)
    for place, key in enumerate(METRICS):
        values = [run[key] for run in runs]
        axes.plot(place + np.linspace(-0.15, 0.15, len(runs)), values, markersize=4, **style(0))
        axes.hlines(np.mean(values), place - 0.3, place + 0.3, color="black")
    axes.set_xticks(range(len(METRICS)), [name.replace(" ", "\n") for name in METRICS.values()])
    axes.set(title="Each repeat, and their mean")
    return figure


def _permutation(report: Record) -> Figure:
    figure, axes = _blank(HALF, 3.2)
    axes.hist(report["permutation"]["null"], np.linspace(0, 1, 41).tolist(), color=GREY, label="shuffled labels")
    axes.axvline(report["development"]["macro_f1"], color=BLUE, label="true labels")
    axes.set(
        xlabel="Nested macro-F1", ylabel="Permutations", title=f"Permutation test, p = {report['permutation']['p']:.2g}"
    )
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def _learning_curve(report: Record) -> Figure:
    points = report["learning_curve"]
    figure, axes = _blank(HALF, 3.2)
    for point in points:
        axes.plot([point["patients"]] * len(point["macro_f1"]), point["macro_f1"], ".", color=GREY)
    axes.plot(
        [point["patients"] for point in points], [np.mean(point["macro_f1"]) for point in points], "o-", color=BLUE
    )
    axes.set(ylim=(0, 1.03), xlabel="Training patients", ylabel="Nested macro-F1", title="Learning curve")
    return figure
