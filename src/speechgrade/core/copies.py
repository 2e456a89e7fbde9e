"""Finds one utterance under two speakers, also after trimming, resampling, lossy coding or a change of gain.

Each loud moment of a recording gets a sketch: the signs of random projections of its fine spectrum. Sorting the
sketches brings like ones together, in n log n. The few pairs that this proposes are then compared as waveforms, since
two people's vowels can have one spectrum, but never one phase.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from speechgrade.core.audio import SAMPLE_RATE, Waveform

# What a telephone keeps, and so any codec or rate that speech is stored in.
LOW_HZ, HIGH_HZ = 150, 3400
FRAME, HOP = 2048, 512
WORDS = 4
SKETCH = np.dtype([("frame", "<u4"), ("bits", "<u8", WORDS)])
# A frame is sketched if it has this share of the power of the loudest one within a second.
LOUD_SHARE = 0.1
# Below this share of a frame's peak, the spectrum is a codec's noise more than the voice.
FLOOR = 0.005
MOST_DIFFERENT_BITS = 56
# A short word has few chances to be met, and a cut or a codec reaches all its frames. So it is allowed more.
FEW_SKETCHES, MOST_BITS_WHEN_FEW = 16, 92
PROPOSALS_EACH = 4
# A pair is compared if this share of the shorter one's sketches, or else this many, are like one of the other's.
LIKE_SHARE, LIKE_SKETCHES = 0.4, 30
# The samples either side of two like frames that are compared.
REACH = 10 * SAMPLE_RATE
LEAST_OVERLAP = SAMPLE_RATE // 10
LEAST_COHERENCE = 0.25
LEAST_SHARED_POWER = 0.6
PHASE_FRAME = 512


class Proposal(NamedTuple):
    first: int
    second: int
    first_at: int
    """The sample at which it is most like the second."""
    second_at: int


def sketch(waveform: Waveform) -> bytes:
    frames = sliding_window_view(np.pad(waveform, FRAME // 4 + max(0, FRAME - len(waveform)) // 2), FRAME)[::HOP]
    energy = np.einsum("ij,ij->i", frames, frames)
    second = SAMPLE_RATE // HOP
    nearby = sliding_window_view(np.pad(energy, second), 2 * second + 1).max(1)
    loud = np.flatnonzero((energy > LOUD_SHARE * nearby) & (energy > 1e-4 * energy.max()))
    window, projections = _constants()
    sketches = np.zeros(len(loud), SKETCH)
    sketches["frame"] = loud
    for first in range(0, len(loud), 1024):
        spectra = np.abs(np.fft.rfft(frames[loud[first : first + 1024]] * window)[:, _band(FRAME)])
        levels = np.log(spectra + FLOOR * spectra.max(1, keepdims=True) + np.float32(1e-20))
        sketches["bits"][first : first + 1024] = np.packbits(levels @ projections > 0, axis=1).view("<u8")
    return sketches.tobytes()


def propose(sketches: Sequence[bytes], owners: Sequence[int]) -> list[Proposal]:
    """For each recording, the few of other `owners` that have a moment most like one of its own."""
    table = np.frombuffer(b"".join(sketches), SKETCH)
    counts = np.array([len(each) // SKETCH.itemsize for each in sketches], int)
    recording, allowed = np.arange(len(sketches), dtype=np.int32).repeat(counts), _allowed(counts).repeat(counts)
    owner, bits = np.asarray(owners, np.int32)[recording], table["bits"]
    best = np.empty((0, 3), np.int64)
    # Each round sorts by other bits, so a pair that differs in the leading bits of one round meets in another.
    for word, turn in np.ndindex(WORDS, 4):
        shift = np.uint64(16 * turn)
        order = np.argsort((bits[:, word] << shift) | (bits[:, word] >> (np.uint64(64) - shift) % np.uint64(64)))
        ordered, ordered_owner, ordered_allowed, pairs = bits[order], owner[order], allowed[order], [best]
        for step in (1, 2, 3):
            distance = np.bitwise_count(ordered[step:] ^ ordered[:-step]).sum(1, dtype=np.int64)
            limit = np.maximum(ordered_allowed[step:], ordered_allowed[:-step])
            near = np.flatnonzero((distance <= limit) & (ordered_owner[step:] != ordered_owner[:-step]))
            pairs += [
                np.stack([order[near + a], order[near + b], distance[near]], 1) for a, b in ((0, step), (step, 0))
            ]
        best = _nearest(np.concatenate(pairs), recording)
    rows = np.sort(best[:, :2], axis=1)
    rows = rows[np.unique(recording[rows], axis=0, return_index=True)[1]]
    found = np.hstack([recording[rows], table["frame"][rows].astype(int) * HOP]).tolist()
    return [Proposal(*row) for row in found if _much_alike(sketches[row[0]], sketches[row[1]], *row[2:])]


def coherence(first: Waveform, second: Waveform, first_at: int, second_at: int) -> float:
    """From 0 to 1: how far the phases of all frequencies agree, where the two overlap once they are lined up.

    Every frequency counts alike. So a few shared harmonics, or a shared hum, count for little.
    """
    a, b = (each[max(0, at - REACH) : at + REACH] for each, at in ((first, first_at), (second, second_at)))
    lag = _lag(a, b)
    a, b = a[max(lag, 0) :], b[max(-lag, 0) :]
    if (overlap := min(len(a), len(b))) < LEAST_OVERLAP:
        return 0.0
    frames = (sliding_window_view(each[:overlap], PHASE_FRAME)[:: PHASE_FRAME // 2] for each in (a, b))
    ours, theirs = (np.fft.rfft(each * np.hanning(PHASE_FRAME))[:, _band(PHASE_FRAME)] for each in frames)
    cross = ours * theirs.conj()
    # Two voices over one noise track agree at most frequencies too, but not at those that carry the power.
    if np.abs(cross.sum(0)).sum() <= LEAST_SHARED_POWER * np.linalg.norm(ours) * np.linalg.norm(theirs):
        return 0.0
    power = np.abs(cross).sum(1)
    # A codec keeps little of a pause. The transform takes out what is left of the lag, and a filter's delay.
    phases = _unit(cross[power >= power.max() / 1000])
    agreement = np.abs(np.fft.fft(phases.mean(0), 4096)).max() / phases.shape[1]
    # Two like voices agree for a moment too, so the shorter the overlap the more it takes.
    allowance = min(0.9, (len(phases) * PHASE_FRAME / 2 / SAMPLE_RATE) ** -0.5 / 5)
    return float(max(0, (agreement - allowance) / (1 - allowance)))


def _lag(a: Waveform, b: Waveform) -> int:
    """The sample of `a` at which `b` starts, to the nearest four, by phase correlation."""
    from scipy import fft

    size = 4 * fft.next_fast_len((len(a) + len(b)) // 4 + 1)
    cross = (fft.rfft(_faded(a), size) * fft.rfft(_faded(b), size).conj())[_band(size)]
    lag = 4 * int(np.abs(fft.ifft(_unit(cross), size // 4)).argmax())
    return int(lag - size * (lag >= len(a)))


def _faded(waveform: Waveform) -> Waveform:
    """A cut is a click, and two clicks would line up better than any speech."""
    places = np.arange(len(waveform), dtype=np.float32)
    return np.asarray(waveform * np.minimum(1, np.minimum(places, places[::-1]) / PHASE_FRAME))


def _band(size: int) -> slice:
    return slice(LOW_HZ * size // SAMPLE_RATE, HIGH_HZ * size // SAMPLE_RATE)


def _unit(values: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(values / (np.abs(values) + 1e-30))


def _much_alike(first: bytes, second: bytes, first_at: int, second_at: int) -> bool:
    """Any two speakers share a vowel somewhere. A copy shares most of its moments."""
    tables = ((np.frombuffer(each, SKETCH), at) for each, at in ((first, first_at), (second, second_at)))
    a, b = sorted(
        (table["bits"][np.abs(table["frame"].astype(int) * HOP - at) < REACH] for table, at in tables), key=len
    )
    distance = sum(np.bitwise_count(a[:, word, None] ^ b[:, word]).astype(np.int16) for word in range(WORDS))
    return bool((np.min(distance, axis=1) <= _allowed(len(a))).sum() >= min(LIKE_SHARE * len(a), LIKE_SKETCHES))


def _allowed(sketches: int | NDArray[Any]) -> NDArray[np.uint8]:
    return np.where(np.less_equal(sketches, FEW_SKETCHES), MOST_BITS_WHEN_FEW, MOST_DIFFERENT_BITS).astype(np.uint8)


def _nearest(pairs: NDArray[np.int64], recording: NDArray[np.int32]) -> NDArray[np.int64]:
    """Of (sketch, other sketch, distance) rows, the best one for each of a recording's few nearest recordings."""
    own, other = recording[pairs[:, 0]].astype(np.int64), recording[pairs[:, 1]]
    order = np.argsort(own << 16 | pairs[:, 2], kind="stable")
    order = order[np.sort(np.unique((own << 32 | other)[order], return_index=True)[1])]
    rank = np.arange(len(order)) - np.searchsorted(own[order], own[order])
    return np.asarray(pairs[order[rank < PROPOSALS_EACH]])


@cache
def _constants() -> tuple[Waveform, Waveform]:
    """The projections ignore the smoothest trends of a spectrum, which all speech shares."""
    bins = _band(FRAME).stop - _band(FRAME).start
    # Unlike Generator's, RandomState's numbers are promised never to change, and sketches are stored.
    projections = np.random.RandomState(0).standard_normal((bins, 64 * WORDS))
    trends = np.linalg.qr(np.cos(np.outer(np.arange(bins) + 0.5, np.arange(12)) * np.pi / bins))[0]
    return np.hanning(FRAME).astype(np.float32), (projections - trends @ (trends.T @ projections)).astype(np.float32)
