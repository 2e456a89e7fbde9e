"""Develops the study's arms on the primary model's folds. An arm with unchanged inputs is not computed again."""

import shutil
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from speechgrade.core import details
from speechgrade.core.errors import DataError
from speechgrade.core.files import Record, atomic, digest, read_record, remove, short, write_record
from speechgrade.core.learning.nested import check_folds
from speechgrade.core.learning.recipes import REGRESSION, RESNET
from speechgrade.core.learning.results import describe, describe_search
from speechgrade.core.learning.search import Job, fit_classifier, search, select
from speechgrade.core.progress import progress, say
from speechgrade.core.study import PRIMARY, Plan
from speechgrade.core.workspace import StudyPaths
from speechgrade.stages import arms
from speechgrade.stages.training import TrainingSet


def run(study: StudyPaths) -> None:
    training = TrainingSet(study)
    plans = {name: plan for name, plan in training.settings.plans.items() if name != PRIMARY}
    jobs = {name: Job(plan.recipe, _targets(training, name, plan)) for name, plan in plans.items()}
    memos = study.workspace.cache / "arms" / study.name
    common = [read_record(study.workspace.code), training.data_version, training.folds.tolist()]
    inputs = {name: _inputs(training, plan) for name, plan in plans.items()}
    folders = {name: memos / short(digest([common, inputs[name], jobs[name].y.tolist()])) for name in plans}
    new = [name for name in plans if not arms.is_intact(folders[name])]

    groups: dict[str, list[str]] = {}
    for name in new:
        groups.setdefault(digest(inputs[name]["features"]), []).append(name)
    for names in groups.values():
        say(f"Developing {', '.join(names)}.")
        develop = _resnets if jobs[names[0]].recipe.classifier == RESNET else _classifiers
        for name, (weights, results) in zip(
            names, develop(training, plans[names[0]], [jobs[name] for name in names]), strict=True
        ):
            arms.save(folders[name], weights, inputs[name], results)

    with atomic(study.arms) as draft:
        index = {}
        for name, plan in plans.items():
            shutil.copytree(folders[name], draft / name)
            encoder = None if plan.recipe.classifier == RESNET else plan.encoder.name
            index[name] = {"hash": arms.fingerprint(draft / name), "like": plan.like, "encoder": encoder}
        write_record(
            draft / study.arms_index.name,
            {
                "data_version": training.data_version,
                "arms": index,
                "pooled_repeats": training.settings.analyses.pooled_repeats,
            },
        )
    for stale in set(memos.glob("*")) - set(folders.values()):
        remove(stale)
    if plans:
        say(f"Arms: {len(new)} computed, {len(plans) - len(new)} unchanged.")


def _inputs(training: TrainingSet, plan: Plan) -> Record:
    features: Record | None = None
    if plan.recipe.classifier != RESNET:
        features = {"versions": training.versions(plan.encoder), "layers": list(training.specs(plan.encoder))}
        features |= {"tasks": training.settings.tasks, "aggregation": plan.aggregation}
    return {
        **asdict(plan.recipe),
        "features": features,
        "column": plan.column,
        # As pairs, since their order counts.
        "collapse": plan.collapse and list(map(list, plan.collapse.items())),
    }


def _targets(training: TrainingSet, name: str, plan: Plan) -> NDArray[Any]:
    if not plan.column:
        return training.codes
    patients, user = read_record(training.study.development_details)["patients"], f"Arm {name}"
    if plan.recipe.classifier == REGRESSION:
        return np.array(details.scores(patients, plan.column, user), np.float64)
    assert plan.collapse
    codes = np.array(details.finer_codes(patients, plan.column, plan.collapse, user))
    try:
        check_folds(codes, training.folds, list(plan.collapse))
    except DataError as error:
        raise DataError(f"{user}: {error}") from None
    return codes


def _classifiers(training: TrainingSet, plan: Plan, jobs: list[Job]) -> Iterator[tuple[arms.Weights, Record]]:
    layers = training.layers(plan)
    for job, nested in zip(jobs, search(layers, jobs, training.folds), strict=True):
        classifier, shares = fit_classifier(layers, job, nested.final.best)
        results = describe_search(nested, job.y, shares)
        yield classifier, results | {"rows": list(range(len(job.y))), "logits": nested.logits.tolist()}


def _resnets(training: TrainingSet, _: Plan, jobs: list[Job]) -> Iterator[tuple[arms.Weights, Record]]:
    """As in the paper, one outer fold's inner folds choose the settings. That fold alone gives a development score."""
    from speechgrade.core.learning import resnet

    patients, folds = arms.spectrograms(training.study, training.patients), training.folds

    def fit(job: Job, settings: Record, *left_out: int) -> resnet.ResNet:
        rows = np.flatnonzero(~np.isin(folds, left_out))
        return resnet.train([patients[row] for row in rows], job.y[rows], settings)

    def predict(job: Job, settings: Record, fold: int) -> NDArray[np.float64]:
        return fit(job, settings, 1, fold).logits([patients[row] for row in np.flatnonzero(folds == fold)])

    inner = np.unique(folds)[1:].tolist()
    for job in jobs:
        best, *others = candidates = job.recipe.candidates([None])
        if others:
            pooled = [
                np.vstack([predict(job, each.settings, fold) for fold in inner])
                for each in progress(candidates, "ResNet18", len(candidates), "settings")
            ]
            best = select(candidates, np.stack(pooled), np.concatenate([job.y[folds == f] for f in inner])).best
        results = {"model": describe(best), "layers": [], "folds": [], "rows": np.flatnonzero(folds == 1).tolist()}
        yield fit(job, best.settings), results | {"logits": predict(job, best.settings, 1).tolist()}
