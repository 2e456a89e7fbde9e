"""Cleft-like faults, laid over healthy speech. They caricature the disorder and are no model of it."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, signal

from speechgrade.core.audio import SAMPLE_RATE
from speechgrade.core.metrics import Floats
from speechgrade.demo.voices import Phone

# By a phone's first letter. Affricates start with a stop.
STOPS = "ptk"
FRICATIVES = "fsɕʂx"


@dataclass(frozen=True)
class Faults:
    """Each from 0, absent, to 1."""

    nasal_resonance: float
    weak_pressure: float
    glottal_stops: float
    nasal_emission: float

    @classmethod
    def draw(cls, severity: float, rng: np.random.Generator) -> Faults:
        """Patients of one severity differ in which faults they have."""
        return cls(*np.clip(severity * rng.uniform(0.65, 1.35, 4), 0, 1))

    def apply(self, speech: Floats, phones: list[Phone], rng: np.random.Generator) -> Floats:
        level, gain, leak = speech.std(), np.ones(len(speech)), np.zeros(len(speech))
        catches = np.zeros(len(speech))
        for phone in phones:
            if phone.ipa[0] in STOPS and rng.random() < self.glottal_stops:
                # The stop is made in the throat: silence, then a low pulse where its release would be.
                gain[phone.samples] = 0
                catches[min(phone.samples.stop, len(speech)) - 1] = 40 * level
            elif phone.ipa[0] in STOPS + FRICATIVES:
                gain[phone.samples] = 1 - 0.85 * self.weak_pressure
                leak[phone.samples] = self.nasal_emission
        hiss = band(rng.normal(size=len(speech)), 2500, 6500) * smooth(leak) * 0.6 * level
        return np.asarray(self._nasalise(speech) * smooth(gain) + hiss + band(catches, 100, 600))

    def _nasalise(self, speech: Floats) -> Floats:
        """The open nose adds a low resonance, and its anti-resonance takes energy from the first formant."""
        murmur = signal.lfilter(*signal.iirpeak(270, 2.5, SAMPLE_RATE), speech)
        damped = signal.lfilter(*signal.iirnotch(750, 0.8, SAMPLE_RATE), speech)
        nasal = 0.45 * damped + 1.4 * murmur
        mixed = (1 - self.nasal_resonance) * speech + self.nasal_resonance * nasal
        return np.asarray(mixed * (speech.std() / mixed.std()))


def band(samples: Floats, low: float, high: float) -> Floats:
    return np.asarray(signal.sosfilt(signal.butter(2, (low, high), "bandpass", fs=SAMPLE_RATE, output="sos"), samples))


def smooth(envelope: Floats) -> Floats:
    """Over 5 ms, so that a change of gain makes no click."""
    return np.asarray(ndimage.uniform_filter1d(envelope, SAMPLE_RATE // 200))
