"""Writes a study's metrics, figures, page and per-patient tables."""

from collections import Counter

from speechgrade.core import figures
from speechgrade.core.files import Record, atomic, read_record, write_record, write_text
from speechgrade.core.lock import verify_lock
from speechgrade.core.metrics import probability_above_chance
from speechgrade.core.model import Model
from speechgrade.core.pages import render
from speechgrade.core.predictions import write_csv
from speechgrade.core.splits import DEVELOPMENT, HELD_OUT
from speechgrade.core.workspace import StudyPaths


def run(study: StudyPaths) -> None:
    model = Model.load(study.model)
    development, evaluation = read_record(study.development / "results.json"), read_record(study.evaluation)
    predictions = {DEVELOPMENT: development["predictions"], HELD_OUT: evaluation["predictions"]}
    visits = read_record(study.visits)["visits"]
    report = {
        "study": study.name,
        "synthetic": model.synthetic,
        "labels": model.labels,
        DEVELOPMENT: development["summary"],
        HELD_OUT: evaluation["summary"],
        "looks": evaluation["looks"],
        "cohort": _cohort(visits, predictions, model.labels),
        "encoder": model.encoder["name"],
        **{key: development[key] for key in ("model", "folds", "layers")},
        "settings": model.settings,
        "lineage": {
            "lock": verify_lock(study.model)["lock"],
            "data_version": model.data_version,
            "feature_version": model.feature_spec.version,
            "encoder_revision": model.encoder["revision"],
            "look": evaluation["look"] and evaluation["look"]["look"],
        },
    }
    with atomic(study.reports / "figures") as draft:
        draft.mkdir()
        drawings = figures.draw_all(report, draft)
    above_chance = probability_above_chance(report[DEVELOPMENT]["confusion"])
    page = render("report.html", **report, figures=drawings, above_chance=above_chance)
    write_text(study.reports / "report.html", page)

    marked = {"data": "synthetic"} if model.synthetic else {}
    rows = [{**row, "split": side, **marked} for side, each in predictions.items() for row in each]
    write_csv(study.reports / "predictions.csv", list(rows[0]), rows)
    incomplete = [{**v, "speaker": v["patient"], "missing": ", ".join(v["missing"])} for v in visits if v["missing"]]
    write_csv(study.reports / "set_aside.csv", ["speaker", "visit", "label", "missing"], incomplete)
    write_record(study.reports / "metrics.json", report)


def _cohort(visits: list[Record], predictions: dict[str, list[Record]], labels: list[str]) -> Record:
    """What became of every visit, by label."""
    counts = {side: Counter(row["label"] for row in rows) for side, rows in predictions.items()}
    complete = Counter(visit["label"] for visit in visits if not visit["missing"])
    counts["later_visits"] = complete - counts[DEVELOPMENT] - counts[HELD_OUT]
    counts["set_aside"] = Counter(visit["label"] for visit in visits if visit["missing"])
    return {group: {label: each[label] for label in labels} for group, each in counts.items()}
