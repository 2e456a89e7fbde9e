"""What a recording says about the room and the equipment."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from speechgrade.core.audio import SAMPLE_RATE, Waveform

FRAME = 512
WINDOW = np.hanning(FRAME) / np.sqrt(np.square(np.hanning(FRAME)).sum())
FLOOR_EDGES = (0, 1000, 4000, 8000)
BAND_EDGES = (0, 125, 250, 500, 1000, 2000, 4000, 6000, 8000)
# The quietest frames are a pause if the loud ones have this many times their power, which is 15 dB.
PAUSE_RATIO = 10**1.5
MOST_FRAMES = 200


class Levels(NamedTuple):
    level: float
    """Of the loudest frame, in dB of full scale."""
    active: float
    """The share of frames within 30 dB of that."""
    snr: float
    """The louder half of those against the pauses, in dB."""
    noise: list[float | None]
    """In dB, of the quietest tenth of the frames: three floors, then eight bands.

    A floor is the median over its frequencies, which a voice's harmonics hardly move. The bands also show hum, but
    they are None where there is no pause, since they would measure the voice.
    """


def measure(waveform: Waveform) -> Levels:
    frames = sliding_window_view(waveform, FRAME)[:: FRAME // 2]
    energy = np.einsum("ij,ij->i", frames, frames) / FRAME
    quiet = energy.argsort(kind="stable")[: min(len(frames) // 10 + 1, MOST_FRAMES)]
    power = np.square(np.abs(np.fft.rfft(frames[quiet] * WINDOW))).mean(0)

    def parts(edges: tuple[int, ...]) -> list[NDArray[np.floating]]:
        return [power[low * FRAME // SAMPLE_RATE : high * FRAME // SAMPLE_RATE] for low, high in pairwise(edges)]

    floors = [float(np.sort(part)[len(part) // 2]) for part in parts(FLOOR_EDGES)]
    active = energy[energy >= energy.max() / 1000]
    paused = np.sort(energy)[len(energy) * 9 // 10] >= PAUSE_RATIO * energy[quiet].mean()
    bands = [_decibels(part.mean()) if paused else None for part in parts(BAND_EDGES)]
    # A recording with no pause may be all voice. Its middle floor then stands for noise of every frequency.
    snr = _decibels(np.sort(active)[len(active) // 2 :].mean()) - _decibels(
        energy[quiet].mean() if paused else floors[1]
    )
    return Levels(_decibels(energy.max()), len(active) / len(energy), round(snr, 1), [*map(_decibels, floors), *bands])


def _decibels(power: float | np.floating) -> float:
    return round(float(10 * np.log10(power + 1e-12)), 1)
