"""The one look at the held-out patients, for a locked model and the arms that were locked with it."""

from typing import TYPE_CHECKING

import numpy as np

from speechgrade.core import metrics
from speechgrade.core.analysis import replacement, stability
from speechgrade.core.files import Record, read_record, write_record
from speechgrade.core.learning.classifier import Classifier
from speechgrade.core.learning.heads import softmax
from speechgrade.core.learning.results import candidate
from speechgrade.core.learning.search import Job, fit_classifier
from speechgrade.core.lock import verify_lock
from speechgrade.core.metrics import Codes, Floats
from speechgrade.core.model import Model
from speechgrade.core.predictions import label_codes, prediction_rows
from speechgrade.core.splits import ZERO_SHOT
from speechgrade.core.visits import Blocks, aggregate
from speechgrade.core.workspace import StudyPaths
from speechgrade.stages import arms, looks
from speechgrade.stages.training import TrainingSet

if TYPE_CHECKING:
    from speechgrade.stages.examples import Examples


def run(study: StudyPaths) -> None:
    model, lock, training = Model.load(study.model), verify_lock(study.model)["lock"], TrainingSet(study)
    locked, unseen = arms.load(study, model.declared), read_record(study.held_out_patients)
    evaluation: Record = dict.fromkeys(("summary", "pooled_repeats"))
    evaluation |= {"predictions": [], "arms": {}, ZERO_SHOT: {}}
    everyone = unseen["patients"] + [patient for corpus in unseen[ZERO_SHOT].values() for patient in corpus]
    evaluation |= looks.take(study, [model], lock, everyone)
    if not evaluation["look"]:
        unseen = {"patients": [], ZERO_SHOT: {}}
    for corpus, patients in unseen[ZERO_SHOT].items():
        evaluation[ZERO_SHOT][corpus] = _graded(
            model, patients, _examples(study, patients).blocks(model.versions, model.tasks)
        )
    if unseen["patients"]:
        evaluation |= _held_out(study, model, training, locked, unseen["patients"])
    else:
        evaluation["task_effects"] = _out_of_fold_effects(study, model, training)
    write_record(study.evaluation, evaluation)


def _examples(study: StudyPaths, patients: list[Record]) -> Examples:
    """Feast takes seconds to import, and a study with nobody held out has no need of it here."""
    from speechgrade.stages.examples import Examples

    return Examples(study, patients)


def _graded(model: Model, patients: list[Record], blocks: Blocks) -> Record:
    probabilities, codes = model.probabilities(blocks), label_codes(patients, model.labels)
    return {
        "summary": metrics.summarise(codes, probabilities.argmax(1), model.labels)
        | {"uncertainty": model.uncertainty.summarise(probabilities, codes)},
        "predictions": prediction_rows(patients, model.grades(probabilities)),
    }


def _held_out(
    study: StudyPaths, model: Model, training: TrainingSet, locked: list[arms.Arm], patients: list[Record]
) -> Record:
    examples, codes = _examples(study, patients), label_codes(patients, model.labels)
    blocks = examples.blocks(model.versions, model.tasks)
    return {
        **_graded(model, patients, blocks),
        "arms": {arm.name: _arm_logits(study, arm, model, examples, patients).tolist() for arm in locked},
        "pooled_repeats": _pooled_repeats(model, training, examples, codes),
        "task_effects": model.effects(blocks, codes).tolist() if len(model.tasks) > 1 else None,
    }


def _arm_logits(study: StudyPaths, arm: arms.Arm, model: Model, examples: Examples, patients: list[Record]) -> Floats:
    if features := arm.inputs["features"]:
        blocks, names = examples.blocks(arm.versions, model.tasks), [patient["patient"] for patient in patients]
        return Classifier.load(arm.weights).logits(aggregate(blocks, features["aggregation"], names))
    from speechgrade.core.learning.resnet import ResNet

    network = ResNet.load(arm.weights, len(arm.inputs["collapse"] or model.labels), arm.results["model"]["width"])
    return network.logits(arms.spectrograms(study, patients))


def _pooled_repeats(model: Model, training: TrainingSet, examples: Examples, codes: Codes) -> Record | None:
    """Repeated nested cross-validation over both sides. It changes nothing that was locked."""
    if not (repeats := model.declared["pooled_repeats"]):
        return None
    layers, folds = dict(training.layers(training.primary)), training.settings.folds
    for layer, spec in training.specs(training.primary.encoder).items():
        held_out = aggregate(examples.blocks([spec.version], model.tasks), model.aggregation)
        layers[layer] = np.vstack([layers[layer], held_out])
    job = Job(training.job.recipe, np.concatenate([training.codes, codes]))
    return stability.repeated(layers, job, model.labels, folds.count, range(folds.seed, folds.seed + repeats))


def _out_of_fold_effects(study: StudyPaths, model: Model, training: TrainingSet) -> list[list[float]] | None:
    """With nobody held out, each patient's tasks are replaced under their outer fold's model."""
    if len(model.tasks) < 2:
        return None
    results, specs = read_record(study.development_results), training.specs(training.primary.encoder)
    layers, codes = training.layers(training.primary), training.codes

    def of_fold(fold: Record, temperature: float) -> Floats:
        own = training.folds == fold["fold"]
        others = {layer: features[~own] for layer, features in layers.items()}
        classifier, used = fit_classifier(others, Job(training.job.recipe, codes[~own]), candidate(fold["model"]))
        blocks = training.blocks([specs[layer].version for layer in used])
        return replacement.effects(
            classifier,
            lambda logits: softmax(logits / temperature),
            model.aggregation,
            blocks[own],
            blocks[~own].mean(0, np.float64).astype(np.float32),
            codes[own],
        )

    effects = np.empty((len(codes), len(model.tasks)))
    for fold, temperature in zip(results["folds"], results["temperatures"], strict=True):
        effects[training.folds == fold["fold"]] = of_fold(fold, temperature)
    return list(effects.tolist())
