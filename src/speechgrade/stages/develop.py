"""Nested cross-validation of the primary model, its uncertainty, and its final fit."""

from dataclasses import asdict

import numpy as np

from speechgrade.core.files import atomic, write_record
from speechgrade.core.learning import uncertainty
from speechgrade.core.learning.results import describe_search
from speechgrade.core.learning.search import fit_classifier, search
from speechgrade.core.metrics import summarise
from speechgrade.core.model import Model, seen_marks
from speechgrade.core.predictions import prediction_rows
from speechgrade.core.workspace import StudyPaths
from speechgrade.stages.training import TrainingSet


def run(study: StudyPaths) -> None:
    training = TrainingSet(study)
    settings, plan, codes = training.settings, training.primary, training.codes
    specs, layers = training.specs(plan.encoder), training.layers(plan)
    (nested,) = search(layers, [training.job], training.folds)
    classifier, shares = fit_classifier(layers, training.job, nested.final.best)
    thresholds = uncertainty.fit_thresholds(nested.probabilities, codes, settings.uncertainty.coverage)
    model = Model(
        study=study.name,
        synthetic=settings.synthetic,
        labels=settings.labels,
        tasks=settings.tasks,
        aggregation=settings.aggregation,
        encoder=training.source(plan.encoder),
        feature_specs=[specs[layer] for layer in shares],
        data_version=training.data_version,
        settings={
            **settings.model_dump(include={"tasks", "aggregation", "folds"}),
            **asdict(plan.recipe),
            "layers": list(specs),
            "precision": settings.encoder.precision,
        },
        declared={},
        seen=seen_marks(training.names, training.data_version),
        uncertainty=uncertainty.Uncertainty(nested.final.temperature, thresholds, **settings.uncertainty.model_dump()),
        classifier=classifier,
        average=training.blocks([specs[layer].version for layer in shares]).mean(0, np.float64).astype(np.float32),
    )
    refitted = classifier.logits(np.hstack([layers[layer] for layer in shares])).argmax(1)
    rows = prediction_rows(training.patients, model.grades(nested.probabilities))
    results = {
        "summary": summarise(codes, nested.codes, settings.labels)
        | {"uncertainty": model.uncertainty.summarise(nested.probabilities, codes)},
        **describe_search(nested, codes, shares),
        "training_accuracy": float(np.mean(refitted == codes)),
        "temperatures": [selection.temperature for selection in nested.outer.values()],
        "predictions": [{**row, "fold": fold} for row, fold in zip(rows, training.folds.tolist(), strict=True)],
    }
    with atomic(study.development) as draft:
        model.save(draft / "model")
        write_record(draft / study.development_results.name, results)
