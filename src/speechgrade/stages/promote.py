"""Decides which model is the champion. A decision is a record in `registry/`, which the register stage then follows."""

import shutil
from dataclasses import asdict
from datetime import UTC, datetime

from speechgrade.core.errors import DataError, EncoderError, IntegrityError, count
from speechgrade.core.files import Record, atomic, read_record, short, write_record
from speechgrade.core.lock import verify_lock
from speechgrade.core.model import Model
from speechgrade.core.policy import OVERRIDDEN, PROMOTED, Gate, Policy, outcome
from speechgrade.core.workspace import ROLLED_BACK, ModelPaths, Result
from speechgrade.platform import dvc
from speechgrade.stages import regrading


def decide(model: ModelPaths, *, asked: bool = False, override: str = "") -> Record:
    """Judge the study's latest model, unless it is the champion. One that was rolled back must be `asked` for."""
    policy, champion, decisions = Policy.read(model.study.workspace.policy), model.champion(), model.decisions()
    if not (model.result.report / "metrics.json").exists():
        raise DataError(f"Study {model.study.name} has no finished run to promote. Run `speechgrade run` first.")
    report = model.result.metrics
    lock, development = report["lineage"]["lock"], report["development"]
    if champion and champion["lock"] == lock:
        return champion
    checked, intact = model.study.visits.exists(), model.result.intact
    gates = [
        Gate(
            "checks",
            checked,
            f"the study's data {'passed' if checked else 'has not passed'} its checks for faults and leaks",
        ),
        Gate("lock", intact, f"the model {'is' if intact else 'is not'} the one that was locked and reported on"),
        *policy.judge(development, report["shortcuts"], champion["macro_f1"] if champion else None),
    ]
    if champion and checked and intact:
        gates += _new_patients(model, champion["lock"], policy)
    if not asked and any(each["outcome"] == ROLLED_BACK and each["previous_champion"] == lock for each in decisions):
        gates.append(Gate("rolled_back", False, "it was rolled back, so only `speechgrade promote` brings it back"))
    found = outcome(gates, override=bool(override))
    decision = _decision(model, lock, found, override * (found == OVERRIDDEN)) | {
        "macro_f1": development["macro_f1"],
        "gates": [asdict(gate) for gate in gates],
    }
    if decisions and decision.items() <= decisions[-1].items():
        return decisions[-1]
    if decision["promoted"]:
        _archive(model, lock)
    return _record(model, decision)


def roll_back(model: ModelPaths, reason: str) -> Record:
    """Make the champion before the present one the champion again."""
    if len(champions := model.champions()) < 2:
        raise DataError(
            f"Model '{model.name}' has had {count(len(champions), 'champion')}: there is none to go back to."
        )
    earlier = champions[-2]
    if not model.find(earlier["lock"]).intact:
        raise IntegrityError(f"The earlier champion, {short(earlier['lock'])}, has changed. Run `dvc checkout`.")
    decision = _decision(model, earlier["lock"], ROLLED_BACK, reason)
    return _record(model, decision | {"macro_f1": earlier["macro_f1"], "gates": []})


def _decision(model: ModelPaths, lock: str, found: str, reason: str) -> Record:
    champion = model.champion()
    return {
        "model": model.name,
        "lock": lock,
        "outcome": found,
        "promoted": found in (PROMOTED, OVERRIDDEN, ROLLED_BACK),
        "reason": reason,
        "previous_champion": champion and champion["lock"],
    }


def _record(model: ModelPaths, decision: Record) -> Record:
    decision = decision | {"time": datetime.now(UTC).isoformat(timespec="seconds")}
    number = 1 + max((int(path.name.partition("-")[0]) for path in model.promotions.glob("*.json")), default=0)
    write_record(model.promotions / f"{number:05}-{short(decision['lock'])}.json", decision)
    return decision


def _new_patients(model: ModelPaths, champion: str, policy: Policy) -> list[Gate]:
    """The champion as it was locked, against the challenger out of fold, on development patients who came since."""
    study, folder = model.study, model.find(champion).model
    earlier, results = Model.load(folder), read_record(study.development_results)
    own = {row["speaker"]: row for row in results.get("models", {}).get(model.name, results)["predictions"]}
    visits = [
        visit
        for visit in regrading.suited(earlier, read_record(study.visits)["visits"])
        if visit["used"] and visit["patient"] in own and not earlier.saw(visit["patient"])
    ]
    if len(visits) < policy.min_new_patients or earlier.labels != model.result.metrics["labels"]:
        return []
    try:
        grades = earlier.grades(earlier.probabilities(regrading.blocks_of(study, folder, earlier, visits)))
    except EncoderError, IntegrityError:
        return [Gate("new_patients", False, "the champion's encoder is missing or changed, so it cannot be compared")]
    truth, predicted = ([own[visit["patient"]][key] for visit in visits] for key in ("label", "predicted"))
    return [policy.judge_new_patients(truth, [grade["label"] for grade in grades], predicted)]


def _archive(model: ModelPaths, lock: str) -> None:
    """DVC's outputs hold only the latest model. A clone needs the champion too, which may be an older one."""
    archive, workspace = model.archived(lock), model.study.workspace
    with atomic(archive.model.parent) as draft:
        shutil.copytree(model.result.model, draft / archive.model.name)
        ignore = [path.name for path in model.result.report.iterdir() if path.name not in Result.SHARED]
        shutil.copytree(model.result.report, draft / archive.report.name, ignore=shutil.ignore_patterns(*ignore))
        verify_lock(draft / archive.model.name)
    dvc.track(workspace, workspace.champions)
