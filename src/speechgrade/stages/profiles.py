"""Phonological profiles of a manifest's speakers. `speechgrade profile` calls this."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from speechgrade.core.cache import Cache
from speechgrade.core.encoders.encoder import Encoder
from speechgrade.core.errors import DataError, ManifestError, UsageError, did_you_mean, name_some
from speechgrade.core.manifest import Manifest, respell
from speechgrade.core.phonology import cohort
from speechgrade.core.phonology.mfa import Aligner
from speechgrade.core.phonology.tokens import language_name
from speechgrade.core.progress import say
from speechgrade.core.sheets import map_distinct
from speechgrade.core.text import label_problem
from speechgrade.stages.validation import check

TRAINING_SPLITS = ("", "train", "development")


def profile_manifest(
    manifest: Manifest,
    encoder: Encoder,
    cache: Cache,
    reference: str,
    *,
    labels: Sequence[str] = (),
    mfa: Mapping[str, Aligner] | None = None,
    **options: Any,
) -> cohort.Profiles:
    """With `labels`, in order of severity, the composite is calibrated and unlabelled speakers get pseudo-labels."""
    if labels and (problem := label_problem(labels)):
        raise UsageError(f"--labels: {problem}.")
    if labels and reference not in (labels[0], labels[-1]):
        raise UsageError("--reference-label must be the first or the last of --labels: the healthiest.")
    found = check(manifest, cache, unlabelled=True, labels=labels)
    if found.faults:
        raise ManifestError(manifest.source, found.faults)
    table = found.table
    label = respell(
        table.get("label", manifest.column("label")).mask(table["label_source"] == "pseudo", ""), [reference]
    )
    if reference not in (known := sorted(set(label) - {""})):
        raise DataError(
            f"No speaker is labelled '{reference}'. There are: "
            f"{name_some(known) or 'no labels'}.{did_you_mean(reference, known)}"
        )
    rows = table.assign(
        label=label,
        aetiology=manifest.column("aetiology"),
        language=map_distinct(manifest.column("language"), language_name),
        trains=table["split"].isin(TRAINING_SPLITS),
    )
    store, failures = cohort.encode(manifest, found.audio.recordings, encoder, cache, mfa or {})
    if not store.alignments:
        raise DataError(
            f"{failures}\n{manifest.source} needs a column `alignment` with each row's TextGrid, or a `transcript`. "
            "For other languages than English, also give --mfa LANGUAGE DICTIONARY MODEL."
        )
    if failures:
        say(failures)
    rising = labels[::-1] if labels and reference == labels[0] else labels
    profiles = cohort.profile_cohort(cohort.describe(rows, reference), store, rising, **options)
    for note in profiles.notes:
        say(note)
    blank = [name for name in ("visit", "corpus", "language") if not profiles.table[name].any()]
    return replace(profiles, table=profiles.table.drop(columns=blank))
