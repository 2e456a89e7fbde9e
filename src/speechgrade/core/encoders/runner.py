"""Feeds a stream of recordings through a network in packs, on every core or on a GPU."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from speechgrade.core.arithmetic import full_precision
from speechgrade.core.audio import Waveform
from speechgrade.core.encoders.crew import Crew
from speechgrade.core.encoders.geometry import Geometry
from speechgrade.core.encoders.pooling import Array, Pooling
from speechgrade.core.errors import EncoderError

Network = Callable[[Sequence[Waveform]], list[Tensor]]
"""Gives each waveform's (layers, frames, hidden) states."""

CPU_PACK_FRAMES = 240
GPU_PACK_FRAMES = 16_000
# How many packs for each worker are read ahead, and sorted by length.
SORTED_PACKS = 8


class Window(NamedTuple):
    place: int
    recording: int
    samples: Waveform
    frames: int


class Runner:
    def __init__(self, build: Callable[[Crew], Network], geometry: Geometry, device: torch.device) -> None:
        self.geometry, self.device = geometry, device
        cpu = device.type == "cpu"
        self.pack_frames = CPU_PACK_FRAMES if cpu else GPU_PACK_FRAMES
        self.crew = Crew(torch.get_num_threads() if cpu else 1)
        # How oneDNN lays out weights depends on the threads that it sees.
        self.network = self.crew.submit(build, self.crew).result()

    def run(self, waveforms: Iterable[Waveform], pooling: Pooling[Any]) -> Iterator[Array]:
        """Each recording's pooled result, in order."""
        pieces = ((index, samples) for index, each in enumerate(waveforms) for samples in self.geometry.windows(each))
        windows = (
            Window(place, recording, samples, self.geometry.frames(len(samples)))
            for place, (recording, samples) in enumerate(pieces)
        )
        for _, parts in groupby(self._in_order(windows, pooling), key=itemgetter(0)):
            yield pooling.join([part for _, part in parts])

    def _in_order(self, windows: Iterator[Window], pooling: Pooling[Any]) -> Iterator[tuple[int, Any]]:
        waiting: dict[int, tuple[int, Any]] = {}
        place, ahead = 0, SORTED_PACKS * self.crew.size
        for done in self.crew.map(lambda pack: self._compute(pack, pooling), self._packs(windows), buffersize=ahead):
            waiting |= done
            while place in waiting:
                yield waiting.pop(place)
                place += 1

    def _packs(self, windows: Iterator[Window]) -> Iterator[list[Window]]:
        """Longest first, so that workers finish together and a GPU pads little. Each worker gets as many packs."""
        while block := _take(windows, SORTED_PACKS * self.pack_frames * self.crew.size):
            rest = iter(sorted(block, key=lambda window: -window.frames))
            left = sum(window.frames for window in block)
            for packs in range(math.ceil(left / self.pack_frames / self.crew.size) * self.crew.size, 0, -1):
                if pack := _take(rest, left / packs):
                    left -= sum(window.frames for window in pack)
                    yield pack

    def _compute(self, pack: list[Window], pooling: Pooling[Any]) -> dict[int, tuple[int, Any]]:
        frames = sum(window.frames for window in pack)
        # A pack that was planned before memory ran short is halved without being tried.
        if frames - pack[-1].frames <= self.pack_frames:
            try:
                with torch.inference_mode(), full_precision():
                    parts = pooling.reduce(self.network([window.samples for window in pack]))
                return {window.place: (window.recording, part) for window, part in zip(pack, parts, strict=True)}
            except torch.OutOfMemoryError:
                if len(pack) == 1:
                    raise EncoderError(f"{self.device} has too little free memory to encode one recording.") from None
                self.pack_frames = max(1, min(self.pack_frames, frames // 2))
        # Outside the handler, whose traceback would keep the failed pack's tensors alive.
        middle = len(pack) // 2
        return self._compute(pack[:middle], pooling) | self._compute(pack[middle:], pooling)


def _take(windows: Iterator[Window], frames: float) -> list[Window]:
    taken: list[Window] = []
    while frames > 0 and (window := next(windows, None)):
        taken.append(window)
        frames -= window.frames
    return taken
