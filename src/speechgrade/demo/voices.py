"""Healthy synthetic speech with phone times, from the eSpeak voices inside Praat."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from parselmouth.praat import call

from speechgrade.core.audio import SAMPLE_RATE
from speechgrade.core.metrics import Floats

MANDARIN = "Chinese (Mandarin)"


class Phone(NamedTuple):
    ipa: str
    samples: slice


@dataclass(frozen=True)
class Voice:
    variant: str
    pitch: float
    """Relative to the variant's own."""
    words_per_minute: float


class Speaker:
    def __init__(self, language: str, voice: Voice) -> None:
        self.voice, self.synthesiser = voice, call("Create SpeechSynthesizer", language, voice.variant)

    def say(self, text: str, rng: np.random.Generator) -> tuple[Floats, list[Phone]]:
        """Nobody says a word the same way twice, so pitch and pace vary a little."""
        pitch, pace = self.voice.pitch * rng.uniform(0.96, 1.04), self.voice.words_per_minute * rng.uniform(0.92, 1.08)
        call(self.synthesiser, "Speech output settings", SAMPLE_RATE, 0.01, pitch, 1.0, pace, "IPA")
        grid, sound = call(self.synthesiser, "To Sound", text, "yes")
        phones = []
        for index in range(1, call(grid, "Get number of intervals", 4) + 1):
            if ipa := call(grid, "Get label of interval", 4, index):
                start, end = (call(grid, f"Get {edge} time of interval", 4, index) for edge in ("start", "end"))
                phones.append(Phone(ipa, slice(round(start * SAMPLE_RATE), round(end * SAMPLE_RATE))))
        return np.array(sound.values[0]), phones
