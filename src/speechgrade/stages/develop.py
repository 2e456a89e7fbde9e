"""Nested cross-validation on the development patients, and the final model. Held-out patients are not read."""

from dataclasses import asdict

import numpy as np

from speechgrade.core import metrics
from speechgrade.core.encoders.spec import FeatureSpec
from speechgrade.core.files import atomic, digest, read_record, write_record
from speechgrade.core.model import Model, seen_marks
from speechgrade.core.predictions import prediction_rows
from speechgrade.core.progress import progress
from speechgrade.core.search import fit_classifier, make_folds, nested_cv
from speechgrade.core.study import Study
from speechgrade.core.workspace import StudyPaths
from speechgrade.stages.examples import Examples


def run(study: StudyPaths) -> None:
    settings, index = Study.read(study.settings), read_record(study.feature_index)
    patients = read_record(study.development_patients)["patients"]
    specs = {table["spec"]["layer"]: FeatureSpec(**table["spec"]) for table in index["tables"]}
    examples = Examples(study, patients)
    features = {
        layer: examples.vectors(spec.version, settings.tasks, settings.aggregation)
        for layer, spec in progress(specs.items(), "Reading features", len(specs), "layers")
    }
    codes = np.array([settings.labels.index(patient["label"]) for patient in patients])
    folds = make_folds(codes, settings.folds.count, settings.folds.seed) + 1
    result = nested_cv(features, codes, folds=folds, grid=settings.grid)

    best, data_version = result.final.best, digest(patients)
    assert best.layer is not None
    model = Model(
        study=study.name,
        synthetic=settings.synthetic,
        labels=settings.labels,
        tasks=settings.tasks,
        aggregation=settings.aggregation,
        encoder=index["encoder"],
        feature_spec=specs[best.layer],
        data_version=data_version,
        settings={
            **settings.model_dump(include={"tasks", "aggregation", "grid", "folds"}),
            "layers": list(specs),
            "precision": settings.encoder.precision,
        },
        seen=seen_marks((patient["patient"] for patient in patients), data_version),
        classifier=fit_classifier(features[best.layer], codes, best),
    )
    by_fold = []
    for fold, selection in result.outer.items():
        members = folds == fold
        scores = metrics.plain_scores(
            metrics.confusion(codes[members], result.predictions[members], len(settings.labels))
        )
        by_fold.append({"fold": fold, "patients": int(members.sum()), **asdict(selection.best), **scores})
    searched = result.final.macro_f1
    rows = prediction_rows(patients, result.probabilities, settings.labels)
    results = {
        "summary": metrics.summarise(codes, result.predictions, settings.labels),
        "model": asdict(best),
        "folds": by_fold,
        "layers": [
            {"layer": layer, "macro_f1": max(f1 for c, f1 in searched.items() if c.layer == layer)} for layer in specs
        ],
        "predictions": [{**row, "fold": fold} for row, fold in zip(rows, folds.tolist(), strict=True)],
    }
    with atomic(study.development) as draft:
        model.save(draft / "model")
        write_record(draft / "results.json", results)
