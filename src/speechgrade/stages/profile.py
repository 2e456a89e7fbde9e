"""Phonological profiles of a manifest's speakers. `speechgrade profile` calls this."""

import json
from collections import Counter
from collections.abc import Sequence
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
from speechgrade.core.errors import DataError, ManifestError, UsageError, count, did_you_mean, name_some
from speechgrade.core.files import FORMAT, Record, atomic
from speechgrade.core.manifest import Manifest, respell
from speechgrade.core.phonology import phones, tokens
from speechgrade.core.phonology.alignment import Alignment
from speechgrade.core.phonology.profiles import FEATURES, ClassSums, Directions, Tokens, profile
from speechgrade.core.phonology.pseudo import Cuts, pseudo_label
from speechgrade.core.progress import say
from speechgrade.core.report.wording import figure
from speechgrade.core.sheets import map_distinct
from speechgrade.core.text import label_problem
from speechgrade.stages.validation import check

# With more unknown phones than this, the labels are probably in another alphabet.
MOST_UNMATCHED = 0.2
LEAST_REFERENCES = 2
TRAINING_SPLITS = ("", "train", "development")


@dataclass(frozen=True)
class Profiles:
    table: pd.DataFrame
    """A row for each visit of each speaker, in each language."""
    about: Record

    def save(self, path: Path) -> None:
        table = pa.Table.from_pandas(self.table, preserve_index=False)
        with atomic(path) as draft:
            pq.write_table(table.replace_schema_metadata({"speechgrade": json.dumps(self.about)}), draft)


def default_layer(depth: int) -> int:
    """Five sixths of the way up. The very last layers turn towards the encoder's training task."""
    return round(depth * 5 / 6)


def profile_manifest(
    manifest: Manifest,
    encoder: Encoder,
    cache: Cache,
    reference: str,
    *,
    labels: Sequence[str] = (),
    cuts: Cuts = "midpoints",
    directions: Directions = "discriminant",
    fixed_count: int | None = None,
) -> Profiles:
    """With `labels`, in order of severity, the composite is calibrated and unlabelled speakers get pseudo-labels."""
    if labels and (problem := label_problem(labels)):
        raise UsageError(f"--labels: {problem}.")
    if labels and reference not in (labels[0], labels[-1]):
        raise UsageError("--reference-label must be the first or the last of --labels: the healthiest.")
    found = check(manifest, cache, unlabelled=True, labels=labels)
    if found.faults:
        raise ManifestError(manifest.source, found.faults)
    rows = _describe(found.table, manifest, reference)
    outcomes = tokens.align(manifest, found.audio.recordings, cache)
    aligned = {row: outcome for row, outcome in outcomes.items() if isinstance(outcome, Alignment)}
    if failures := Counter(outcome for outcome in outcomes.values() if isinstance(outcome, str)):
        reasons = name_some([f"{reason} ({times})" for reason, times in failures.most_common()])
        say(f"{failures.total():,} of {len(outcomes):,} recordings could not be aligned: {reasons}.")
    store = tokens.TokenStore(encoder, found.audio.recordings, aligned, cache)
    languages = {str(name): _Language(str(name), own, store) for name, own in rows.groupby("language", sort=False)}
    store.fill()
    table = pd.DataFrame(
        [each for language in languages.values() for each in language.profiles(directions, fixed_count)]
    )
    table["composite"] = table["consonant_mean"]
    about: Record = {
        "format": FORMAT,
        "feature_version": encoder.specs[0].version,
        "layer": encoder.layers[0],
        "directions": directions,
        "fixed_count": fixed_count,
        "reference_speakers": {name: language.references for name, language in languages.items()},
    }
    if labels:
        table, about["calibrations"] = _calibrate(table, list(labels[::-1] if reference == labels[0] else labels), cuts)
    blank = [name for name in ("visit", "corpus", "language") if not table[name].any()]
    return Profiles(table.drop(columns=["trains", *blank]), about)


def _describe(table: pd.DataFrame, manifest: Manifest, reference: str) -> pd.DataFrame:
    """With each row's language and clinical label, whether it may fit anything, and whether it is of a reference."""
    label = table.get("label", manifest.column("label")).mask(table["label_source"] == "pseudo", "")
    label, aetiology = respell(label, [reference]), map_distinct(manifest.column("aetiology"), str.casefold)
    if not (label == reference).any():
        known = sorted(set(label) - {""})
        raise DataError(
            f"No speaker is labelled '{reference}'. There are: "
            f"{name_some(known) or 'no labels'}.{did_you_mean(reference, known)}"
        )
    # A patient with clear speech is graded as a control is, but is no healthy reference.
    healthy = aetiology.isin(HEALTHY_SPELLINGS) | (aetiology == "") | (not aetiology.isin(HEALTHY_SPELLINGS).any())
    trains = table["split"].isin(TRAINING_SPLITS)
    language = map_distinct(
        manifest.column("language"), lambda name: "en" if tokens.is_english(name) else name.casefold()
    )
    return table.assign(
        label=label, language=language, trains=trains, reference=(label == reference) & healthy & trains
    )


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
        if share:
            say(f"{share:.1%} of the phones{of} are neither IPA nor ARPAbet, and are in no contrast: {names}.")

    def profiles(self, kind: Directions, fixed_count: int | None) -> list[Record]:
        own = {str(name): rows.index for name, rows in self.aligned[self.aligned["reference"]].groupby("patient")}
        everyone = reduce(add, (ClassSums.of(self._tokens(rows)) for rows in own.values()))
        shared, results = everyone.directions(kind), list[Record]()
        for (patient, visit), rows in self.rows.groupby(["patient", "visit"], sort=False):
            directions = shared
            if str(patient) in own:
                # A direction flatters the speakers whom it was fitted to.
                directions = (everyone - ClassSums.of(self._tokens(own[str(patient)]))).directions(kind)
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

    def _tokens(self, rows: "Sequence[int] | pd.Index[int]") -> list[Tokens]:
        return [self.store.get(row, english=self.english) for row in rows]


def _calibrate(table: pd.DataFrame, rising: list[str], cuts: Cuts) -> tuple[pd.DataFrame, list[Record]]:
    """Within each corpus and language, since d' is not comparable across them."""
    table, accounts = table.assign(composite=np.nan, pseudo_label=None, pseudo_source=None), []
    for (corpus, language), rows in table.groupby(["corpus", "language"], sort=False):
        name = " ".join(
            filter(None, [f"Corpus {corpus}" if corpus else "The cohort", f"in {language}" if language else ""])
        )
        try:
            results, account = pseudo_label(rows, rising, cuts)
        except DataError as error:
            say(f"{name} gets profiles, but no composite and no pseudo-labels: {error}.")
            continue
        source = f"phonological profile, calibrated on {count(len(account['speakers']), 'speaker')} of the same corpus"
        results["pseudo_source"] = results["pseudo_label"].where(results["pseudo_label"].isna(), source)
        table.loc[results.index, list(results)] = results
        cosines = ", ".join(f"{label} {value:.3f}" for label, value in account["profile_cosine"].items())
        say(
            f"{name}: {count(account['pseudo_labelled'], 'pseudo-label')}. Agreement with its clinical labels, out of "
            f"fold, is a linear-weighted kappa of {figure(account['kappa'])}."
            + f" Profile cosines: {cosines}."
            * bool(cosines)
        )
        accounts.append({"corpus": corpus, "language": language, **account})
    return table.astype({"pseudo_label": "string", "pseudo_source": "string"}), accounts
