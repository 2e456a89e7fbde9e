"""A report's tables."""

from collections.abc import Callable
from functools import partial
from statistics import fmean, stdev

from speechgrade.core.analysis.shortcuts import FALSE_ALARMS
from speechgrade.core.files import Record
from speechgrade.core.metrics import exact
from speechgrade.core.report import wording
from speechgrade.core.report.table import Estimate, Table
from speechgrade.core.report.wording import METRICS, SIDES, percent


def tabulate(report: Record) -> dict[str, Table]:
    """By name. A table that would have no rows is left out."""
    makers: dict[str, Callable[[Record], Table]] = {
        "cohort": cohort_table,
        "corpora": _corpora,
        "demographics": _demographics,
        "flaws": _quality,
        "zero_shot": _zero_shot,
        "performance": _performance,
        "by_grade": _by_grade,
        "confusion": _confusion,
        "training_gap": _training_gap,
        "folds": _folds,
        "layers": _layers,
        "uncertainty": _uncertainty,
        "arms": _arms,
        "arm_scores": _arm_scores,
        "comparisons": _comparisons,
        "regression": _regression,
        "task_effects": _task_effects,
        "repeats": partial(_repeats, key="repeats"),
        "pooled_repeats": partial(_repeats, key="pooled_repeats"),
        "learning_curve": _learning_curve,
        "shortcuts": _shortcuts,
        "subgroups": _subgroups,
    }
    return {name: table for name, make in makers.items() if (table := make(report)).rows}


def graded(report: Record) -> list[Record]:
    """The primary model and the arms that give grades, if there are such arms."""
    arms = [arm for arm in report["arms"] if "versus" in arm["development"]]
    return [report | {"name": "primary"}, *arms] if arms else []


def _sides(result: Record) -> dict[str, Record]:
    return {title: result[side] for side, title in SIDES.items() if result[side]}


def estimates(summary: Record, names: dict[str, str] = METRICS) -> Record:
    return {name: Estimate(summary[key], summary["intervals"][key]) for key, name in names.items()}


def cohort_table(report: Record) -> Table:
    steps = report["flow"]
    labels = list(dict.fromkeys([*report["labels"], *(label for step in steps for label in step["patients"])]))
    whole = {label: sum(step["patients"].get(label, 0) for step in steps) for label in labels}
    start: Record = {
        "step": "In the manifest",
        "recordings": sum(step["recordings"] for step in steps),
        "patients": whole,
    }
    rows = [
        {"Step": step["step"], "Recordings": step["recordings"], "Patients": sum(step["patients"].values())}
        | {f"{label} (n)": step["patients"].get(label, 0) for label in labels}
        for step in [start, *steps]
    ]
    note = (
        "The other rows add up to the first. A patient is counted where the last of their recordings goes. Each one's "
        "first complete visit is used."
    )
    if raters := report["raters"]:
        note += (
            f" Fleiss' kappa of the {raters['raters']} raters is {wording.figure(raters['fleiss_kappa'])}, on the "
            f"{raters['patients']} patients whom all of them graded."
        )
    return Table("The flow of recordings and patients", rows, note)


def _corpora(report: Record) -> Table:
    filled = {key for row in report["corpora"] for key, cell in row.items() if cell}
    rows = [{k.replace("_", " ").capitalize(): v for k, v in row.items() if k in filled} for row in report["corpora"]]
    return Table("The corpora", rows)


def _quality(report: Record) -> Table:
    rows = [
        {"Flaw": each["flaw"], "Recordings are": "excluded" if each["excluded"] else "kept"}
        | {f"{label} (n)": n for label, n in zip(report["labels"], each["recordings"], strict=True)}
        for each in report["quality"]
    ]
    note = "quality.csv, beside this page, names them. A flaw that is commoner in one grade can be a shortcut."
    return Table("Recordings of doubtful quality", rows, note)


def _zero_shot(report: Record) -> Table:
    rows = [{"Corpus": name, "n": each["patients"], **estimates(each)} for name, each in report["zero_shot"].items()]
    return Table("Corpora that the model never heard", rows, "They are no part of the held-out result.")


def _demographics(report: Record) -> Table:
    age, sex, rows = report["demographics"]["age"], report["demographics"]["sex"], []
    groups = SIDES | {"all": "Total"} if report["held_out"] else {"all": "Total"}
    if age:
        ranges = {
            name: "{:g} ({:g} to {:g})".format(each["median"], *each["range"])
            for g, name in groups.items()
            if (each := age[g])
        }
        rows.append({"Characteristic": "Age, median (range)", **ranges, "p": age["p"]})
        rows.append(
            {"Characteristic": "Age is known, n", **{n: age[g]["known"] if age[g] else 0 for g, n in groups.items()}}
        )
    for place, (name, counts) in enumerate(sex["counts"].items() if sex else ()):
        shares = {group: counts[group] / sum(each[group] for each in sex["counts"].values()) for group in groups}
        cells = {title: f"{counts[group]} ({100 * shares[group]:.1f})" for group, title in groups.items()}
        rows.append({"Characteristic": f"Sex: {name}, n (%)", **cells} | ({} if place else {"p": sex["p"]}))
    if not report["held_out"]:
        return Table("Age and sex", [{key: cell for key, cell in row.items() if key != "p"} for row in rows])
    return Table("Age and sex", rows, "p compares the two sides: Mann-Whitney for age, and chi-square for sex.")


def _performance(report: Record) -> Table:
    rows = [
        {"Patients": side, "n": each["patients"], **estimates(each), "Majority accuracy": each["majority_accuracy"]}
        for side, each in _sides(report).items()
    ]
    honest = [
        f"{Estimate(None, each['balanced_accuracy_credible_interval']).range} ({side.lower()})"
        for side, each in _sides(report).items()
    ]
    note = (
        "Development figures are nested and out of fold. QWK is quadratic-weighted kappa. Brackets are 95% "
        "intervals, which leave out the variation from training. The bootstrap is too narrow for a grade with few "
        f"patients: Jeffreys' interval for balanced accuracy, which is not, is {wording.listed(honest)}."
    )
    return Table("The primary model", rows, note)


def _by_grade(report: Record) -> Table:
    rows = [
        {"Patients": side, "Grade": label, "n": sum(counts)}
        | {
            name.title(): Estimate(each[name][label], each[f"{name}_intervals"][label])
            for name in ("recall", "precision")
        }
        for side, each in _sides(report).items()
        for label, counts in zip(report["labels"], each["confusion"], strict=True)
    ]
    note = "Recall is the share of a grade that is recognised. Precision is how often that grade is right when given."
    return Table("Each grade", rows, note)


def _confusion(report: Record) -> Table:
    rows = [
        {"Patients": side, "Reference": label}
        | {f"Predicted {other}": n for other, n in zip(report["labels"], counts, strict=True)}
        for side, each in _sides(report).items()
        for label, counts in zip(report["labels"], each["confusion"], strict=True)
    ]
    return Table("Confusion matrices", rows)


def _training_gap(report: Record) -> Table:
    pairs = {
        "Mean of the outer folds": [fmean(f[key] for f in report["folds"]) for key in ("training_accuracy", "accuracy")]
    }
    if report["held_out"]:
        pairs["Final model"] = [report["training_accuracy"], report["held_out"]["accuracy"]]
    rows = [
        {"Model": name, "On its training patients": seen, "On unseen patients": unseen, "Gap": seen - unseen}
        for name, (seen, unseen) in pairs.items()
    ]
    note = (
        "With far more features than patients a model can fit its own patients perfectly. Only the unseen ones count."
    )
    return Table("Accuracy in training and in validation", rows, note)


def _folds(report: Record) -> Table:
    total = report["development"]["patients"]
    rows = [
        {"Outer fold": f["fold"], "Training n": total - f["patients"], "Validation n": f["patients"]}
        | {"Chosen": wording.settings(f["model"]), "Accuracy": f["accuracy"], "Macro-F1": f["macro_f1"]}
        for f in report["folds"]
    ]
    return Table("The outer folds", rows, "Each one's inner folds are the other outer folds.")


def _layers(report: Record) -> Table:
    rows = [{"Layer": each["layer"], "Share": each["share"]} for each in report["layers"]]
    return Table("The final model's blend of layers", rows if len(rows) > 1 else [])


def _uncertainty(report: Record) -> Table:
    columns = {}
    for side, each in _sides(report).items():
        doubt, patients = each["uncertainty"], each["patients"]
        counts = {
            f"Set holds the grade: {label}": (hits, sum(row))
            for label, hits, row in zip(report["labels"], doubt["covered"], each["confusion"], strict=True)
        }
        counts["Set is one grade"], counts["Referred"] = (doubt["one_grade"], patients), (doubt["referred"], patients)
        counts["Correct, if not referred"] = doubt["correct_of_not_referred"], patients - doubt["referred"]
        columns[side] = {
            name: Estimate(n / total if total else None, exact(n, total)) for name, (n, total) in counts.items()
        }
        columns[side] |= {
            "Calibration error": Estimate(doubt["calibration_error"]),
            "Brier score": Estimate(doubt["brier"]),
        }
    rows = [
        {"Measure": name} | {side: each[name] for side, each in columns.items()}
        for name in columns[SIDES["development"]]
    ]
    wanted = report["uncertainty"]
    note = (
        f"A patient's set of possible grades should hold the true one {percent(wanted['coverage'])} of the time for "
        f"each grade. A set of {wanted['refer_from']} or more is referred. The sets were fitted on the development "
        "patients, so only held-out patients test them."
    )
    return Table("Sets of grades, referral and calibration", rows, note)


def _arms(report: Record) -> Table:
    rows = []
    for arm in report["arms"]:
        parts = [wording.CLASSIFIERS[arm["classifier"]]]
        if arm["encoder"]:
            parts += [arm["encoder"]] * (arm["encoder"] != report["encoder"])
            parts += [wording.layers(arm["layers"], arm["blend"]), wording.AGGREGATIONS[arm["aggregation"]]]
        if arm["column"]:
            parts.append(f"learns {arm['column']}" + (", then collapsed" if "versus" in arm["development"] else ""))
        rows.append({"Arm": arm["name"], "Model": "; ".join(parts), "Chosen": wording.settings(arm["model"])})
    return Table("The arms", rows, "They were declared in the study and locked with the primary model.")


def _arm_scores(report: Record) -> Table:
    arms = graded(report)
    rows = [
        {"Patients": title, "Model": each["name"], "n": each[side]["patients"], **estimates(each[side])}
        for side, title in SIDES.items()
        for each in arms
        if each[side]
    ]
    partial_ = any(arm.get("classifier") == "resnet18" for arm in arms)
    return Table("Each arm's scores", rows, "A ResNet's development score is of the first outer fold alone." * partial_)


def _comparisons(report: Record) -> Table:
    rows = [
        {"Patients": title, "Arm": arm["name"], "Against": arm["like"]}
        | {
            f"{METRICS[k]} difference": Estimate(test["difference"][k], test["intervals"][k], "+")
            for k in ("accuracy", "macro_f1")
        }
        | {
            "Only the arm right": test["other_only"],
            "Only the other": test["reference_only"],
            "p": test["p"],
            "Holm p": test["holm_p"],
        }
        for side, title in SIDES.items()
        for arm in report["arms"]
        if (test := (arm[side] or {}).get("versus"))
    ]
    note = (
        "A positive difference favours the arm. Its paired bootstrap interval is not adjusted. p is McNemar's exact "
        "test of accuracy, and Holm's adjustment covers all arms on the same patients. A large p does not show that "
        "two models are alike. Choose among models by the development rows alone."
    )
    return Table("Paired comparisons", rows, note)


def _regression(report: Record) -> Table:
    names = {"pearson": "Pearson", "spearman": "Spearman", "mae": "Mean absolute error"}
    rows = [
        {"Patients": side, "Arm": arm["name"], "Score": arm["column"], "n": each["patients"], **estimates(each, names)}
        for arm in report["arms"]
        if arm["classifier"] == "regression"
        for side, each in _sides(arm).items()
    ]
    return Table("Continuous scores", rows, "The error is in the score's own unit.")


def _task_effects(report: Record) -> Table:
    rows = [
        {"Task": each["task"], "Class-balanced": each["balanced"]}
        | {f"Effect on {label}": effect for label, effect in each["by_label"].items()}
        for each in (report["task_effects"] or {}).get("ranking", [])
    ]
    return Table("Task replacement", rows)


def _repeats(report: Record, key: str) -> Table:
    if not (repeats := report[key]):
        return Table("", [])
    runs = repeats["runs"]
    series = {name: [run[metric] for run in runs] for metric, name in METRICS.items()}
    series |= {f"Recall: {label}": [run["recall"][i] for run in runs] for i, label in enumerate(report["labels"])}
    rows = [
        {"Metric": name, "Mean": fmean(v), "SD": stdev(v) if len(v) > 1 else None, "Lowest": min(v), "Highest": max(v)}
        for name, v in series.items()
    ]
    whom = "development" if key == "repeats" else "development and held-out"
    title = f"Repeats of nested cross-validation ({len(runs)}), on {repeats['patients']} {whom} patients"
    return Table(title, rows, "The spread is from drawing other folds. It is no confidence interval.")


def _learning_curve(report: Record) -> Table:
    rows = [
        {
            "Training patients": point["patients"],
            "Macro-F1": fmean(v := point["macro_f1"]),
            "Lowest": min(v),
            "Highest": max(v),
        }
        for point in report["learning_curve"]
    ]
    return Table("Learning curve", rows)


def _shortcuts(report: Record) -> Table:
    def scores(each: Record) -> Record:
        return {METRICS[key]: each[key] for key in ("macro_f1", "balanced_accuracy")}

    model = report["development"]
    rows = [{"Predicted from": "speech (the model)", **scores(model)}] + [
        {"Predicted from": each["factor"], **scores(each)}
        | {"The model's lead in macro-F1": Estimate(model["macro_f1"] - each["macro_f1"], each["model_lead"], "+")}
        | {"Holm p": each["holm_p"], "Finding": "possible shortcut" if each["flagged"] else "not flagged"}
        for each in report["shortcuts"]
    ]
    note = (
        f"Development patients, on the model's folds. A factor is flagged at a Holm-adjusted p of {FALSE_ALARMS:g}. "
        "That shows that the model could use it, not that it does; duration may also be a true sign of the disorder."
    )
    tried = {each["factor"] for each in report["shortcuts"]}
    if untried := [factor for factor in ("age", "sex", "corpus", "sample rate", "duration") if factor not in tried]:
        note += f" Not tried, being unknown or the same for everyone: {wording.listed(untried)}."
    if report["without_pauses"]:
        note += f" {report['without_pauses']} patients made no pause, so their noise may be their voice."
    return Table("What else predicts the grade", rows, note)


def _subgroups(report: Record) -> Table:
    rows = [
        {"Factor": each["factor"], "Group": each["group"]}
        | {f"{label} (n)": n for label, n in zip(report["labels"], each["patients"], strict=True)}
        | {"Accuracy": Estimate(each["accuracy"], each["accuracy_interval"])}
        | {METRICS[key]: each[key] for key in ("balanced_accuracy", "macro_f1")}
        for each in report["subgroups"]
    ]
    note = "Development patients, out of fold. A model that follows a factor does poorly within that factor's groups."
    return Table("The model within each group", rows, note)
