"""Phonological profiles of a cohort's speakers, and their pseudo-labels."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from speechgrade.core.cache import Cache
from speechgrade.core.corpora.severity import HEALTHY_SPELLINGS
from speechgrade.core.encoders.encoder import Encoder
from speechgrade.core.errors import DataError, count, name_some
from speechgrade.core.files import FORMAT, Record, atomic
from speechgrade.core.manifest import Manifest
from speechgrade.core.phonology import phones, tokens
from speechgrade.core.phonology.alignment import Alignment
from speechgrade.core.phonology.mfa import Aligner
from speechgrade.core.phonology.profiles import FEATURES, ClassSums, Directions, Tokens, profile
from speechgrade.core.phonology.pseudo import Cuts, pseudo_label
from speechgrade.core.recordings import Recording
from speechgrade.core.report.wording import figure
from speechgrade.core.sheets import map_distinct

# With more unknown phones than this, the labels are probably in another alphabet.
MOST_UNMATCHED = 0.2
LEAST_REFERENCES = 2
SUMMED_AT_ONCE = 128


@dataclass(frozen=True)
class Profiles:
    table: pd.DataFrame
    """A row for each visit of each speaker, in each language."""
    about: Record
    notes: list[str]

    def save(self, path: Path) -> None:
        table = pa.Table.from_pandas(self.table, preserve_index=False)
        with atomic(path) as draft:
            pq.write_table(table.replace_schema_metadata({"speechgrade": json.dumps(self.about)}), draft)


def default_layer(depth: int) -> int:
    """Five sixths of the way up. The very last layers turn towards the encoder's training task."""
    return round(depth * 5 / 6)


def encode(
    manifest: Manifest, recordings: Mapping[int, Recording], encoder: Encoder, cache: Cache, mfa: Mapping[str, Aligner]
) -> tuple[tokens.TokenStore, str]:
    """Aligns the manifest's rows. Also returns a note on those that failed, if any did."""
    outcomes = tokens.align(manifest, recordings, cache, mfa)
    aligned = {row: outcome for row, outcome in outcomes.items() if isinstance(outcome, Alignment)}
    failures = Counter(outcome for outcome in outcomes.values() if isinstance(outcome, str))
    reasons = name_some([f"{reason} ({times})" for reason, times in failures.most_common()])
    note = f"{failures.total():,} of {len(outcomes):,} recordings could not be aligned: {reasons}." * bool(failures)
    return tokens.TokenStore(encoder, recordings, aligned, cache), note


def describe(rows: pd.DataFrame, reference: str) -> pd.DataFrame:
    """Marks the `reference` speakers, given each row's clinical `label`, its `aetiology` and whether it `trains`."""
    named = map_distinct(rows["aetiology"], str.casefold)
    # A patient with clear speech is graded as a control is, but is no healthy reference.
    healthy = named.isin(HEALTHY_SPELLINGS) | (named == "") | (not named.isin(HEALTHY_SPELLINGS).any())
    return rows.assign(reference=(rows["label"] == reference) & healthy & rows["trains"])


def profile_cohort(
    rows: pd.DataFrame,
    store: tokens.TokenStore,
    rising: Sequence[str],
    *,
    cuts: Cuts = "midpoints",
    directions: Directions = "discriminant",
    fixed_count: int | None = None,
    every_language: bool = True,
) -> Profiles:
    """With labels, `rising` from the most severe, the composite is calibrated and unlabelled speakers get one.

    `rows` are as `describe` gives them. A language that cannot be profiled is an error, or else a note.
    """
    languages, notes = {}, []
    for name, own in rows.groupby("language", sort=False):
        try:
            languages[str(name)] = language = _Language(str(name), own, store)
            notes += language.notes
        except DataError as error:
            if every_language:
                raise
            notes.append(f"There are no profiles{f' in {name!s}' if name else ''}. {error}")
    about: Record = {
        "format": FORMAT,
        "feature_version": store.encoder.specs[0].version,
        "layer": store.encoder.layers[0],
        "directions": directions,
        "fixed_count": fixed_count,
        "reference_speakers": {name: language.references for name, language in languages.items()},
    }
    if not languages:
        return Profiles(pd.DataFrame(), about, notes)
    store.fill()
    table = pd.DataFrame(
        [each for language in languages.values() for each in language.profiles(directions, fixed_count)]
    )
    table["composite"] = table["consonant_mean"]
    if rising:
        table, about["calibrations"] = _calibrate(table, list(rising), cuts, notes)
    return Profiles(table.drop(columns="trains"), about, notes)


class _Language:
    """One language's speakers, who are scored on the directions of its reference speakers."""

    def __init__(self, name: str, rows: pd.DataFrame, store: tokens.TokenStore) -> None:
        self.name, self.rows, self.store = name, rows, store
        self.aligned = rows[rows.index.isin(list(store.alignments))]
        own = [store.alignments[row] for row in self.aligned.index]
        self.english = name == "en" or (not name and all(alignment.english for alignment in own))
        self.references = sorted(set(self.aligned["patient"][self.aligned["reference"]]))
        of = f" in {name}" if name else ""
        if len(self.references) < LEAST_REFERENCES:
            raise DataError(
                f"Directions{of} need {LEAST_REFERENCES} or more reference speakers who train and have aligned speech, "
                f"and there are {len(self.references)}. Add some, or exclude the rows of that language."
            )
        labels = Counter(phone.ipa for alignment in own for phone in alignment.phones)
        self.unmatched = {
            label for label, _ in labels.most_common() if phones.sides(label, english=self.english) is None
        }
        share, names = (
            sum(labels[label] for label in self.unmatched) / labels.total(),
            name_some(sorted(self.unmatched)),
        )
        if share > MOST_UNMATCHED:
            raise DataError(f"{share:.0%} of the phones{of} are neither IPA nor ARPAbet: {names}. Convert them to IPA.")
        note = f"{share:.1%} of the phones{of} are neither IPA nor ARPAbet, and are in no contrast: {names}."
        self.notes = [note] if share else []

    def profiles(self, kind: Directions, fixed_count: int | None) -> list[Record]:
        own = {str(name): rows.index for name, rows in self.aligned[self.aligned["reference"]].groupby("patient")}
        every = [row for rows in own.values() for row in rows]
        parts = (every[first : first + SUMMED_AT_ONCE] for first in range(0, len(every), SUMMED_AT_ONCE))
        everyone = reduce(add, (ClassSums.of(self._tokens(rows)) for rows in parts))
        shared, results = everyone.directions(kind), list[Record]()
        for (patient, visit), rows in self.rows.groupby(["patient", "visit"], sort=False):
            directions = shared
            if str(patient) in own:
                # A direction flatters the speakers whom it was fitted to.
                directions = everyone.directions(kind, without=self._tokens(own[str(patient)]))
            aligned, first = [row for row in rows.index if row in self.store.alignments], rows.iloc[0]
            spoken = [phone.ipa for row in aligned for phone in self.store.alignments[row].phones]
            nothing = dict.fromkeys([*FEATURES, "consonant_mean"], np.nan)
            results.append(
                {
                    "speaker": patient,
                    "visit": visit,
                    **{key: first[key] for key in ("corpus", "language", "label", "trains")},
                }
                | (profile(self._tokens(aligned), directions, fixed_count) if aligned else nothing)
                | {
                    "reference": bool(first["reference"]),
                    "recordings": len(rows),
                    "failed_alignments": len(rows) - len(aligned),
                }
                | {"tokens": len(spoken), "unmatched_tokens": sum(label in self.unmatched for label in spoken)}
            )
        return results

    def _tokens(self, rows: Sequence[int] | pd.Index[int]) -> list[Tokens]:
        return [self.store.get(row, english=self.english) for row in rows]


def _calibrate(
    table: pd.DataFrame, rising: list[str], cuts: Cuts, notes: list[str]
) -> tuple[pd.DataFrame, list[Record]]:
    """Within each corpus and language, since d' is not comparable across them."""
    table, accounts = table.assign(composite=np.nan, pseudo_label=None, pseudo_source=None), []
    for (corpus, language), rows in table.groupby(["corpus", "language"], sort=False):
        name = " ".join(
            filter(None, [f"Corpus {corpus}" if corpus else "The cohort", f"in {language}" if language else ""])
        )
        try:
            results, account = pseudo_label(rows, rising, cuts)
        except DataError as error:
            notes.append(f"{name} gets profiles, but no composite and no pseudo-labels: {error}.")
            continue
        source = f"phonological profile, calibrated on {count(len(account['speakers']), 'speaker')} of the same corpus"
        results["pseudo_source"] = results["pseudo_label"].where(results["pseudo_label"].isna(), source)
        table.loc[results.index, list(results)] = results
        cosines = ", ".join(f"{label} {value:.3f}" for label, value in account["profile_cosine"].items())
        notes.append(
            f"{name}: {count(account['pseudo_labelled'], 'pseudo-label')}. Agreement with its clinical labels, out of "
            f"fold, is a linear-weighted kappa of {figure(account['kappa'])}."
            + f" Profile cosines: {cosines}."
            * bool(cosines)
        )
        accounts.append({"corpus": corpus, "language": language, **account})
    return table.astype({"pseudo_label": "string", "pseudo_source": "string"}), accounts
