"""What the checks read: a manifest's own columns, and what was found out about each row."""

import os
from collections.abc import Sequence

import pandas as pd

from speechgrade.core import shared_audio
from speechgrade.core.cache import Cache
from speechgrade.core.manifest import Manifest, respell
from speechgrade.core.recordings import SILENT, Inspection, parse_segments
from speechgrade.core.sheets import map_distinct
from speechgrade.core.splits import SIDES, ZERO_SHOT, split_name
from speechgrade.core.text import loose
from speechgrade.core.visits import identify

SAME_SPLIT = {"train": "development", "test": "held_out"}
UNSEEN_SPLITS = ("validation", "test", "held_out", ZERO_SHOT)


def fact_table(
    manifest: Manifest, audio: Inspection | None, cache: Cache, labels: Sequence[str], tasks: Sequence[str]
) -> pd.DataFrame:
    """A row a recording. An empty cell is null. Without `audio`, only what the manifest itself shows is known."""
    table = identify(manifest, tasks).rename(columns={"problem": "time_problem"})
    for name in ("path", "corpus", "recorded_at", "same_as"):
        table[name] = manifest.column(name)
    if "label" in manifest.table:
        cells = manifest.table["label"]
        table["label"] = respell(cells, labels or list({loose(cell): cell for cell in cells.unique()}.values()))
    table["split"] = map_distinct(manifest.column("split"), split_name)
    table["label_source"] = map_distinct(manifest.column("label_source"), str.casefold)
    for name in table.columns.drop("time"):
        table[name] = map_distinct(table[name], lambda cell: cell or None)
    table["patient"] = table["patient"].where(table["speaker"].notna())
    _add_pairings(table, labels)
    _add_audio(table, manifest, audio, cache)
    return table


def _pairing(value: pd.Series[str], partner: pd.Series[str]) -> pd.Series[str]:
    """The value on the first row of each distinct pair, and else null. So one that repeats has two partners."""
    pairs = pd.DataFrame({"value": value, "partner": partner}).dropna()
    return pairs.drop_duplicates()["value"].reindex(value.index)


def _add_pairings(table: pd.DataFrame, labels: Sequence[str]) -> None:
    patient = table["patient"]
    split = map_distinct(table["split"], lambda name: SAME_SPLIT.get(name, name) if name in SIDES else None)
    table["speaker_per_split"] = _pairing(patient, split)
    table["speaker_per_spelling"] = _pairing(map_distinct(patient, loose), patient)
    table["speaker_per_person"] = _pairing(patient.where(table["same_as"].notna()), table["same_as"])
    table["corpus_per_role"] = _pairing(
        map_distinct(table["corpus"], str, missing="of the manifest"), map_distinct(split, ZERO_SHOT.__eq__)
    )
    table["unseen_pseudo_label"] = patient.where(
        (table["label_source"] == "pseudo") & table["split"].isin(UNSEEN_SPLITS)
    )
    if "label" in table:
        table["patient_visit"] = patient + map_distinct(table["visit"], lambda name: f", visit {name},", missing="")
        known = table["label"].where(table["label"].isin(labels)) if labels else table["label"]
        table["visit_per_label"] = _pairing(table["patient_visit"], known)


def _add_audio(table: pd.DataFrame, manifest: Manifest, audio: Inspection | None, cache: Cache) -> None:
    segments, problems = parse_segments(manifest)
    sounds, copies = {}, []
    if audio:
        sounds = {row: probe.sound[:20] for row, probe in audio.probes.items() if not probe.silent}
        silent = {row: f"{table.at[row, 'path']!s} {SILENT}." for row, probe in audio.probes.items() if probe.silent}
        problems, copies = audio.problems | silent, shared_audio.altered_copies(audio, table["patient"], cache)
        files = pd.Series({row: each.file_hash for row, each in audio.recordings.items()}, table.index, object)
    else:
        files = map_distinct(table["path"], lambda path: os.path.normpath(path.replace("\\", "/")))
    table["audio_problem"], table["sound"] = pd.Series(problems, dtype=object), pd.Series(sounds, dtype=object)
    table["sound_per_speaker"] = _pairing(table["sound"], table["patient"])
    overlaps = shared_audio.overlapping(files, segments, table["patient"])
    # Identical audio has a check of its own.
    table["overlap"] = shared_audio.groups((a, b) for a, b in overlaps if sounds.get(a, a) != sounds.get(b, b))
    table["copy"] = shared_audio.groups(copies)
