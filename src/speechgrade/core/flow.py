"""The cohort flow: what became of every recording and every patient of a manifest."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import pandas as pd

from speechgrade.core.files import Record
from speechgrade.core.sheets import map_distinct

NO_LABEL = "no label"
MOST_REASONS = 12


def cohort_flow(rows: pd.DataFrame, steps: Sequence[str]) -> list[Record]:
    """Each of the `steps` that lost anything, with its recordings, and by label the patients who have nothing after it.

    `rows` has `patient`, `label` and `step`, which is empty for a recording that is used.
    """
    place = rows["step"].map({step: place for place, step in enumerate([*steps, ""])})
    last = rows.assign(place=place).sort_values("place", kind="stable").drop_duplicates("patient", keep="last")
    return [
        {
            "step": step,
            "recordings": int(lost),
            "patients": last["label"][last["step"] == step].replace("", NO_LABEL).value_counts().sort_index().to_dict(),
        }
        for step in steps
        if (lost := (rows["step"] == step).sum())
    ]


def ends(visits: Sequence[Record], used: Mapping[str, Sequence[str]]) -> list[Record]:
    """The flow's last steps, given the patients of each. Those of none are held out, and have not been scored."""
    first = {visit["patient"]: visit for visit in visits if visit["used"]}
    steps = {f"Used: {side.replace('_', ' ')}": names for side, names in used.items()}
    steps["Held out, and not scored"] = sorted(first.keys() - set().union(*used.values()))
    return [
        {
            "step": step,
            "recordings": sum(len(first[name]["audio"]) for name in names),
            "patients": dict(Counter(first[name]["label"] or NO_LABEL for name in names)),
        }
        for step, names in steps.items()
        if names
    ]


def shown_reasons(reasons: pd.Series[str], speakers: set[str]) -> pd.Series[str]:
    """Reasons for exclusion as a report may show them: the commonest ones, with any speaker's id taken out."""
    hidden = {speaker.casefold() for speaker in speakers if speaker}

    def mask(reason: str) -> str:
        for speaker in sorted((name for name in hidden if name in reason), key=len, reverse=True):
            reason = re.sub(rf"(?<![a-z0-9]){re.escape(speaker)}(?![a-z0-9])", "…", reason)
        return "no reason given" if reason in ("…", "1", "x", "y", "yes", "true", "是") else reason

    masked = map_distinct(reasons, lambda reason: mask(reason.casefold()))
    return masked.where(masked.isin(masked.value_counts().index[:MOST_REASONS]), "other reasons")
