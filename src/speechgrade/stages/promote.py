"""Decides whether the study's model becomes the champion. The flow calls this; it is no stage of the graph."""

import shutil
from dataclasses import asdict
from datetime import UTC, datetime

from speechgrade.core.files import Record, atomic, short, write_record
from speechgrade.core.lock import verify_lock
from speechgrade.core.policy import Policy
from speechgrade.core.workspace import Result, StudyPaths
from speechgrade.platform import dvc


def decide(study: StudyPaths) -> Record:
    """Record a decision in `registry/`, unless the same one is there. The register stage then moves the aliases."""
    policy, lock = Policy.read(study.workspace.policy), verify_lock(study.model)["lock"]
    report, champion, decisions = study.result.metrics, study.champion(), study.decisions()
    if champion and champion["lock"] == lock:
        return champion
    gates = policy.judge(report["development"], champion["macro_f1"] if champion else None)
    decision = {
        "study": study.name,
        "lock": lock,
        "layer_versions": report["lineage"]["layer_versions"],
        "macro_f1": report["development"]["macro_f1"],
        "promoted": all(gate.passed for gate in gates),
        "gates": [asdict(gate) for gate in gates],
        "previous_champion": champion["lock"] if champion else None,
    }
    if decisions and decision.items() <= decisions[-1].items():
        return decisions[-1]
    if decision["promoted"]:
        _archive(study, lock)
    decision["time"] = datetime.now(UTC).isoformat(timespec="seconds")
    number = 1 + max((int(path.name.partition("-")[0]) for path in study.promotions.glob("*.json")), default=0)
    write_record(study.promotions / f"{number:05}-{short(lock)}.json", decision)
    return decision


def _archive(study: StudyPaths, lock: str) -> None:
    """DVC's outputs hold only the latest model. A clone needs the champion too, which may be an older one."""
    archive = study.archived(lock)
    with atomic(archive.model.parent) as draft:
        shutil.copytree(study.model, draft / archive.model.name)
        ignore = [path.name for path in study.reports.iterdir() if path.name not in Result.SHARED]
        shutil.copytree(study.reports, draft / archive.report.name, ignore=shutil.ignore_patterns(*ignore))
    dvc.track(study.workspace, study.workspace.champions)
