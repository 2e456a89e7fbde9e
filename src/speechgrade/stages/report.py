"""Gathers a study's results, and writes its metrics, page, figures, tables and per-patient files."""

from collections import Counter
from dataclasses import asdict

import numpy as np

from speechgrade.core import comparison, details, metrics
from speechgrade.core.analysis import cohort, replacement
from speechgrade.core.files import Record, read_record, write_record
from speechgrade.core.flow import ends
from speechgrade.core.learning.recipes import REGRESSION
from speechgrade.core.lock import verify_lock
from speechgrade.core.model import Model, lineage
from speechgrade.core.predictions import label_codes
from speechgrade.core.report import figures, prose
from speechgrade.core.report.publishing import marks, publish
from speechgrade.core.report.tables import tabulate
from speechgrade.core.sheets import write_csv
from speechgrade.core.splits import DEVELOPMENT, HELD_OUT, ZERO_SHOT
from speechgrade.core.study import PRIMARY, Study
from speechgrade.core.workspace import StudyPaths
from speechgrade.stages import arms

Sides = dict[str, list[Record]]


def run(study: StudyPaths) -> None:
    model, validated = Model.load(study.model), read_record(study.visits)
    visits = validated["visits"]
    development, evaluation = read_record(study.development_results), read_record(study.evaluation)
    predictions = {DEVELOPMENT: development["predictions"], HELD_OUT: evaluation["predictions"]}
    files = {DEVELOPMENT: study.development_details, HELD_OUT: study.held_out_details}
    patients = {side: read_record(path)["patients"] for side, path in files.items()}
    shown = HELD_OUT if predictions[HELD_OUT] else DEVELOPMENT
    ranking = evaluation["task_effects"] and _add_task_effects(predictions[shown], evaluation["task_effects"], model)
    patients[HELD_OUT] *= bool(predictions[HELD_OUT])
    graded = predictions | {ZERO_SHOT: [row for each in evaluation[ZERO_SHOT].values() for row in each["predictions"]]}
    raters = Study.read(study.settings).analyses.raters
    report = {
        "study": study.name,
        "synthetic": model.synthetic,
        "labels": model.labels,
        DEVELOPMENT: development["summary"],
        HELD_OUT: evaluation["summary"],
        **{key: evaluation[key] for key in ("looks", "unscored")},
        ZERO_SHOT: {corpus: each["summary"] for corpus, each in evaluation[ZERO_SHOT].items()},
        "cohort": _cohort(visits, graded, model.labels),
        "flow": validated["flow"]
        + ends(visits, {side: [row["speaker"] for row in rows] for side, rows in graded.items()}),
        "quality": validated["quality"],
        "corpora": cohort.corpora([visit["details"] for visit in visits if visit["used"]]),
        "demographics": cohort.demographics(patients),
        "raters": cohort.rater_agreement(patients[DEVELOPMENT] + patients[HELD_OUT], raters),
        "encoder": model.encoder["name"],
        **{key: development[key] for key in ("model", "layers", "folds", "training_accuracy")},
        "uncertainty": asdict(model.uncertainty),
        "arms": _arms(arms.load(study, model.declared), evaluation["arms"], predictions, patients, model.labels),
        "task_effects": ranking and {"patients": shown, "ranking": ranking},
        **read_record(study.audit),
        "pooled_repeats": evaluation["pooled_repeats"],
        "settings": model.settings,
        "name": study.name,
        "lineage": lineage(model, verify_lock(study.model)["lock"], evaluation["look"]),
    }
    report["verdict"] = {
        "headline": prose.headline(report),
        "findings": prose.findings(report),
        "cautions": prose.cautions(report),
    }
    more = {"methods": prose.methods(report), "most_cases": figures.MOST_CASES}
    publish("report.html", report, tabulate(report), figures.makers(report, predictions[shown]), study.reports, **more)
    columns = {visit["patient"]: visit["details"]["columns"] for visit in visits if visit["used"]}
    rows = [
        (own := {**row, "split": side, **marks(report)})
        | {k: v for k, v in columns[row["speaker"]].items() if k not in own}
        for side, each in graded.items()
        for row in each
    ]
    write_csv(study.reports / "predictions.csv", list(dict.fromkeys(key for row in rows for key in row)), rows)
    incomplete = [{**v, "speaker": v["patient"], "missing": ", ".join(v["missing"])} for v in visits if v["missing"]]
    write_csv(study.reports / "set_aside.csv", ["speaker", "visit", "label", "missing"], incomplete)
    write_record(study.reports / "metrics.json", report)


def _add_task_effects(rows: list[Record], effects: list[list[float]], model: Model) -> list[Record]:
    """Give each row its effects, and a number if it is one of the cases to show. Returns the tasks' ranking."""
    truth, predicted = (label_codes(rows, model.labels, column) for column in ("label", "predicted"))
    cases = replacement.cases([row["speaker"] for row in rows], truth, predicted)
    for index, (row, own) in enumerate(zip(rows, effects, strict=True)):
        row["case"] = cases.index(index) + 1 if index in cases else None
        row |= {f"effect_{task}": effect for task, effect in zip(model.tasks, own, strict=True)}
    return replacement.ranking(np.array(effects), truth, model.labels, model.tasks)


def _arms(
    locked: list[arms.Arm], held_out: Record, predictions: Sides, patients: Sides, labels: list[str]
) -> list[Record]:
    """Each arm's scores, and its comparison with the model that it is like. Its predictions are added to the rows."""
    results = [arm.description | dict.fromkeys(predictions) for arm in locked]
    for side, everyone in predictions.items():
        if not everyone:
            continue
        tests = []
        for arm, result in zip(locked, results, strict=True):
            places = arm.results["rows"] if side == DEVELOPMENT else range(len(everyone))
            logits = arm.results["logits"] if side == DEVELOPMENT else held_out[arm.name]
            rows, own = [everyone[place] for place in places], arm.predictions(np.array(logits), labels)
            graded = arm.inputs["classifier"] != REGRESSION
            for row, value in zip(rows, own.tolist(), strict=True):
                row[f"predicted_{arm.name}"] = labels[value] if graded else value
            if not graded:
                scores = details.scores(patients[side], arm.inputs["column"], f"Arm {arm.name}")
                result[side] = metrics.summarise_regression(scores, own)
                continue
            truth = label_codes(rows, labels)
            reference = label_codes(rows, labels, "predicted" if arm.like == PRIMARY else f"predicted_{arm.like}")
            tests.append(comparison.paired(truth, reference, own, len(labels)))
            result[side] = metrics.summarise(truth, own, labels) | {"versus": tests[-1]}
        for test, adjusted in zip(tests, comparison.holm([test["p"] for test in tests]), strict=True):
            test["holm_p"] = adjusted
    return results


def _cohort(visits: list[Record], predictions: Sides, labels: list[str]) -> Record:
    """By label: the patients who were graded, and the visits that were set aside."""
    counts = {side: Counter(row["label"] for row in rows) for side, rows in predictions.items()}
    counts["set_aside"] = Counter(visit["label"] for visit in visits if visit["missing"])
    return {group: {label: each[label] for label in labels} for group, each in counts.items()}
