"""Puts each patient on a side, for good.

The sides are state that outlives any run, so they are kept in `data/`, which this stage also has DVC version.
"""

from speechgrade.core import details
from speechgrade.core.contrastive.settings import ContrastiveStudy, read_study
from speechgrade.core.errors import DataError
from speechgrade.core.files import Record, digest, read_record, read_record_or_empty, short, write_record
from speechgrade.core.progress import say
from speechgrade.core.splits import DEVELOPMENT, HELD_OUT, SIDES, ZERO_SHOT, assign_sides, assign_splits, require_enough
from speechgrade.core.study import Study
from speechgrade.core.workspace import StudyPaths
from speechgrade.platform import dvc


def run(study: StudyPaths) -> None:
    settings = read_study(study.settings)
    visits = read_record(study.visits)["visits"]
    complete = [visit for visit in visits if not visit["missing"]]
    first = {visit["patient"]: visit for visit in visits if visit["used"]}
    # Until a model is locked, no side has been used for anything, and the user may still change their mind.
    before = read_record_or_empty(study.splits) if study.locks.exists() or study.model.exists() else {}
    stored: Record = before.get("patients", {})
    if before and before["settings"] != settings.split.model_dump():
        say(f"New split settings apply to new patients alone. To split afresh, delete data/{study.name}/splits.json.")
    sounds: dict[str, set[str]] = {}
    for visit in (visit for visit in complete if visit["patient"] in first):
        sounds.setdefault(visit["patient"], set()).update(short(audio) for _, audio in visit["audio"])
    known = _known_sides(
        study, stored, sounds, {patient: SIDES.get(visit["split"]) for patient, visit in first.items()}
    )
    if isinstance(settings, ContrastiveStudy):
        sides, roles = _three_ways(settings, first, known, stored)
    else:
        labels = {patient: visit["label"] for patient, visit in first.items()}
        sides, roles = assign_sides(labels, known, settings.split.held_out, settings.split.seed), {}
        development = [labels[patient] for patient, side in sides.items() if side == DEVELOPMENT]
        require_enough(development, settings.labels, settings.folds.count)
    stored |= {p: {"side": side, **roles.get(p, {}), "audio": sorted(sounds[p])} for p, side in sides.items()}
    write_record(study.splits, {"settings": settings.split.model_dump(), "patients": dict(sorted(stored.items()))})
    dvc.track(study.workspace, study.workspace.data)

    def examples(side: str) -> list[Record]:
        return [
            {"patient": patient, "visit": visit["visit"], "label": visit["label"], "audio": digest(visit["audio"])}
            | roles.get(patient, {})
            for patient, visit in sorted(first.items())
            if sides[patient] == side
        ]

    def described(side: str) -> list[Record]:
        return [
            {key: e[key] for key in ("patient", "visit", "label")} | first[e["patient"]]["details"]
            for e in examples(side)
        ]

    corpora: dict[str, list[Record]] = {}
    for example in examples(ZERO_SHOT):
        corpora.setdefault(first[example["patient"]]["details"]["columns"].get("corpus", ""), []).append(example)
    if isinstance(settings, Study):
        _check_columns(settings, described(DEVELOPMENT) + described(HELD_OUT))
    write_record(study.development_patients, {"patients": examples(DEVELOPMENT)})
    write_record(study.held_out_patients, {"patients": examples(HELD_OUT), ZERO_SHOT: corpora})
    # Apart from the lists above, so that correcting an age trains nothing again.
    write_record(study.development_details, {"patients": described(DEVELOPMENT)})
    write_record(study.held_out_details, {"patients": described(HELD_OUT), ZERO_SHOT: described(ZERO_SHOT)})


def _three_ways(
    settings: ContrastiveStudy, first: Record, known: dict[str, str], stored: Record
) -> tuple[dict[str, str], Record]:
    """Each patient's side, and whether one in development trains or validates. Only a clinical label can be tested."""
    strata, split = {}, settings.split
    for patient, visit in first.items():
        columns = {name: cell.casefold() for name, cell in visit["details"]["columns"].items()}
        if visit["label"] and columns.get("label_source") != "pseudo":
            strata[patient] = f"{columns.get('aetiology')}/{settings.grade(visit['label'])}"
    sides = dict.fromkeys(first, DEVELOPMENT) | known | assign_sides(strata, known, split.held_out, split.seed)
    roles = {patient: stored[patient]["role"] for patient in strata if "role" in stored.get(patient, {})}
    roles |= {patient: visit["split"] for patient, visit in first.items() if visit["split"] in ("train", "validation")}
    free = {patient: stratum for patient, stratum in strata.items() if sides[patient] == DEVELOPMENT}
    roles |= assign_splits(free, roles, split.validation / (1 - split.held_out), 0, split.seed)
    return sides, {p: {"role": roles.get(p, "train")} for p, side in sides.items() if side == DEVELOPMENT}


def _check_columns(settings: Study, patients: list[Record]) -> None:
    """Now, and not once the audio has been encoded."""
    for key in ("shortcuts", "raters"):
        for column in getattr(settings.analyses, key):
            details.require_column(patients, column, f"`analyses.{key}`")
    for name, plan in settings.plans.items():
        if plan.column and plan.collapse:
            details.finer_codes(patients, plan.column, plan.collapse, f"Arm {name}")
        elif plan.column:
            details.scores(patients, plan.column, f"Arm {name}")


def _known_sides(
    study: StudyPaths, stored: Record, sounds: dict[str, set[str]], declared: dict[str, str | None]
) -> dict[str, str]:
    """The sides that the manifest gives or that were given before. A renamed patient is known by their audio."""
    side_of_sound = {sound: entry["side"] for entry in stored.values() for sound in entry["audio"]}
    known, moved = {}, []
    for patient, own in sounds.items():
        sides = {side_of_sound[sound] for sound in own if sound in side_of_sound}
        sides |= {side for side in (declared[patient], stored.get(patient, {}).get("side")) if side}
        if len(sides) > 1:
            moved.append(patient)
        elif sides:
            known[patient] = sides.pop()
    if moved:
        raise DataError(
            f"These speakers, or their audio, would change sides after a model was locked: {', '.join(moved)}.\n"
            "Put them back in the manifest. To start over with another split, make another study, or delete "
            f"data/{study.name}/splits.json: the ledger still counts every earlier look."
        )
    return known
