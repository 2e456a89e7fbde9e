"""The second paper's four levels of severity, and how other scales map onto them."""

from collections.abc import Mapping
from typing import Literal

import pandas as pd

from speechgrade.core.errors import DataError, name_some
from speechgrade.core.manifest import column
from speechgrade.core.sheets import map_distinct
from speechgrade.core.text import as_number

Level = Literal["control", "mild", "moderate", "severe"]
Scale = Literal["severity", "intelligibility", "none"] | dict[str, Level]

LEVELS = ("control", "mild", "moderate", "severe")
HEALTHY = "healthy"
HEALTHY_SPELLINGS = {"healthy", "hc", "control"}
# Stipancic and colleagues' least percent intelligibility for each level.
LEAST_PERCENT = dict(zip(LEVELS, (94, 85, 70, 0), strict=True))
NO_SCORE = {"", "-", "n/a", "na"}


def from_intelligibility(text: str) -> str | None:
    """
    >>> [from_intelligibility(text) for text in ("94", "93.9%", "85", "84.5", "70", "69.9", "101")]
    ['control', 'mild', 'mild', 'moderate', 'moderate', 'severe', None]
    """
    percent = as_number(text.removesuffix("%"))
    if percent is None or not 0 <= percent <= 100:
        return None
    return next(level for level, least in LEAST_PERCENT.items() if percent >= least)


def harmonise(table: pd.DataFrame, scale: Scale, corpus: str) -> pd.DataFrame:
    """Give each row a `label` of the four levels and its `label_source`, or leave both empty.

    A label that is already there wins over a score. A healthy speaker is a control, whatever their score.
    """
    aetiology = map_distinct(
        column(table, "aetiology"), lambda name: HEALTHY if name.lower() in HEALTHY_SPELLINGS else name.lower()
    )
    healthy, given = aetiology == HEALTHY, map_distinct(column(table, "label"), str.casefold)
    source = map_distinct(column(table, "label_source"), str.casefold).replace("", "clinical")
    if isinstance(scale, dict) and "score" not in table:
        scores, given = column(table, "label"), column(table, "").copy()
    else:
        scores = column(table, "score")
    if scale == "none":
        given = column(table, "").copy()
    if unknown := sorted(set(given) - {"", *LEVELS}):
        raise DataError(
            f"{corpus} has the labels {name_some(unknown)}. Give its `scale`, to map them to {', '.join(LEVELS)}."
        )
    wanted = ~healthy & (given == "") & ~map_distinct(scores, str.casefold).isin(NO_SCORE)
    mapped = _mapped(scores[wanted], scale, corpus).reindex(table.index, fill_value="")
    label = given.where(given != "", mapped).mask(healthy & (given == ""), "control")
    source = source.mask((mapped != "") & (source != "pseudo"), "mapped").mask(label == "", "")
    if (odd := table["speaker"][healthy & (label != "control")]).any():
        raise DataError(
            f"{corpus} has healthy speakers with another label than control: {name_some(list(odd.unique()))}."
        )
    return table.assign(aetiology=aetiology, label=label, label_source=source)


def _mapped(scores: pd.Series[str], scale: Scale, corpus: str) -> pd.Series[str]:
    if isinstance(scale, Mapping):
        levels = {_plain(value): level for value, level in scale.items()}
        mapped = map_distinct(scores, lambda score: levels.get(_plain(score)))
    elif scale == "intelligibility":
        numbers = [as_number(score) for score in scores.unique()]
        if numbers and all(number is not None and number <= 1 for number in numbers):
            raise DataError(f"{corpus} has no score above 1. Intelligibility is in percent, from 0 to 100.")
        mapped = map_distinct(scores, from_intelligibility)
    else:
        return scores[:0]
    if unknown := sorted(set(scores[mapped.isna()])):
        raise DataError(f"{corpus} has scores that are not on its scale: {name_some(unknown)}.")
    return mapped


def _plain(value: str) -> float | str:
    return value.casefold() if (number := as_number(value)) is None else number
