"""The second paper's pools: one aetiology, and the healthy controls that match it."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd

from speechgrade.core.corpora.severity import HEALTHY

Unit = Literal["recordings", "speakers", "all"]
OTHER_AETIOLOGY = "another aetiology"
UNMATCHED = "a control in a language with no patient"
SURPLUS = "a control beyond the largest severity class"


def pool(
    table: pd.DataFrame, aetiology: str | None, unit: Unit, seed: int, healthiest: str = "control"
) -> pd.Series[str]:
    """Why each row is left out, or nothing. `table` has `patient`, `aetiology`, `language`, `label` and `split`.

    In each split, controls must speak a language that its patients speak. In training and validation they are also
    capped at the largest severity class, and shared among the languages as the patients are.
    """
    healthy = table["aetiology"] == HEALTHY
    target = ~healthy & ((table["aetiology"] == aetiology) if aetiology else True)
    reasons = pd.Series("", index=table.index, dtype=object).mask(~healthy & ~target, OTHER_AETIOLOGY)
    rng = np.random.default_rng(seed)
    for split, rows in table.groupby("split"):
        patients, controls = rows[target[rows.index]], rows[healthy[rows.index]]
        matched = controls["language"].isin(patients["language"])
        reasons[controls.index[~matched]] = UNMATCHED
        if split not in ("train", "validation") or patients.empty or unit == "all":
            continue
        counted = patients if unit == "recordings" else patients.drop_duplicates("patient")
        graded = counted["label"][~counted["label"].isin([healthiest, ""])]
        quotas = apportion(int(max(graded.value_counts(), default=0)), Counter(counted["language"]))
        for language, own in controls[matched].groupby("language"):
            reasons[own.index[~_sample(own["patient"], quotas[str(language)], unit, rng)]] = SURPLUS
    return reasons


def apportion(total: int, sizes: Mapping[str, int]) -> dict[str, int]:
    """Whole shares of `total` in proportion to `sizes`, by largest remainder.

    >>> apportion(10, {"en": 50, "es": 25, "zh": 25})
    {'en': 5, 'es': 3, 'zh': 2}
    """
    parts = {name: divmod(total * size, sum(sizes.values())) for name, size in sizes.items()}
    spare = sorted(parts, key=lambda name: (-parts[name][1], name))[: total - sum(whole for whole, _ in parts.values())]
    return {name: whole + (name in spare) for name, (whole, _) in parts.items()}


def _sample(speakers: pd.Series[str], quota: int, unit: str, rng: np.random.Generator) -> pd.Series[bool]:
    """Recordings are taken from each speaker in turn, so that as many voices as can be are heard."""
    if unit == "speakers":
        return speakers.isin(rng.permutation(sorted(speakers.unique()))[:quota])
    shuffled = speakers.iloc[rng.permutation(len(speakers))]
    turns = shuffled.groupby(shuffled).cumcount().sort_values(kind="stable")
    return pd.Series(speakers.index.isin(turns.index[:quota]), index=speakers.index)
