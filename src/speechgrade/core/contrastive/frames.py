"""The frozen layers' output. It never changes, so it is computed once and kept, as far as a disk budget allows."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from speechgrade.core.cache import Cache
from speechgrade.core.encoders.encoder import Encoder
from speechgrade.core.encoders.pooling import Array
from speechgrade.core.extraction import store, waveforms
from speechgrade.core.progress import progress
from speechgrade.core.recordings import Recording

# SQLite's own bytes: a share of each row's, a page or so a row, and the empty tables.
OVERHEAD, ROW_BYTES, EMPTY_BYTES = 1.002, 4608, 65_536


@dataclass(frozen=True)
class FrameStore:
    """Frames are kept in full precision, so a result is the same whatever the budget."""

    encoder: Encoder
    """Of the last frozen layer."""
    recordings: Mapping[str, Recording]
    """By audio, with those that are needed most often first."""
    folder: Path

    def fill(self, samples: Mapping[str, int], budget: float) -> int:
        """Keep the first recordings that fit in `budget` bytes, and no others. Returns how many that is."""
        wanted, size = [], float(EMPTY_BYTES)
        for key in self.recordings:
            values = self.encoder.geometry.frames(samples[key]) * self.encoder.hidden_size
            if (size := size + math.ceil(4 * values * OVERHEAD) + ROW_BYTES) > budget:
                break
            wanted.append(key)
        with Cache(self.folder) as cache:
            new = sorted(set(wanted) - cache.keep_only(self._version, wanted), key=samples.__getitem__, reverse=True)
            done = zip(new, progress(self._compute(new), "Frozen layers", len(new), "recordings"), strict=True)
            store(cache, ((self._version, key, frames) for key, frames in done))
        return len(wanted)

    def get(self, keys: Sequence[str]) -> list[Array]:
        """Each recording's (frames, hidden). What is not kept, or is damaged, is computed now."""
        with Cache(self.folder) as cache:
            kept = {key: row for key in keys if (row := cache.embedding(self._version, key)) is not None}
        absent = [key for key in dict.fromkeys(keys) if key not in kept]
        kept |= dict(zip(absent, self._compute(absent), strict=True))
        return [kept[key].reshape(-1, self.encoder.hidden_size) for key in keys]

    @property
    def _version(self) -> str:
        return f"{self.encoder.specs[0].version} frames"

    def _compute(self, keys: Iterable[str]) -> Iterator[Array]:
        recordings = [self.recordings[key] for key in keys]
        return self.encoder.frames(waveforms(recordings)) if recordings else iter(())
