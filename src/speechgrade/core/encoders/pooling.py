"""From frames to vectors."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from speechgrade.core.audio import Seconds
from speechgrade.core.errors import DataError

Array = NDArray[np.float32]


class Pooling[Part](Protocol):
    def reduce(self, states: Sequence[Tensor]) -> list[Part]:
        """What to keep of each window, given its (layers, frames, hidden) states."""

    def join(self, parts: Sequence[Part]) -> Array:
        """A recording's result, given its windows' parts."""


class Statistics:
    """(layers, 2 x hidden): the mean, then the population standard deviation, over all frames."""

    def reduce(self, states: Sequence[Tensor]) -> list[tuple[int, Array]]:
        moments = []
        for state in states:
            mean = state.mean(1, keepdim=True)
            moments.append(torch.cat([mean, (state - mean).square_().mean(1, keepdim=True)], dim=1))
        return list(zip([state.shape[1] for state in states], torch.stack(moments).cpu().numpy(), strict=True))

    def join(self, parts: Sequence[tuple[int, Array]]) -> Array:
        weights = np.array([frames for frames, _ in parts])[:, None, None] / sum(frames for frames, _ in parts)
        moments = np.stack([moments for _, moments in parts])
        means, variances = moments[:, :, 0], moments[:, :, 1]
        mean = (weights * means).sum(0)
        variance = (weights * (variances + (means - mean) ** 2)).sum(0)
        return np.concatenate([mean, np.sqrt(variance)], axis=1, dtype=np.float32)


class Frames:
    """(layers, frames, hidden)"""

    def reduce(self, states: Sequence[Tensor]) -> list[Array]:
        return [state.cpu().numpy() for state in states]

    def join(self, parts: Sequence[Array]) -> Array:
        return np.concatenate(parts, axis=1)


def interval_means(frames: Array, intervals: Sequence[tuple[Seconds, Seconds]], rate: float) -> Array:
    """For each interval, the mean of the frames from floor(rate x start) up to floor(rate x end), at least one."""
    count = frames.shape[-2]
    means = np.empty((*frames.shape[:-2], len(intervals), frames.shape[-1]), np.float32)
    for index, (start, end) in enumerate(intervals):
        # The last frame starts up to three hops before the recording ends.
        if not 0 <= start <= end < math.inf or start * rate > count + 3:
            raise DataError(f"Interval {index} ({start} to {end} s) is not within {(count + 1) / rate:.2f} s of audio.")
        # 0.58 x 50 is 28.999... in floating point.
        first, stop = (math.floor(time * rate + 1e-6) for time in (start, end))
        first = min(first, count - 1)
        means[..., index, :] = frames[..., first : max(stop, first + 1), :].mean(-2)
    return means
