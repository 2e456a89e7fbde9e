"""Phone times: from a TextGrid, or for an English transcript from pocketsphinx."""

import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from speechgrade.core.audio import Seconds, Segment, Waveform
from speechgrade.core.errors import DataError
from speechgrade.core.phonology.phones import SILENCES, from_arpabet, is_arpabet
from speechgrade.core.text import loose

PHONE_TIER = re.compile(r"(?:(.*?)\s*[-_]\s*)?(?:phones?|phonemes?|mau)", re.IGNORECASE)
MAX_TEXTGRID_BYTES = 64 << 20
SPHINX_RATE = 100
# So wide that no path is pruned: the narrow default gives up on the speech that is furthest from typical.
BEAMS = dict.fromkeys(("beam", "pbeam", "wbeam"), 1e-120)


class Phone(NamedTuple):
    ipa: str
    start: Seconds
    end: Seconds


class Alignment(NamedTuple):
    phones: list[Phone]
    """Without silences."""
    english: bool
    """Whether the labels themselves show that it is English."""


def read_textgrid(path: Path, speaker: str, segment: Segment) -> Alignment:
    """The phones within a segment, timed from its start. An error's message reads on from the file's name."""
    from praatio import textgrid

    try:
        if path.stat().st_size > MAX_TEXTGRID_BYTES:
            raise DataError(f"is larger than the limit of {MAX_TEXTGRID_BYTES >> 20} MiB")
        tiers = textgrid.openTextgrid(str(path), False, "silence", "rename").tiers
    except DataError:
        raise
    except OSError as error:
        raise DataError(f"cannot be read ({error.strerror})") from None
    except UnicodeError:
        raise DataError("is neither UTF-8 nor UTF-16 text") from None
    except Exception:  # The parser raises whatever it stumbles on.
        raise DataError("is not a TextGrid") from None
    named = [(match[1] or "", tier) for tier in tiers if (match := PHONE_TIER.fullmatch(tier.name.strip()))]
    named = [(owner, tier) for owner, tier in named if tier.tierType == "IntervalTier"]
    own = named if len(named) == 1 else [(owner, tier) for owner, tier in named if loose(owner) == loose(speaker)]
    if len(own) != 1:
        wanted = f"'{speaker} - phones'" if named else "'phones'"
        raise DataError(f"has no one tier named {wanted}. It has: {', '.join(tier.name for tier in tiers)}")
    end = np.inf if segment.end is None else segment.end
    return _in_ipa(
        [
            Phone(label.strip(), max(first - segment.start, 0), min(last, end) - segment.start)
            for first, last, label in own[0][1].entries
            if segment.start <= (first + last) / 2 < end
        ]
    )


def align_english(waveform: Waveform, transcript: str) -> Alignment | str:
    """Or else why it could not be done."""
    decoder, words = _decoder(), re.findall(r"[^\W_]+(?:'[^\W_]+)*", transcript.lower().replace("\u2019", "'"))
    if unknown := [word for word in words if decoder.lookup_word(word) is None]:
        return f"'{unknown[0]}' is not in the aligner's dictionary"
    samples = as_pcm(waveform).tobytes()

    def listen() -> None:
        # The front end would otherwise remember the last recording's noise.
        decoder.reinit_feat()
        decoder.start_utt()
        decoder.process_raw(samples, full_utt=True)
        decoder.end_utt()

    try:
        decoder.set_align_text(" ".join(words))
        listen()
        decoder.set_alignment()
        listen()
        found = [(each.name, each.start, each.duration) for each in decoder.get_alignment().phones()]
    except RuntimeError:
        _decoder.cache_clear()
        return "the transcript does not fit the audio"
    phones = [Phone(name, start / SPHINX_RATE, (start + length) / SPHINX_RATE) for name, start, length in found]
    return _in_ipa(phones, arpabet=True)


def as_pcm(waveform: Waveform) -> NDArray[np.int16]:
    """At half of full scale."""
    return np.asarray(waveform * (16_000 / np.abs(waveform).max(initial=1e-9)), "<i2")


def _in_ipa(phones: list[Phone], *, arpabet: bool = False) -> Alignment:
    spoken = [phone for phone in phones if phone.ipa.lower() not in SILENCES]
    if arpabet or is_arpabet([phone.ipa for phone in spoken]):
        return Alignment([phone._replace(ipa=from_arpabet(phone.ipa)) for phone in spoken], english=True)
    return Alignment(spoken, english=False)


@cache
def _decoder() -> Any:
    from pocketsphinx import Decoder

    return Decoder(lm=None, bestpath=False, loglevel="FATAL", **BEAMS)
