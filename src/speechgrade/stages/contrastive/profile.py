"""Lists a study's utterances, profiles their speakers, and makes pseudo-labels without each group that is left out."""

from pathlib import Path

import pandas as pd

from speechgrade.core.cache import Cache
from speechgrade.core.contrastive import pools
from speechgrade.core.contrastive.pools import LATER, TEST, TRAIN
from speechgrade.core.contrastive.settings import ContrastiveStudy
from speechgrade.core.corpora.severity import HEALTHY, HEALTHY_SPELLINGS
from speechgrade.core.encoders.encoder import Encoder
from speechgrade.core.errors import DataError, did_you_mean, name_some
from speechgrade.core.files import Record, atomic, digest, read_record, write_record
from speechgrade.core.manifest import Manifest
from speechgrade.core.phonology import cohort
from speechgrade.core.phonology.mfa import Aligner
from speechgrade.core.phonology.tokens import language_name
from speechgrade.core.progress import say
from speechgrade.core.sheets import map_distinct
from speechgrade.core.splits import ZERO_SHOT
from speechgrade.core.workspace import StudyPaths
from speechgrade.stages.embed import stored_recordings

PROFILES, ACCOUNT = "profiles.parquet", "account.json"
SPOKEN = ["speaker", "transcript", "alignment"]


def run(study: StudyPaths) -> None:
    settings = ContrastiveStudy.read(study.settings)
    table = _utterances(study, settings)
    with atomic(study.utterances) as draft:
        table.drop(columns=SPOKEN).to_parquet(draft, index=False)
    with atomic(study.profiles) as draft:
        labels: Record = {}
        account: Record = {"notes": [], "calibrations": []}
        if settings.pseudo_labels.use and table[SPOKEN[1:]].any(axis=None):
            labels, account = _profile(study, settings, table[table["split"] != LATER], draft)
        unlabelled = set(table["patient"][(table["split"] == TRAIN) & (table["label"] == "")]) - set(labels.get("", {}))
        if unlabelled:
            why = "" if table[SPOKEN[1:]].any(axis=None) else " That takes a column `alignment` or `transcript`."
            account["notes"].append(f"Training speakers with no label and no pseudo-label: {len(unlabelled)}.{why}")
        write_record(draft / ACCOUNT, account)
    write_record(study.pseudo_labels, {"labels": labels})
    for note in account["notes"]:
        say(note)


def _utterances(study: StudyPaths, settings: ContrastiveStudy) -> pd.DataFrame:
    """The recordings of every complete visit. Only the first visits of development speakers have their labels."""
    roles = {each["patient"]: each["role"] for each in read_record(study.development_patients)["patients"]}
    unseen, people = read_record(study.held_out_details), []
    sides = {
        "": read_record(study.development_details)["patients"],
        TEST: unseen["patients"],
        ZERO_SHOT: unseen[ZERO_SHOT],
    }
    for side, patients in sides.items():
        for each in patients:
            columns = {name: each["columns"].get(name, "").casefold() for name in ("aetiology", "label_source")}
            healthy = columns["aetiology"] in HEALTHY_SPELLINGS
            people.append(
                {
                    "patient": each["patient"],
                    "first": each["visit"],
                    "aetiology": HEALTHY if healthy else columns["aetiology"],
                    "split": side or roles[each["patient"]],
                    "label": "" if side else settings.grade(each["label"]) or settings.grades[0] * healthy,
                    "pseudo": columns["label_source"] == "pseudo" and bool(each["label"]),
                }
            )
    speakers = pd.DataFrame(people)
    _check(study, settings, speakers)
    table = pd.read_parquet(study.recordings).merge(speakers.assign(fold=_folds(speakers, settings)), on="patient")
    table.loc[table.pop("first") != table["visit"], ["split", "label", "fold"]] = LATER, "", 0
    return table.assign(language=map_distinct(table["language"], language_name))


def _check(study: StudyPaths, settings: ContrastiveStudy, speakers: pd.DataFrame) -> None:
    aetiology, healthiest = speakers["aetiology"], settings.grades[0]
    known = sorted(set(aetiology) - {"", HEALTHY})
    if odd := list(speakers["patient"][(aetiology == HEALTHY) & ~speakers["label"].isin(["", healthiest])]):
        raise DataError(
            f"Healthy speakers have another label than the first of `labels`, {healthiest}: {name_some(odd)}."
        )
    if settings.aetiologies and (blank := list(speakers["patient"][aetiology == ""])):
        raise DataError(f"Each speaker needs one aetiology, or `healthy`. These have none: {name_some(blank)}.")
    for name in settings.aetiologies:
        if name not in known:
            raise DataError(
                f"No patient has the aetiology '{name}'. There are: {', '.join(known)}.{did_you_mean(name, known)}"
            )
    names = [pools.model_name(study.name, name) for name in settings.aetiologies] + study.workspace.studies()
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise DataError(f"Two models would be named {twice[0]}. Rename an aetiology or a study.")


def _folds(speakers: pd.DataFrame, settings: ContrastiveStudy) -> pd.Series[int]:
    """From 1, dealt out by aetiology and grade to the training speakers who have a clinical label."""
    own = speakers[(speakers["split"] == TRAIN) & (speakers["label"] != "") & ~speakers["pseudo"]]
    own = own.assign(order=[digest([settings.split.seed, name]) for name in own["patient"]])
    turns = pd.Series(range(len(own)), own.sort_values(["aetiology", "label", "order"]).index, int)
    count = settings.leave_out.speaker_folds
    return (turns % count + 1 if count else 0 * turns).reindex(speakers.index, fill_value=0)


def _profile(study: StudyPaths, settings: ContrastiveStudy, table: pd.DataFrame, folder: Path) -> tuple[Record, Record]:
    wanted, base = settings.pseudo_labels, settings.encoders[0]
    whole = Encoder(base.source, revision=base.revision)
    layer = cohort.default_layer(whole.depth) if wanted.layer == "default" else wanted.layer
    recordings = dict(zip(table.index, stored_recordings(study, table), strict=True))
    manifest = Manifest(study.manifest(), table.rename(columns={"patient": "same_as"}))
    mfa = {language: Aligner(*models) for language, models in wanted.mfa.items()}
    clinical = table.assign(label=table["label"].mask(table["pseudo"], ""), trains=table["split"] == TRAIN)
    with Cache(study.workspace.cache) as cache:
        store, failures = cohort.encode(
            manifest, recordings, Encoder(base.source, layer, revision=base.revision), cache, mfa
        )

        def profiles(rows: pd.DataFrame) -> cohort.Profiles:
            options: Record = wanted.model_dump(include={"cuts", "directions"})
            rows = cohort.describe(rows, settings.grades[0])
            return cohort.profile_cohort(rows, store, settings.grades[::-1], every_language=False, **options)

        everyone = profiles(clinical)
        labels = {"": _pseudo_labels(everyone)}
        for name, members in pools.groups(table, settings).items() if labels[""] else []:
            labels[name] = _pseudo_labels(profiles(clinical[clinical["trains"] & ~members]))
    if len(everyone.table):
        everyone.save(folder / PROFILES)
    calibrations = [each | {"speakers": len(each["speakers"])} for each in everyone.about.get("calibrations", [])]
    return labels, {"notes": [*filter(None, [failures]), *everyone.notes], "calibrations": calibrations}


def _pseudo_labels(profiles: cohort.Profiles) -> dict[str, str]:
    """One who spoke two languages gets the label from the one that they spoke most."""
    if "pseudo_label" not in profiles.table:
        return {}
    made = profiles.table.dropna(subset="pseudo_label").sort_values("tokens", kind="stable")
    return dict(sorted(dict(zip(made["speaker"], made["pseudo_label"], strict=True)).items()))
