"""Which registered model grades a patient. None ever stands in for another aetiology's."""

from collections.abc import Sequence
from dataclasses import dataclass

from speechgrade.core.errors import DataError, UnknownError, did_you_mean
from speechgrade.core.text import tidy


@dataclass(frozen=True)
class Entry:
    name: str
    study: str
    aetiology: str
    """Empty where the study has one model for everyone."""
    version: str | None
    """The one that has the alias asked for."""


def route(entries: Sequence[Entry], study: str, aetiology: str) -> Entry:
    """`study` may be left out where there is only one."""
    studies = sorted({entry.study for entry in entries if entry.version or study})
    if not study and len(studies) != 1:
        raise DataError(f"Name the study. There are: {', '.join(studies) or 'none'}.")
    if (study := study or studies[0]) not in studies:
        raise UnknownError(
            f"There is no study '{study}'. There are: {', '.join(studies)}.{did_you_mean(study, studies)}"
        )
    own, aetiology = {e.aetiology: e for e in entries if e.study == study}, tidy(aetiology).casefold()
    if aetiology in own and (aetiology or len(own) == 1):
        return own[aetiology]
    if set(own) == {""}:
        return own[""]
    known = sorted(filter(None, own))
    if not aetiology:
        raise DataError(f"Study {study} has a model for each aetiology, so give the patient's: {', '.join(known)}.")
    raise UnknownError(
        f"Study {study} has no model for '{aetiology}', and no other stands in. It has: {', '.join(known)}."
        + did_you_mean(aetiology, known)
    )
