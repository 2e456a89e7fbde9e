"""Feeds a stream of recordings through a network in packs, on every core or on a GPU."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from itertools import groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from speechgrade.core.audio import Waveform
from speechgrade.core.encoders.geometry import Geometry
from speechgrade.core.encoders.pooling import Array, Pooling
from speechgrade.core.errors import EncoderError
from speechgrade.core.parallel import ordered_map

Network = Callable[[Sequence[Waveform]], list[Tensor]]
"""Gives each waveform's (layers, frames, hidden) states."""

CPU_PACK_FRAMES = 240
GPU_PACK_FRAMES = 16_000


class Window(NamedTuple):
    recording: int
    samples: Waveform
    frames: int


class Runner:
    """On a CPU each core works on a pack of its own, so no core waits for another or for Python.

    Every operation then runs on one thread, and its rounding does not depend on the number of cores.
    """

    def __init__(self, build: Callable[[], Network], geometry: Geometry, device: torch.device) -> None:
        self.geometry, self.device = geometry, device
        cpu = device.type == "cpu"
        self.pack_frames = CPU_PACK_FRAMES if cpu else GPU_PACK_FRAMES
        self.workers = torch.get_num_threads() if cpu else 1
        self.pool = _single_threaded_workers(self.workers)
        # How oneDNN lays out weights depends on the threads that it sees.
        self.network = self.pool.submit(build).result()

    def run(self, waveforms: Iterable[Waveform], pooling: Pooling[Any]) -> Iterator[Array]:
        """Each recording's pooled result, in order."""
        windows = (
            Window(index, samples, self.geometry.frames(len(samples)))
            for index, waveform in enumerate(waveforms)
            for samples in self.geometry.windows(waveform)
        )
        packs = ordered_map(
            self.pool, lambda pack: self._compute(pack, pooling), self._packs(windows), 4 * self.workers
        )
        for _, parts in groupby((part for pack in packs for part in pack), key=itemgetter(0)):
            yield pooling.join([part for _, part in parts])

    def _packs(self, windows: Iterator[Window]) -> Iterator[list[Window]]:
        """Packs of about `pack_frames`, in rounds of one a worker, so that a short job is shared out evenly too."""
        while round_ := _take(windows, self.pack_frames * self.workers):
            rest, left = iter(round_), sum(window.frames for window in round_)
            for workers in range(self.workers, 0, -1):
                if pack := _take(rest, left / workers):
                    left -= sum(window.frames for window in pack)
                    yield pack

    def _compute(self, pack: list[Window], pooling: Pooling[Any]) -> list[tuple[int, Any]]:
        try:
            with torch.inference_mode(), self._full_precision():
                parts = pooling.reduce(self.network([window.samples for window in pack]))
            return [(window.recording, part) for window, part in zip(pack, parts, strict=True)]
        except torch.OutOfMemoryError:
            if len(pack) == 1:
                raise EncoderError(f"{self.device} has too little free memory to encode one recording.") from None
        # Outside the handler, whose traceback would keep the failed pack's tensors alive.
        self.pack_frames = max(1, min(self.pack_frames, sum(window.frames for window in pack) // 2))
        middle = len(pack) // 2
        return self._compute(pack[:middle], pooling) + self._compute(pack[middle:], pooling)

    def _full_precision(self) -> AbstractContextManager[object]:
        # cuDNN rounds float32 convolutions to 10 bits unless it is told not to.
        if self.device.type == "cuda":
            return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
        return nullcontext()


def _take(windows: Iterator[Window], frames: float) -> list[Window]:
    taken: list[Window] = []
    while frames > 0 and (more := list(islice(windows, 1))):
        taken += more
        frames -= more[0].frames
    return taken


def _single_threaded_workers(count: int) -> ThreadPoolExecutor:
    """torch keeps a thread count for each thread, but the last one set is also what new threads start with."""
    original = torch.get_num_threads()
    started = threading.Barrier(count)

    def limit(_: int) -> None:
        torch.get_num_threads()  # Takes the starting value now, which would otherwise overwrite ours later.
        torch.set_num_threads(1)
        started.wait()

    pool = ThreadPoolExecutor(count, thread_name_prefix="encoder")
    list(pool.map(limit, range(count)))
    torch.set_num_threads(original)
    return pool
