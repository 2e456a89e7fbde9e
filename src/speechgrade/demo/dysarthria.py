"""Three kinds of dysarthria, laid over healthy speech. They caricature the disorders and are no model of them."""

import numpy as np
from scipy import ndimage, signal

from speechgrade.core.audio import SAMPLE_RATE
from speechgrade.core.metrics import Floats
from speechgrade.demo.cleft import FRICATIVES, STOPS, Faults, band, smooth
from speechgrade.demo.voices import Phone

# By how much the pace changes at the worst severity.
PACE = {"cp": -0.25, "pd": 0.2, "als": -0.3}


def disorder(speech: Floats, phones: list[Phone], aetiology: str, severity: float, rng: np.random.Generator) -> Floats:
    """`severity` goes from 0 to 1."""
    return FAULTS[aetiology](_blur(speech, severity), phones, severity, rng)


def _blur(speech: Floats, severity: float) -> Floats:
    """In all three, one sound runs into the next."""
    spectra = signal.ShortTimeFFT(signal.windows.hann(256, sym=False), 64, SAMPLE_RATE)
    frames = spectra.stft(speech)
    sizes = ndimage.gaussian_filter1d(np.abs(frames), 0.01 + 7 * severity, axis=1)
    return np.asarray(spectra.istft(sizes * np.exp(1j * np.angle(frames)), k1=len(speech)))


def _spastic(speech: Floats, phones: list[Phone], severity: float, _: np.random.Generator) -> Floats:
    """A harsh, strained voice, and fricatives that lose their hiss."""
    dulled = np.zeros(len(speech))
    for phone in phones:
        dulled[phone.samples] = severity * (phone.ipa[0] in f"{FRICATIVES}zʃθ")
    speech = speech + smooth(dulled) * (band(speech, 100, 1500) - speech)
    drive = (0.01 + 3 * severity) / speech.std()
    return np.asarray(np.tanh(drive * speech) / drive)


def _hypokinetic(speech: Floats, phones: list[Phone], severity: float, rng: np.random.Generator) -> Floats:
    """A breathy, trembling voice, and stops that never close."""
    breath = ndimage.uniform_filter1d(np.abs(speech), SAMPLE_RATE // 50)
    for phone in phones:
        breath[phone.samples] += 0.3 * speech.std() * (phone.ipa[0] in STOPS)
    tremor = 1 + 0.5 * severity * np.sin(2 * np.pi * 6 * np.arange(len(speech)) / SAMPLE_RATE)
    return np.asarray(tremor * (speech + 1.2 * severity * breath * band(rng.normal(size=len(speech)), 800, 6000)))


def _flaccid(speech: Floats, phones: list[Phone], severity: float, rng: np.random.Generator) -> Floats:
    """Nasal vowels, consonants with no pressure, and a rough, wet voice."""
    times = np.arange(len(speech)) / SAMPLE_RATE
    roughness = 1 + severity * np.sin(2 * np.pi * rng.uniform(35, 45) * times)
    return np.asarray(roughness * Faults(severity, severity, 0, severity).apply(speech, phones, rng))


FAULTS = {"cp": _spastic, "pd": _hypokinetic, "als": _flaccid}
