"""Errors whose message a user can act on. The command prints them without a traceback."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal

MOST_RUNS = 30
Flaw = Literal["silence", "clipping", "noise", "length"]


class SpeechgradeError(Exception):
    exit_status = 1


class UsageError(SpeechgradeError, ValueError):
    """A command or a function was called wrongly."""

    exit_status = 2


class DataError(SpeechgradeError, ValueError):
    """The data or the study's settings cannot give a trustworthy result."""


class UnknownError(DataError):
    """There is no such patient or model."""


class AudioError(DataError):
    """A recording cannot be used."""


class EncoderError(SpeechgradeError):
    """An encoder cannot be fetched, loaded or run."""


class IntegrityError(SpeechgradeError):
    """Something stored is not what was written, or is in a format that this version does not know."""


class BusyError(SpeechgradeError):
    """Another process holds the workspace."""


@dataclass(frozen=True, order=True)
class Fault:
    """One thing wrong with a manifest. Rows count as a spreadsheet's do; the whole file's faults have none."""

    rows: tuple[int, ...]
    check: str
    message: str

    def __str__(self) -> str:
        return f"{name_rows(self.rows)}: {self.message}" if self.rows else self.message

    def as_json(self) -> dict[str, object]:
        return {"rows": [int(row) for row in self.rows], "check": self.check, "message": self.message}


class ManifestError(DataError):
    """Every fault of a manifest, in one message."""

    def __init__(self, source: object, faults: Iterable[Fault], advice: str = "") -> None:
        self.faults = sorted(faults)
        lines = [f"{source} has {count(len(self.faults), 'fault')}:", *(f"  {fault}" for fault in self.faults), advice]
        super().__init__("\n".join(lines).strip())


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def name_rows(rows: Iterable[int]) -> str:
    """Row numbers, with runs shortened.

    >>> name_rows([2, 3, 4, 9])
    'rows 2-4, 9'
    """
    ordered = sorted(rows)
    runs: list[list[int]] = []
    for row in ordered:
        if runs and row == runs[-1][1] + 1:
            runs[-1][1] = row
        else:
            runs.append([row, row])
    text = ", ".join(f"{first}" if first == last else f"{first}-{last}" for first, last in runs[:MOST_RUNS])
    if len(runs) > MOST_RUNS:
        text += f" and {sum(last - first + 1 for first, last in runs[MOST_RUNS:]):,} more"
    return f"{'row' if len(ordered) == 1 else 'rows'} {text}"


def name_some(names: Sequence[str], most: int = 8) -> str:
    """
    >>> name_some(["a", "b", "c"], most=2)
    'a, b and 1 more'
    """
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    return "".join(f" Did you mean '{match}'?" for match in get_close_matches(word, list(known), n=1))
