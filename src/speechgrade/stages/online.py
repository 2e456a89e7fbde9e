"""Puts each patient's latest complete visit in Feast's online store, as each served model takes it."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pyarrow as pa

from speechgrade.core import tables
from speechgrade.core.cache import Cache
from speechgrade.core.errors import IntegrityError, SpeechgradeError
from speechgrade.core.files import Record, digest, file_digest, read_record, read_records, short, write_record
from speechgrade.core.model import Model, online_version
from speechgrade.core.progress import say
from speechgrade.core.workspace import StudyPaths
from speechgrade.platform.feast import PROFILE_COLUMNS, PROFILES, TIME, Store
from speechgrade.stages import regrading

BEHIND = "Another clone has changed the patients in the shared online store, in a commit that this one lacks."
REFUSAL = (
    f"{BEHIND} Run `git pull` and `dvc pull`, then try again. If that clone's work is to be dropped, empty the store "
    "instead."
)
COLLISION = (
    "Another clone wrote to the shared online store at the same time, so this one has emptied it of the study's "
    "patients. Run `dvc repro` in the other clone to put them back, then pull from it."
)


def sync(study: StudyPaths, folders: Sequence[Path]) -> None:
    models = {
        online_version(model.versions, model.tasks): (folder, model)
        for folder in folders
        for model in [Model.load(folder)]
    }
    index, visits = read_record(study.feature_index), read_record(study.visits)["visits"]
    served = {version for _, model in models.values() for version in model.versions}
    with Cache(study.workspace.cache) as cache:
        # So that a clone need not compute them again. An ablation's are of no use without its weights.
        for table in index["tables"]:
            if "runs" not in index or table["version"] in served:
                tables.restore(study.features / table["file"], table["version"], cache)
    times = pd.read_parquet(study.recordings).groupby(["patient", "visit"], as_index=False)[[TIME]].max()
    online, warnings = {}, dict[str, list[str]]()
    for version, (folder, model) in models.items():
        if not (latest := list({visit["patient"]: visit for visit in regrading.suited(model, visits)}.values())):
            continue
        try:
            blocks = regrading.blocks_of(study, folder, model, latest)
        except SpeechgradeError as error:
            say(f"An earlier model's patients are not online, so it can grade only uploaded audio. {error}")
            continue
        warnings |= {visit["patient"]: visit["warnings"] for visit in latest if visit["warnings"]}
        keys = pd.DataFrame(latest, columns=["patient", "visit"]).merge(times)
        vectors = tables.as_column(blocks.reshape(len(blocks), -1))
        online[version] = pa.Table.from_pandas(keys, preserve_index=False).append_column("embedding", vectors)
    if (path := study.profiles / "profiles.parquet").exists():
        # Feast keeps one row a key: here, that of the language which the speaker spoke most.
        own = pd.read_parquet(path).sort_values("tokens", kind="stable").drop_duplicates("speaker", keep="last")
        own = own.rename(columns={"speaker": "patient"}).merge(times)[["patient", "visit", TIME, *PROFILE_COLUMNS]]
        online[PROFILES] = pa.Table.from_pandas(own.astype(dict.fromkeys(PROFILE_COLUMNS, float)), preserve_index=False)
    write_record(study.online_notes, {"patients": warnings})
    store = Store(study)
    if not store.shared:
        store.materialise(online)
    elif stamp := _claim(store):
        try:
            store.materialise(online)
        finally:
            if store.stamp != stamp:
                # These rows may lie over the other's. No patient online is safer than an outdated one.
                store.materialise({})
                raise IntegrityError(COLLISION)
    else:
        say(f"{BEHIND} It is left as it is.")
        store.declare(online)


def is_current(study: StudyPaths) -> bool:
    """Whether a shared store holds just what this clone would write."""
    store, writes = Store(study), read_records(study.online_writes)
    return bool(writes) and store.stamp == digest(writes[-1]) and store.is_whole()


def require_turn(store: Store) -> None:
    if store.shared and _is_behind(store, read_records(store.study.online_writes)):
        raise IntegrityError(REFUSAL)


def _claim(store: Store) -> str | None:
    """Stamp a shared store as this clone's to write. One that is behind may not, and is refused if it has changes."""
    study = store.study
    writes, visits = read_records(study.online_writes), file_digest(study.visits)
    changed = not writes or writes[-1]["visits"] != visits
    if _is_behind(store, writes):
        if changed:
            raise IntegrityError(REFUSAL)
        return None
    if changed:
        writes.append({"visits": visits, "time": datetime.now(UTC).isoformat(timespec="seconds")})
        write_record(study.online_writes / f"{len(writes):05}-{short(digest(writes[-1]))}.json", writes[-1])
    store.stamp = stamp = digest(writes[-1])
    return stamp


def _is_behind(store: Store, writes: list[Record]) -> bool:
    """Such a clone would put back earlier visits, and patients who have withdrawn since.

    So each change of a shared store's patients is a record, which travels by git, and the store has its hash.
    """
    return store.stamp not in (None, *map(digest, writes))
