"""Brings the cache up to date for a set of recordings."""

import time
from collections.abc import Callable, Iterable, Iterator

from speechgrade.core.audio import Waveform
from speechgrade.core.cache import Cache
from speechgrade.core.encoders.encoder import Encoder
from speechgrade.core.encoders.pooling import Array
from speechgrade.core.parallel import threaded_map
from speechgrade.core.progress import progress
from speechgrade.core.recordings import Recording

# The most work that a kill or a full disk can lose, and the most rows held in memory.
COMMIT_SECONDS = 5
COMMIT_ROWS = 4096


def extract(encoder: Encoder, recordings: Iterable[Recording], cache: Cache) -> int:
    """Encode the audio that the cache lacks, every layer in one pass. Returns how many recordings that was."""
    distinct = {recording.audio: recording for recording in recordings}
    return fill(encoder, list(distinct), cache, lambda keys: encoder.stream(waveforms(distinct[key] for key in keys)))


def fill(encoder: Encoder, audio: Iterable[str], cache: Cache, compute: Callable[[list[str]], Iterable[Array]]) -> int:
    versions = [spec.version for spec in encoder.specs]
    new = [key for key in dict.fromkeys(audio) if any(cache.embedding(version, key) is None for version in versions)]
    if not new:
        return 0

    def length(key: str) -> int:
        return probe.samples if (probe := cache.probe(key)) else 0

    # The encoder sorts only what it has read ahead. Sorting everything spares a GPU nearly all of its padding.
    new.sort(key=length, reverse=True)
    done = zip(new, progress(compute(new), "Embedding", len(new), "recordings"), strict=True)
    store(cache, ((version, key, row) for key, layers in done for version, row in zip(versions, layers, strict=True)))
    return len(new)


def store(cache: Cache, embeddings: Iterable[tuple[str, str, Array]]) -> None:
    """Add (version, key, array) rows as they come, committing often."""
    rows, committed = [], time.monotonic()
    for row in embeddings:
        rows.append(row)
        if len(rows) >= COMMIT_ROWS or time.monotonic() - committed > COMMIT_SECONDS:
            cache.add_embeddings(rows)
            rows, committed = [], time.monotonic()
    cache.add_embeddings(rows)


def waveforms(recordings: Iterable[Recording]) -> Iterator[Waveform]:
    return threaded_map(Recording.waveform, recordings)
