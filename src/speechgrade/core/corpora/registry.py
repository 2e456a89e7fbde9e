"""Many corpora as one manifest: harmonised labels, one split by speaker, and matched controls."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import pandas as pd
from pydantic import Field

from speechgrade.core.corpora import matching
from speechgrade.core.corpora.layouts import LAYOUTS
from speechgrade.core.corpora.severity import HEALTHY, Scale, harmonise
from speechgrade.core.corpora.sources import read_source
from speechgrade.core.errors import DataError, SpeechgradeError, UsageError, did_you_mean, name_some
from speechgrade.core.learning.recipes import Values
from speechgrade.core.manifest import column, is_excluded
from speechgrade.core.progress import say
from speechgrade.core.reading import Reading
from speechgrade.core.settings import Settings
from speechgrade.core.sheets import map_distinct
from speechgrade.core.splits import HELD_OUT, SIDES, ZERO_SHOT, assign_splits, split_name
from speechgrade.core.study import Column, Name, Seed
from speechgrade.core.visits import patient_names

Share = Annotated[float, Field(ge=0, lt=0.5)]
OVERLAPS = "on both sides of the shipped split"
UNLABELLED = "no label"


class Corpus(Settings):
    path: Path
    layout: Name | None = None
    pattern: Name | None = None
    audio: Path | None = None
    patients: Path | None = None
    sheet: Name | None = None
    columns: dict[Column, Values[Name]] = {}
    dates: Literal["day-first", "month-first"] | None = None
    language: Name | None = None
    aetiology: Name | None = None
    healthy: Values[Name] = []
    scale: Scale | None = None
    terms: Name
    split: Literal["shipped", "by_speaker", "repair", "zero_shot"] | None = None


class Registry(Settings):
    format: Annotated[int, Field(ge=1, le=1)] = 1
    seed: Seed = 0
    validation: Share = 0.1
    test: Share = 0.1
    controls: matching.Unit = "speakers"
    unlabelled: Literal["exclude", "keep"] = "exclude"
    corpora: Annotated[dict[Name, Corpus], Field(min_length=1)]


def combine(path: Path, aetiology: str | None, earlier: Mapping[str, str]) -> pd.DataFrame:
    """Every corpus's rows. One that is not to be used says why in `exclude`. `earlier` has the splits to keep."""
    registry, tables = Registry.read(path), []
    for name, corpus in registry.corpora.items():
        try:
            tables.append(_read(name, corpus, path.parent))
        except SpeechgradeError as error:
            raise DataError(f"{path}, corpus {name}: {error}") from None
    table = pd.concat(tables, ignore_index=True).fillna("")
    if len(tables) > 1:
        # A task of one corpus is no task of another, and a study would set every visit aside for lacking it.
        table["prompt"] = column(table, "prompt").where(column(table, "task") == "", column(table, "task"))
        table = table.drop(columns="task", errors="ignore")
        # Nor need every corpus name or date its visits.
        visits = column(table, "visit").where(column(table, "visit") != "", column(table, "recorded_at").str[:10])
        table["visit"] = visits.replace("", "1") if visits.any() else ""
    table["patient"] = patient_names(table)
    table["split"] = _split(table, registry, earlier)
    if registry.unlabelled == "exclude":
        table["exclude"] = table["exclude"].mask((table["exclude"] == "") & (table["label"] == ""), UNLABELLED)
    known, aetiology = sorted(set(table["aetiology"]) - {HEALTHY}), aetiology and aetiology.lower()
    if aetiology and aetiology not in known:
        raise UsageError(
            f"No patient has the aetiology '{aetiology}'. There are: "
            f"{', '.join(known)}.{did_you_mean(aetiology, known)}"
        )
    usable = table[table["exclude"] == ""]
    table.loc[usable.index, "exclude"] = matching.pool(usable, aetiology, registry.controls, registry.seed)
    return table.drop(columns="patient")


def _read(name: str, corpus: Corpus, home: Path) -> pd.DataFrame:
    source = home / corpus.path.expanduser()
    patients, audio = (path and home / path.expanduser() for path in (corpus.patients, corpus.audio))
    reading = Reading(corpus.columns, patients, corpus.sheet, corpus.dates)
    table = read_source(source, reading, corpus.layout, corpus.pattern, audio or home).assign(
        corpus=name, terms=corpus.terms
    )
    layout = LAYOUTS.get(corpus.layout or "")
    for key, value in (("language", corpus.language), ("aetiology", corpus.aetiology)):
        cells = column(table, key)
        # A layout's "dysarthria" says only that a speaker is a patient.
        table[key] = cells.mask(cells.isin(["", "dysarthria"]), value) if value else cells
    table["exclude"] = column(table, "exclude").where(is_excluded(table), "")
    if unsaid := [key for key in ("language", "aetiology") if (table[key][table["exclude"] == ""] == "").any()]:
        raise DataError(f"give its `{unsaid[0]}`, here or in a column.")
    scale = corpus.scale or (layout.scale if layout else "severity")
    if (
        not corpus.scale
        and scale == "severity"
        and (column(table, "score") != "").any()
        and not column(table, "label").any()
    ):
        raise DataError("it has scores, so give its `scale`: intelligibility, none, or the level of each score.")
    healthy = map_distinct(column(table, "label"), str.casefold).isin([label.casefold() for label in corpus.healthy])
    table = table.assign(
        aetiology=table["aetiology"].mask(healthy, HEALTHY), language=map_distinct(table["language"], str.lower)
    )
    table = harmonise(table.assign(label=column(table, "label").mask(healthy, "")), scale, "it")
    if (table["label"] == "control").any() and not (table["aetiology"] == HEALTHY).any():
        say(f"In {name}, speakers graded control count as patients. If they are healthy, give `healthy` their label.")
    return _shipped(table, corpus.split, name)


def _shipped(table: pd.DataFrame, how: str | None, name: str) -> pd.DataFrame:
    """With the corpus's own split where that is used, and else an empty one."""
    given = map_distinct(column(table, "split"), split_name).replace({"development": "train", HELD_OUT: "test"})
    if how == "by_speaker" or (not how and not given.any()):
        return table.assign(split="")
    if how == ZERO_SHOT:
        return table.assign(split=ZERO_SHOT)
    used = table["exclude"] == ""
    if unknown := sorted(set(given[used]) - set(SIDES)):
        raise DataError(
            f"its split is '{unknown[0]}' in some rows. Use train, validation and test, or `split: by_speaker`."
        )
    spread = given[used].groupby(table["speaker"][used]).nunique()
    if (both := list(spread.index[spread > 1])) and how != "repair":
        raise DataError(
            f"its shipped split is not speaker-disjoint: {len(both)} of {len(spread)} speakers are on two sides "
            f"({name_some(both)}). Give it `split: by_speaker` to split it again, or `split: repair` to leave them out."
        )
    if both:
        say(f"In {name}, {len(both)} of {len(spread)} speakers are {OVERLAPS}, and are left out.")
    return table.assign(split=given, exclude=table["exclude"].mask(used & table["speaker"].isin(both), OVERLAPS))


def _split(table: pd.DataFrame, registry: Registry, earlier: Mapping[str, str]) -> pd.Series[str]:
    """One partition of the speakers for every aetiology, stratified by aetiology, language and label."""
    used = table[table["exclude"] == ""]
    shipped = dict(zip(used["patient"][used["split"] != ""], used["split"][used["split"] != ""], strict=True))
    # Pseudo-labels only train, and a speaker with no label can only ever get one of those.
    training = set(used["patient"][(used["label_source"] == "pseudo") | (used["label"] == "")])
    free = used[used["split"] == ""].drop_duplicates("patient")
    sides = {
        patient: shipped.get(patient) or ("train" if patient in training else earlier.get(patient))
        for patient in free["patient"]
    }
    strata = dict(zip(free["patient"], free["aetiology"] + "/" + free["language"] + "/" + free["label"], strict=True))
    free_strata = {patient: stratum for patient, stratum in strata.items() if patient not in training}
    known = {patient: side for patient, side in sides.items() if side}
    sides |= assign_splits(free_strata, known, registry.validation, registry.test, registry.seed)
    placed = map_distinct(table["patient"], lambda patient: sides.get(patient) or "train")
    return table["split"].where(table["split"] != "", placed)
