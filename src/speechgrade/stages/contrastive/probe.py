"""Fits and calibrates each aetiology's probe on development speakers alone, and locks it with its encoder."""

import shutil
from dataclasses import asdict

import numpy as np
import pandas as pd

from speechgrade.core import metrics
from speechgrade.core.analysis import shortcuts
from speechgrade.core.contrastive.evaluation import Evaluation
from speechgrade.core.contrastive.pools import TRAIN, VALIDATION, Run, model_name
from speechgrade.core.contrastive.probes import by_speaker
from speechgrade.core.encoders.spec import FeatureSpec
from speechgrade.core.files import Record, atomic, digest, read_record, write_record
from speechgrade.core.learning import uncertainty
from speechgrade.core.learning.heads import softmax
from speechgrade.core.lock import ENCODER_FOLDER
from speechgrade.core.metrics import Codes
from speechgrade.core.model import Model, seen_marks
from speechgrade.core.predictions import prediction_rows
from speechgrade.core.workspace import StudyPaths
from speechgrade.stages import lock
from speechgrade.stages.contrastive.inputs import open_evaluation, read_cohort

AUDIT_FOLDS = 5


def run(study: StudyPaths) -> None:
    evaluation, results = open_evaluation(study, read_cohort(study)), {}
    with atomic(study.model) as draft:
        for served in evaluation.cohort.served:
            name = model_name(study.name, served.aetiology)
            model, results[name] = _develop(study, evaluation, served)
            model.save(draft / name)
            shutil.copytree(study.encoders / name, draft / name / ENCODER_FOLDER)
            lock.seal(study, draft / name)
        write_record(draft / study.model_index.name, {"models": list(results)})
    write_record(study.development_results, {"models": results})


def _develop(study: StudyPaths, evaluation: Evaluation, served: Run) -> tuple[Model, Record]:
    cohort, index, folded = evaluation.cohort, read_record(study.feature_index), evaluation.out_of_fold(served)
    settings, validation, heard = cohort.settings, cohort.rows(served, VALIDATION), cohort.heard("")
    speakers, logits = by_speaker(*(folded or (validation, evaluation.logits(served, validation))))
    truth = speakers["grade"].to_numpy(np.intp)
    temperature = uncertainty.fit_temperature(logits, truth)
    probabilities = softmax(logits / temperature)
    thresholds = uncertainty.fit_thresholds(probabilities, truth, settings.uncertainty.coverage)
    # Capping leaves some controls without some of their tasks.
    whole = cohort.table[
        cohort.table["patient"].isin(cohort.rows(served, TRAIN)["patient"]) & (cohort.table["split"] == TRAIN)
    ]
    (spec,) = (each["spec"] for each in index["tables"] if each["version"] == evaluation.versions[served])
    data_version = digest(heard[["patient", "audio", "split", "label"]].to_numpy().tolist())
    model = Model(
        study=study.name,
        aetiology=served.aetiology,
        synthetic=settings.synthetic,
        labels=cohort.grades,
        tasks=settings.tasks,
        aggregation="mean",
        encoder={"name": ENCODER_FOLDER, "revision": None},
        feature_specs=[FeatureSpec(**spec)],
        data_version=data_version,
        settings={
            **settings.model_dump(mode="json", include={"tasks", "training", "runs", "leave_out"}),
            "aggregation": "mean",
            "classifier": "linear probe",
        },
        # Every encoder that will be compared with it on the held-out speakers.
        declared={"features": digest(sorted(each["version"] for each in index["tables"]))},
        seen=seen_marks(heard["patient"].unique(), data_version),
        uncertainty=uncertainty.Uncertainty(temperature, thresholds, **settings.uncertainty.model_dump()),
        classifier=evaluation.probe(served).classifier(),
        average=evaluation.visits(served, whole)[1].mean(0, np.float64).astype(np.float32),
    )
    return model, {
        "aetiology": served.aetiology,
        "development": metrics.summarise(truth, logits.argmax(1), cohort.grades)
        | {"uncertainty": model.uncertainty.summarise(probabilities, truth)},
        "development_speakers": "out of fold" if folded else VALIDATION,
        "uncertainty": asdict(model.uncertainty),
        "shortcuts": _audit(study, speakers, truth, logits.argmax(1), len(cohort.grades)),
        "leave_out": evaluation.leave_out(served),
        "predictions": prediction_rows(speakers.to_dict("records"), model.grades(probabilities)),  # type: ignore[arg-type]
    }


def _audit(
    study: StudyPaths, speakers: pd.DataFrame, truth: Codes, predicted: Codes, grades: int
) -> list[Record] | None:
    """None where some grade has too few speakers to leave one out."""
    if np.bincount(truth, minlength=grades).min() < 2:
        return None
    details = {each["patient"]: each for each in read_record(study.development_details)["patients"]}
    folds = np.argsort(truth, kind="stable").argsort() % AUDIT_FOLDS
    return shortcuts.audit([details[name] for name in speakers["patient"]], truth, predicted, folds, ["language"])
