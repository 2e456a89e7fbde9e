"""What is known of a visit besides its label: the manifest's other columns, and how it was recorded."""

from collections.abc import Sequence
from statistics import fmean

from speechgrade.core.errors import DataError, did_you_mean
from speechgrade.core.files import Record
from speechgrade.core.text import as_number, plain_number

# These say which recording a row is, or have a meaning of their own.
OWN_COLUMNS = {"path", "speaker", "task", "label", "split", "visit", "start", "end", "channel", "alignment", "exclude"}
SEXES = {"m": "male", "man": "male", "男": "male", "f": "female", "woman": "female", "女": "female"}
UNKNOWN = "not known"


def agreed(cells: Sequence[str], decimal: str) -> str:
    """What a visit's rows say in one column. Empty if they say nothing, or disagree."""
    values = {plain_number(cell, decimal) for cell in set(cells) if cell}
    return min(values) if len({value.casefold() for value in values}) == 1 else ""


def recording_facts(rates: Sequence[int], seconds: Sequence[float], noise: Sequence[list[float | None]]) -> Record:
    """Of a visit, given each of its recordings'. Speech only adds to the noise, so the least of each band is kept."""
    bands = [[level for level in band if level is not None] for band in zip(*noise, strict=True)]
    return {
        "rate": " and ".join(f"{rate / 1000:g} kHz" for rate in sorted(set(rates))),
        "seconds": round(fmean(seconds), 3),
        "noise": [min(band, default=None) for band in bands],
    }


def numbers(details: Sequence[Record], column: str) -> list[float | None]:
    return [as_number(each["columns"].get(column, "")) for each in details]


def categories(details: Sequence[Record], column: str) -> list[str]:
    values = [each["columns"].get(column, "").casefold() or UNKNOWN for each in details]
    return [SEXES.get(value, value) for value in values] if column == "sex" else values


def require_column(details: Sequence[Record], column: str, user: str) -> None:
    known = {name for each in details for name in each["columns"]}
    if column not in known:
        raise DataError(
            f"{user} names the column {column}, but the manifest has no such column with one value for each visit."
            + did_you_mean(column, known)
        )


def scores(details: Sequence[Record], column: str, user: str) -> list[float]:
    """A regression's targets."""
    require_column(details, column, user)
    values = numbers(details, column)
    if lacking := [each["patient"] for each, value in zip(details, values, strict=True) if value is None]:
        raise DataError(f"{user} needs one number in {column} for each patient. These lack it: {', '.join(lacking)}.")
    return [value for value in values if value is not None]


def finer_codes(details: Sequence[Record], column: str, collapse: dict[str, str], user: str) -> list[int]:
    """Each patient's finer label, as its place in `collapse`."""
    require_column(details, column, user)
    allowed = [(finer.casefold(), label) for finer, label in collapse.items()]
    pairs = list(zip(categories(details, column), (each["label"] for each in details), strict=True))
    faults = [f"{d['patient']} ({p[0]}, {p[1]})" for d, p in zip(details, pairs, strict=True) if p not in allowed]
    if faults:
        raise DataError(
            f"{user}: `collapse` does not map these patients' {column} to their label: {', '.join(faults)}."
        )
    return [allowed.index(pair) for pair in pairs]
