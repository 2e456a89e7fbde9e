"""One spelling for what people type in many ways. Standard library only."""

import math
import re
import unicodedata
from collections.abc import Sequence


def tidy(text: str) -> str:
    """Trimmed, with accented letters in one form: macOS and Windows spell them differently."""
    return unicodedata.normalize("NFC", text.strip())


def column_name(text: str) -> str:
    """
    >>> column_name(" Recorded  At")
    'recorded_at'
    """
    return "_".join(tidy(text).casefold().split())


def as_number(text: str) -> float | None:
    try:
        value = float(unicodedata.normalize("NFKC", text))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def label_problem(labels: Sequence[str]) -> str | None:
    if len(labels) < 2 or not all(labels) or len(set(map(loose, labels))) < len(labels):
        return "give two or more different labels, in order of severity, such as normal,reduced,poor"
    return None


def plain_number(cell: str, decimal: str) -> str:
    """With a point, if it is a number in a table whose `decimal` mark is a comma."""
    return re.sub(r"^(-?\d+),(\d+%?)$", r"\1.\2", cell) if decimal == "," else cell


def loose(text: str) -> str:
    """Without what differs in letter case, width or spacing."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())
