"""Batches in which every grade has an equal share, and every row has a positive."""

import math
from collections.abc import Iterator, Sequence
from itertools import cycle, islice

import numpy as np
import pandas as pd

from speechgrade.core.metrics import Codes


def epoch(stage: str, rows: pd.DataFrame, size: int, rng: np.random.Generator) -> Codes:
    """(batches, size) places in `rows`, which have `grade`, `patient` and `language`: as many as there are rows.

    Rows come in pairs of one grade. Speakers take turns, so that one who said more does not count for more. A pair
    shares its language for the boundary loss. For the cross-lingual loss, the languages take turns too.
    """
    rows = rows.reset_index(drop=True)
    grades = cycle([_pairs(stage, own, rng) for _, own in rows.groupby("grade")])
    total = math.ceil(len(rows) / size) * size
    places = (place for pairs in grades for place in next(pairs))
    return np.fromiter(islice(places, total), np.intp).reshape(-1, size)


def _pairs(stage: str, rows: pd.DataFrame, rng: np.random.Generator) -> Iterator[tuple[int, int]]:
    groups = [own for _, own in rows.groupby("language")] if stage in ("boundary", "cross_lingual") else [rows]
    streams = [_by_turns(own, rng) for own in groups]
    if stage == "cross_lingual":
        turns = cycle([streams[index] for index in rng.permutation(len(streams))])
        while True:
            yield next(next(turns)), next(next(turns))
    shares = [stream for stream, own in zip(streams, groups, strict=True) for _ in own["patient"].unique()]
    for stream in _reshuffled(shares, rng):
        yield next(stream), next(stream)


def _by_turns(rows: pd.DataFrame, rng: np.random.Generator) -> Iterator[int]:
    speakers = [_reshuffled(own.tolist(), rng) for own in rows.groupby("patient").groups.values()]
    return map(next, _reshuffled(speakers, rng))


def _reshuffled[T](items: Sequence[T], rng: np.random.Generator) -> Iterator[T]:
    """All the items, again and again. None comes twice in a row, unless it is the only one."""
    last = -1
    while True:
        order = rng.permutation(len(items)).tolist()
        order = order[::-1] if order[0] == last else order
        last = order[-1]
        yield from (items[index] for index in order)
