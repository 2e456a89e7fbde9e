"""How a result is named and laid out in MLflow, so that runs compare well there."""

import json
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

from speechgrade.core.files import Record
from speechgrade.core.metrics import METRICS, REGRESSION_METRICS
from speechgrade.core.report import wording
from speechgrade.core.report.wording import SIDES

Metrics = Mapping[str, float | list[float | None] | None]

COLUMNS = {
    "metrics": ["development/macro_f1", "development/qwk", "held_out/macro_f1"],
    "params": ["encoder", "classifier", "layers", "aggregation", "development_patients"],
}
# Sorting by a metric would flatten the nested runs.
_STATE = {
    "selectedColumns": [f"{kind}.`{key}`" for kind, keys in COLUMNS.items() for key in keys] + ["attributes.`Models`"],
    "columnWidths": {f"metrics.`{key}`": 180 for key in COLUMNS["metrics"]},
}
EXPERIMENT_TAGS = {
    "mlflow.experimentKind": "custom_model_development",
    # The table of runs shows no metric until one is picked. This is a saved view, which has them picked.
    "mlflow.sharedViewState.results": json.dumps({"name": "Results", "createdAt": 0, "state": json.dumps(_STATE)}),
}
RESULTS_PAGE = "/#/experiments/{}/runs?viewStateShareKey=results&workflowType=machine_learning"


def data_kind(report: Record) -> str:
    return "synthetic" if report["synthetic"] else "real"


def run_name(report: Record) -> str:
    """A narrow column shows only the start, so what tells runs apart comes first."""
    prefix = "SYNTHETIC " if report["synthetic"] else ""
    kind = report.get("aetiology") or report["settings"]["classifier"]
    return f"{prefix}{report['lineage']['lock'][:6]} {kind} {Path(report['encoder']).name}"


def summary(report: Record) -> str:
    development = report["development"]
    return (
        "SYNTHETIC DATA: not a clinical result. " if report["synthetic"] else ""
    ) + f"Macro-F1 {development['macro_f1']:.3f} on {development['patients']} development patients."


def params(report: Record) -> dict[str, object]:
    settings = report["settings"]
    if "runs" in report:
        own = {key: report[key] for key in ("encoder", "aetiology", "development_speakers")} | settings["training"]
        own |= {key: settings[key] for key in ("classifier", "aggregation")}
    else:
        own = model_params(settings | {key: report[key] for key in ("encoder", "model")})
        own |= {
            "precision": settings["precision"],
            "folds": settings["folds"]["count"],
            "fold_seed": settings["folds"]["seed"],
        }
    return {
        **own,
        "tasks": len(settings["tasks"]),
        "labels": ", ".join(report["labels"]),
        **{f"{side}_patients": report[side]["patients"] if report[side] else 0 for side in SIDES},
    }


def model_params(model: Record) -> dict[str, object]:
    """The same names for the primary model and for each arm, so that they line up in a table."""
    return {
        **{key: model[key] for key in ("encoder", "classifier", "aggregation", "like", "column") if model.get(key)},
        **({"layers": wording.layers(model["layers"], model["blend"])} if model["layers"] else {}),
        **model["model"],
        **{f"grid_{key}": " ".join(map(str, values)) for key, values in model["grid"].items()},
    }


def model_metrics(model: Record) -> dict[str, float | None]:
    """Each fold has its own name. As steps of one metric, tables would show the last as if it were all."""
    values: dict[str, float | None] = {}
    for side in SIDES:
        scores = model[side] or {}
        # The comparison page plots the first one.
        values |= {f"{side}/{key}": scores.get(key) for key in ("macro_f1", *METRICS, *REGRESSION_METRICS)}
        for place, (label, recall) in enumerate(scores.get("recall", {}).items(), start=1):
            values[f"{side}_recall/{place}_{_plain(label)}"] = recall
        if test := scores.get("versus"):
            gap = test["difference"]["macro_f1"]
            values |= {f"{side}_versus/macro_f1_difference": gap, f"{side}_versus/holm_p": test["holm_p"]}
    return values | {f"folds/macro_f1_{fold['fold']}": fold.get("macro_f1") for fold in model.get("folds", [])}


def metrics(report: Record) -> Metrics:
    values = model_metrics(report) | {
        f"shortcuts/{_plain(row['factor'])}": row["macro_f1"] for row in report["shortcuts"] or []
    }
    if "runs" in report:
        split, arms = report["comparison"]["split"], report["comparison"]["arms"]
        scores = {
            f"{split}_{u}s/{arm['arm']}_{arm['probe']}": arm[u]["macro_f1"]
            for arm in arms
            for u in ("utterance", "speaker")
        }
        return values | scores
    return values | {"permutation/p": report["permutation"] and report["permutation"]["p"]}


def children(report: Record) -> list[tuple[str, dict[str, object], Metrics]]:
    """The name, parameters and metrics of each nested run."""
    prefix, runs = (
        "SYNTHETIC " if report["synthetic"] else "",
        _trainings(report) if "runs" in report else _arms(report),
    )
    return [(prefix + name, given, measured) for name, given, measured in runs]


def _trainings(report: Record) -> list[tuple[str, dict[str, object], Metrics]]:
    """Each encoder's curves, with a step an epoch: those of its stage 1, then of its own stages."""
    runs: list[tuple[str, dict[str, object], Metrics]] = []
    for each in report["runs"]:
        curves = {
            f"{part}/{name}": [point[key] for point in each[source]]
            for part, source in (("stage_1", "start"), ("stages_2_3", "curve"))
            for name, key in (("loss", "loss"), ("validation_macro_f1", "macro_f1"))
        }
        stages = " ".join(point["stage"] for point in each["curve"][1:])
        runs.append((each["name"], each["run"] | {"feature_version": each["version"], "epochs": stages}, curves))
    return runs


def _arms(report: Record) -> list[tuple[str, dict[str, object], Metrics]]:
    """The arms, the repeats and the learning curve."""
    runs: list[tuple[str, dict[str, object], Metrics]]
    runs = [(arm["name"], model_params(arm), model_metrics(arm)) for arm in report["arms"]]
    for key in ("repeats", "pooled_repeats"):
        if repeats := report[key]:
            means = {f"{key}/{name}": fmean(run[name] for run in repeats["runs"]) for name in METRICS}
            each = {f"{key}/macro_f1_{place}": run["macro_f1"] for place, run in enumerate(repeats["runs"], start=1)}
            runs.append((key, {"repeats": len(repeats["runs"])}, {**means, **each}))
    if curve := report["learning_curve"]:
        runs.append(("learning_curve", {}, {f"learning_curve/{p['patients']:04}": fmean(p["macro_f1"]) for p in curve}))
    return runs


def _plain(name: str) -> str:
    """MLflow allows few characters in a name."""
    return "".join(letter if letter.isalnum() else "_" for letter in name)[:100]
