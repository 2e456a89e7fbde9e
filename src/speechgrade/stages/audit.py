"""Tries the primary model's development result: is it stable, is it chance, and is it a shortcut?"""

from speechgrade.core.analysis import shortcuts, stability
from speechgrade.core.files import read_record, write_record
from speechgrade.core.predictions import label_codes
from speechgrade.core.workspace import StudyPaths
from speechgrade.stages.training import TrainingSet


def run(study: StudyPaths) -> None:
    training, results = TrainingSet(study), read_record(study.development_results)
    settings, job, folds = training.settings, training.job, training.folds
    wanted, seed, observed = settings.analyses, settings.folds.seed, results["summary"]["macro_f1"]
    patients, layers = read_record(study.development_details)["patients"], training.layers(training.primary)
    predicted = label_codes(results["predictions"], settings.labels, "predicted")
    curve = stability.learning_curve(layers, job, folds, wanted.learning_curve, seed)
    whole = {"patients": stability.mean_training_size(len(folds), folds), "macro_f1": [observed]}
    seeds = range(seed, seed + wanted.repeats)
    audit = {
        "repeats": stability.repeated(layers, job, settings.labels, settings.folds.count, seeds, predicted),
        "permutation": stability.permutation_test(layers, job, folds, observed, wanted.permutations, seed),
        "learning_curve": curve and [*curve, whole],
        "shortcuts": shortcuts.audit(patients, job.y, predicted, folds, wanted.shortcuts),
        "subgroups": shortcuts.subgroups(patients, job.y, predicted, wanted.shortcuts),
        "without_pauses": sum(None in patient["noise"] for patient in patients),
    }
    write_record(study.audit, audit)
