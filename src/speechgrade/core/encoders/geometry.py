"""How samples map to frames, and how a long recording is cut into windows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from speechgrade.core.audio import Waveform
from speechgrade.core.encoders.spec import WINDOW_FRAMES


@dataclass(frozen=True)
class Geometry:
    hop: int
    """Samples from one frame to the next."""
    field: int
    """Samples that one frame sees."""

    @classmethod
    def of_convolutions(cls, kernels: Sequence[int], strides: Sequence[int]) -> Geometry:
        """
        >>> Geometry.of_convolutions([10, 3, 3, 3, 3, 2, 2], [5, 2, 2, 2, 2, 2, 2])
        Geometry(hop=320, field=400)
        """
        field = 1 + sum((kernel - 1) * math.prod(strides[:index]) for index, kernel in enumerate(kernels))
        return cls(math.prod(strides), field)

    def frames(self, samples: int) -> int:
        return (samples - self.field) // self.hop + 1

    def windows(self, waveform: Waveform) -> list[Waveform]:
        """The fewest equal windows of at most WINDOW_FRAMES. Together they give each frame of the whole once."""
        frames = self.frames(len(waveform))
        count = math.ceil(frames / WINDOW_FRAMES)
        edges = [frames * index // count for index in range(count + 1)]
        return [
            waveform[first * self.hop : None if stop == frames else (stop - 1) * self.hop + self.field]
            for first, stop in pairwise(edges)
        ]


# For input that is frames already. It is cut where its waveform was.
FRAMES = Geometry(hop=1, field=1)
