"""Brings the cache up to date for a set of recordings."""

import math
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import torch

from speechgrade.core.audio import Waveform
from speechgrade.core.cache import Cache
from speechgrade.core.cluster import CLUSTER, Cluster
from speechgrade.core.encoders.encoder import Encoder
from speechgrade.core.encoders.pooling import Array
from speechgrade.core.encoders.spec import FeatureSpec
from speechgrade.core.errors import DataError
from speechgrade.core.parallel import threaded_map
from speechgrade.core.progress import progress, say
from speechgrade.core.recordings import Recording

# The most work that a kill or a full disk can lose, and the most rows held in memory.
COMMIT_SECONDS = 5
COMMIT_ROWS = 4096
# The most recordings in one of a cluster's tasks.
CPU_TASK, GPU_TASK = 64, 1024


def extract(encoder: Encoder, recordings: Iterable[Recording], cache: Cache) -> int:
    """Encode the audio that the cache lacks, every layer in one pass. Returns how many recordings that was."""
    distinct = {recording.audio: recording for recording in recordings}

    def compute(keys: list[str]) -> Iterable[Array]:
        new, cluster = [distinct[key] for key in keys], CLUSTER.get()
        return _on_cluster(cluster, encoder, new) if cluster else encoder.stream(waveforms(new))

    return fill(encoder, list(distinct), cache, compute)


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


def _on_cluster(cluster: Cluster, encoder: Encoder, recordings: list[Recording]) -> Iterator[Array]:
    """Workers read the files themselves. They fetch a hub's model by its commit, and share any other's folder."""
    source, revision = encoder.name, "main"
    if checkpoint := encoder.checkpoint:
        folder = checkpoint.trained.parent if checkpoint.trained else checkpoint.folder
        source, revision = (source, checkpoint.revision) if checkpoint.revision else (str(folder.resolve()), revision)
    workers, most = (cluster.gpus, GPU_TASK) if cluster.gpus else (cluster.cores, CPU_TASK)
    size = min(most, math.ceil(len(recordings) / workers / 8))
    tasks = (
        [replace(each, file=each.file.absolute()) for each in recordings[first : first + size]]
        for first in range(0, len(recordings), size)
    )
    for rows in cluster.map(partial(_encode, source, revision, tuple(encoder.specs)), tasks, gpu=cluster.gpus > 0):
        yield from rows


def _encode(source: str, revision: str, specs: tuple[FeatureSpec, ...], recordings: list[Recording]) -> Array:
    if absent := next((each.file for each in recordings if not each.file.is_file()), None):
        raise DataError(f"{absent} is not on {socket.gethostname()}. Every worker needs the audio at the same path.")
    return np.stack(list(_workers_encoder(source, revision, specs).stream(map(Recording.waveform, recordings))))


@lru_cache(maxsize=1)
def _workers_encoder(source: str, revision: str, specs: tuple[FeatureSpec, ...]) -> Encoder:
    say(f"Loading encoder {source}.")
    torch.set_num_threads(1)
    return Encoder.of(source, specs, revision)
