"""The one look at the held-out speakers, for each locked model and the encoders that were declared with it."""

import numpy as np
import pandas as pd

from speechgrade.core import metrics
from speechgrade.core.contrastive.evaluation import Evaluation
from speechgrade.core.contrastive.pools import TEST, VALIDATION, Run
from speechgrade.core.contrastive.scoring import Scored
from speechgrade.core.errors import IntegrityError
from speechgrade.core.files import Record, digest, read_record, write_record
from speechgrade.core.lock import verify_lock
from speechgrade.core.model import Model
from speechgrade.core.predictions import prediction_rows
from speechgrade.core.splits import ZERO_SHOT
from speechgrade.core.workspace import StudyPaths
from speechgrade.stages import looks
from speechgrade.stages.contrastive.inputs import open_evaluation, read_cohort


def run(study: StudyPaths) -> None:
    unseen = read_record(study.held_out_patients)
    everyone = unseen["patients"] + [patient for corpus in unseen[ZERO_SHOT].values() for patient in corpus]
    features = digest(sorted(each["version"] for each in read_record(study.feature_index)["tables"]))
    models = {paths.name: Model.load(paths.result.model) for paths in study.models()}
    if any(model.declared["features"] != features for model in models.values()):
        raise IntegrityError("The encoders are not those that were locked with the models. Run `dvc repro`.")
    # They were locked together, so they are one look.
    lock = digest([verify_lock(paths.result.model)["lock"] for paths in study.models()])
    look = looks.take(study, list(models.values()), lock, [patient for patient in everyone if patient["label"]])
    labels = {each["patient"]: each["label"] for each in everyone if look["look"]}
    evaluation = open_evaluation(study, read_cohort(study, labels))
    results = {
        name: _evaluate(evaluation, run, models[name])
        for name, run in zip(models, evaluation.cohort.served, strict=True)
    }
    write_record(study.evaluation, look | {"models": results})


def _evaluate(evaluation: Evaluation, served: Run, model: Model) -> Record:
    """With no held-out speakers to score, the encoders are compared on the validation ones."""
    test, zero_shot = (evaluation.cohort.labelled(served, split) for split in (TEST, ZERO_SHOT))
    split = TEST if len(test) else VALIDATION
    rows = evaluation.cohort.labelled(served, split)
    return {
        **(_graded(evaluation, served, model, test) if len(test) else {"summary": None, "predictions": []}),
        ZERO_SHOT: {str(name): _graded(evaluation, served, model, own) for name, own in zero_shot.groupby("corpus")},
        "comparison": {
            "split": split,
            "arms": evaluation.compare(served, rows),
            "mixed_pool": evaluation.mixed_on_its_own_pool(served, split),
            "coverage": evaluation.coverage(served, rows),
        },
        "structure": evaluation.structure(served, rows),
    }


def _graded(evaluation: Evaluation, served: Run, model: Model, rows: pd.DataFrame) -> Record:
    """By the locked model, as it is served."""
    speakers, blocks = evaluation.visits(served, rows)
    probabilities, truth = model.probabilities(blocks), speakers["grade"].to_numpy(np.intp)
    return {
        "summary": metrics.summarise(truth, probabilities.argmax(1), model.labels)
        | {"uncertainty": model.uncertainty.summarise(probabilities, truth)}
        | {"utterance": Scored.of(rows, [evaluation.logits(served, rows)]).summary()["utterance"]},
        "predictions": prediction_rows(speakers.to_dict("records"), model.grades(probabilities)),  # type: ignore[arg-type]
    }
