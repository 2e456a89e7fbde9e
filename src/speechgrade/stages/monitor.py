"""How a champion fares on visits that it was not trained on. `speechgrade monitor` and its flow call this."""

from contextlib import chdir
from datetime import UTC, datetime

import numpy as np

from speechgrade.core import metrics
from speechgrade.core.analysis.drift import drift
from speechgrade.core.cache import Cache
from speechgrade.core.files import Record, digest, read_record_or_empty, write_record
from speechgrade.core.grading import Grader
from speechgrade.core.manifest import Manifest, read_manifest
from speechgrade.core.observing import Listed, Observed, list_visits, observe
from speechgrade.core.splits import DEVELOPMENT
from speechgrade.core.withdrawn import study_manifest, without_withdrawn
from speechgrade.core.workspace import ModelPaths, StudyPaths

LEAST_NEW, MOST_NEW, MOST_REFERENCE = 5, 100, 500


def manifests(study: StudyPaths) -> list[Manifest]:
    """The study's own, then that of the uploads which were kept."""
    kept = [without_withdrawn(study.workspace, read_manifest(study.uploads))] if study.uploads.exists() else []
    return [study_manifest(study), *kept]


def monitor(model: ModelPaths, champion: Record, given: Manifest | None = None) -> Record:
    """Of the `given` manifest, or else of what the study has gained since. The result names no patient."""
    study, result = model.study, model.find(champion["lock"])
    # An encoder's folder may be given relative to the workspace.
    with chdir(study.workspace.root):
        grader, development = Grader(result.model), result.metrics["development"]
    own, *kept = (list_visits(manifest, grader.model) for manifest in manifests(study))
    trained = {each.visit.patient: each for each in reversed(own) if grader.model.saw(each.visit.patient)}
    others = [each for visits in (own, *kept) for each in visits if trained.get(each.visit.patient) is not each]
    if given:
        others = list_visits(without_withdrawn(study.workspace, given), grader.model)
    # Scoring a held-out patient would be a look.
    sides = read_record_or_empty(study.splits).get("patients", {})
    others = [each for each in others if sides.get(each.visit.patient, {}).get("side", DEVELOPMENT) == DEVELOPMENT]
    latest = _latest(others)[-MOST_NEW:]
    labelled = _latest([each for each in others if each.label and not grader.model.saw(each.visit.patient)])
    with Cache(study.workspace.cache) as cache:
        new, tested = (list(observe(visits, grader, cache)) for visits in (latest, labelled))
        sample = sorted(trained.values(), key=lambda each: digest(each.visit.patient))[:MOST_REFERENCE]
        reference = list(observe(sample, grader, cache)) if len(new) >= LEAST_NEW else []
    expected = np.repeat(grader.model.labels, np.sum(development["confusion"], 0))[
        :: 1 + development["patients"] // MOST_REFERENCE
    ]
    found = {
        "model": model.name,
        "lock": champion["lock"],
        "synthetic": grader.model.synthetic,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "patients": len(new),
        "unusable": len(latest) - len(new),
        "drift": drift(reference, new, expected.tolist()) if len(reference) >= LEAST_NEW else None,
        **_accuracy(tested, grader.model.labels, development),
    }
    found["flagged"] = [each["aspect"] for each in found["drift"] or [] if each["flagged"]] + ["accuracy"] * found[
        "fell"
    ]
    write_record(study.reports / "monitoring" / f"{model.name}.json", found)
    return found


def _latest(visits: list[Listed]) -> list[Listed]:
    """One visit a patient, since the tests take them as independent. The most recent come last."""
    last = {each.visit.patient: each for each in visits}
    return sorted(last.values(), key=lambda each: each.visit.time)


def _accuracy(visits: list[Observed], labels: list[str], development: Record) -> Record:
    """It `fell` if even the top of its interval is under the development result's lowest likely value."""
    known = [each for each in visits if each.listed.label in labels]
    found: Record = {"accuracy": None, "fell": False, "other_labels": len(visits) - len(known)}
    if not known:
        return found
    truth, given = zip(
        *((labels.index(each.listed.label), labels.index(each.grade["label"])) for each in known), strict=True
    )
    summary, key = metrics.summarise(truth, given, labels), "balanced_accuracy_credible_interval"
    # Of the same grades, since some are harder than others.
    expected = metrics.posterior(np.array(development["confusion"]) * np.isin(range(len(labels)), truth)[:, None])
    return found | {"accuracy": summary, "fell": bool(summary[key][1] < np.percentile(expected, 2.5))}
