"""How a result is named and laid out in MLflow, so that runs compare well there."""

import json
from pathlib import Path

from speechgrade.core.files import Record
from speechgrade.core.metrics import METRICS

COLUMNS = {
    "metrics": ["development/macro_f1", "development/qwk", "held_out/macro_f1"],
    "params": ["encoder", "layer", "components", "C", "development_patients"],
}
_STATE = {
    "selectedColumns": [f"{kind}.`{key}`" for kind, keys in COLUMNS.items() for key in keys] + ["attributes.`Models`"],
    "columnWidths": {f"metrics.`{key}`": 180 for key in COLUMNS["metrics"]},
    "orderByKey": "metrics.`development/macro_f1`",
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
    return f"{prefix}{report['lineage']['lock'][:6]} L{report['model']['layer']} {Path(report['encoder']).name}"


def summary(report: Record) -> str:
    development = report["development"]
    return (
        "SYNTHETIC DATA: not a clinical result. " if report["synthetic"] else ""
    ) + f"Nested macro-F1 {development['macro_f1']:.3f} on {development['patients']} development patients."


def params(report: Record) -> dict[str, object]:
    settings = report["settings"]
    return {
        "encoder": report["encoder"],
        "precision": settings["precision"],
        "layers_searched": " ".join(map(str, settings["layers"])),
        **report["model"],
        "aggregation": settings["aggregation"],
        "tasks": len(settings["tasks"]),
        "labels": ", ".join(report["labels"]),
        "folds": settings["folds"]["count"],
        "fold_seed": settings["folds"]["seed"],
        **{f"grid_{key}": " ".join(map(str, values)) for key, values in settings["grid"].items()},
        **{f"{side}_patients": report[side]["patients"] if report[side] else 0 for side in ("development", "held_out")},
    }


def metrics(report: Record) -> dict[str, float]:
    """Each fold and layer has its own name. As steps of one metric, tables would show the last as if it were all."""
    # The comparison page plots the first one.
    values = {"development/macro_f1": report["development"]["macro_f1"]}
    for side in ("development", "held_out"):
        if scores := report[side]:
            values |= {f"{side}/{key}": scores[key] for key in METRICS}
            for place, (label, recall) in enumerate(scores["recall"].items(), start=1):
                # MLflow allows few characters in a name.
                values[f"{side}_recall/{place}_{''.join(c if c.isalnum() else '_' for c in label)}"] = recall
    values |= {f"folds/macro_f1_{fold['fold']}": fold["macro_f1"] for fold in report["folds"]}
    values |= {f"search/layer_{row['layer']:02}": row["macro_f1"] for row in report["layers"]}
    return {key: value for key, value in values.items() if value is not None}
