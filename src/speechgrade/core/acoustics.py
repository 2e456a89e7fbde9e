"""What a recording says about the room and the equipment."""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speechgrade.core.audio import SAMPLE_RATE, Waveform

FRAME = 512
FLOOR_EDGES = (0, 1000, 4000, 8000)
BAND_EDGES = (0, 125, 250, 500, 1000, 2000, 4000, 6000, 8000)
# The quietest frames are a pause if the loud ones have this many times their power, which is 15 dB.
PAUSE_RATIO = 10**1.5
MOST_FRAMES = 200


def background(waveform: Waveform) -> list[float | None]:
    """Levels in dB of the quietest tenth of a recording: three floors, then eight bands.

    A floor is the median over its frequencies, which a voice's harmonics hardly move. The bands also show hum, but
    they are None where there is no pause, since they would measure the voice.
    """
    frames = sliding_window_view(waveform, FRAME)[:: FRAME // 2]
    energy = np.einsum("ij,ij->i", frames, frames)
    quiet = energy.argsort(kind="stable")[: min(len(frames) // 10 + 1, MOST_FRAMES)]
    power = np.square(np.abs(np.fft.rfft(frames[quiet] * np.hanning(FRAME)))).mean(0) / FRAME

    def parts(edges: tuple[int, ...]) -> list[Waveform]:
        return [power[low * FRAME // SAMPLE_RATE : high * FRAME // SAMPLE_RATE] for low, high in pairwise(edges)]

    floors = [np.sort(part)[len(part) // 2] for part in parts(FLOOR_EDGES)]
    levels = (10 * np.log10(np.array(floors + [part.mean() for part in parts(BAND_EDGES)]) + 1e-12)).round(1).tolist()
    paused = np.sort(energy)[len(energy) * 9 // 10] >= PAUSE_RATIO * energy[quiet].mean()
    return list(levels) if paused else [*levels[: len(floors)], *[None] * (len(levels) - len(floors))]
