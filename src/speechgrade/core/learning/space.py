"""Standardisation, layer weights and exact PCA, all from the patients' inner products.

There are far more features than patients, so a training subset costs one small matrix, which every classifier shares.
"""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from speechgrade.core.learning.classifier import Features
from speechgrade.core.metrics import Floats
from speechgrade.core.parallel import cores

Mask = NDArray[np.bool_]

# Columns standardised at a time, so that they stay in the processor's cache.
BLOCK = 1024
# Blocks in a thread's job. It is fixed, so that rounding does not depend on the number of cores.
BLOCKS_A_JOB = 7
EPSILON = np.finfo(np.float64).eps


def standardise(features: Features, train: Mask) -> tuple[Floats, Floats, Floats]:
    """Every row, scaled as the `train` rows say. Also the mean that was taken off, and the gain that was applied."""
    count = train.sum()
    share, standard = train / count, features.astype(np.float64)
    mean = share @ standard
    standard -= mean
    gain = _gain(share @ np.square(standard), mean, count)
    standard *= gain
    return standard, mean, gain


def inner_products(features: Features, trains: Mask, pool: Executor, wanted: Mask | None = None) -> Floats:
    """(subsets, rows, rows): of every row with every other, after each subset of `trains` has standardised them.

    A row that a subset has not `wanted` costs nothing, and its products mean nothing.
    """
    counts, rows = trains.sum(1, keepdims=True), len(features)
    shares = trains / counts
    places = [*map(np.flatnonzero, np.ones_like(trains) if wanted is None else wanted)]

    def part(first: int) -> Floats:
        sums = [np.zeros((len(own),) * 2) for own in places]
        for start in range(first, min(first + BLOCK * BLOCKS_A_JOB, features.shape[1]), BLOCK):
            block = features[:, start : start + BLOCK].astype(np.float64)
            # Any origin near the data will do. It cancels below, and keeps the sums from losing digits.
            block -= (origin := block.mean(0))
            means, squares = shares @ block, shares @ np.square(block)
            variances = squares - np.square(means)
            gains = _gain(variances * (variances > 4 * counts * EPSILON * squares), means + origin, counts)
            room = np.empty_like(block)
            for total, gain, own in zip(sums, gains, places, strict=True):
                scaled = np.multiply(block if len(own) == rows else block[own], gain, out=room[: len(own)])
                total += scaled @ scaled.T
        products = np.zeros((len(trains), rows, rows))
        for whole, total, own in zip(products, sums, places, strict=True):
            whole[np.ix_(own, own)] = total
        return products

    products = np.asarray(sum(pool.map(part, range(0, features.shape[1], BLOCK * BLOCKS_A_JOB), buffersize=cores())))
    # Taking a subset's mean off every row is cheaper here, where a row is short.
    products -= products @ shares[:, :, None]
    products -= shares[:, None] @ products
    return products


def _gain(variance: Floats, mean: Floats, count: NDArray[Any] | np.int64) -> Floats:
    """A feature that varies by no more than rounding says nothing about the training rows, and gets no weight."""
    varies = variance > (count * mean * EPSILON) ** 2
    return np.asarray(np.divide(1, np.sqrt(variance), out=np.zeros_like(variance), where=varies))


def layer_weights(products: Sequence[Floats], train: Mask, targets: Floats) -> Floats:
    """Each layer's share: its squared kernel alignment with the training rows' `targets`.

    That is the cosine between two tables of pairs of patients: how alike they sound, and how alike they are graded.
    """
    centred = targets - targets.mean(0)
    alignments = []
    for each in products:
        pairs = each[train][:, train]
        # A patient's likeness to themself would make every layer look informative.
        np.fill_diagonal(pairs, 0)
        alignments.append((centred * (pairs @ centred)).sum() / max(float(np.linalg.norm(pairs)), EPSILON))
    weights = np.square(np.maximum(alignments, 0))
    return weights / weights.sum() if weights.any() else np.full(len(products), 1 / len(products))


@dataclass
class Space:
    """The patients, as one training subset sees them."""

    products: Floats
    train: Mask
    kept: dict[Any, Any] = field(default_factory=dict)
    """What one fit leaves for the next."""

    @cached_property
    def with_train(self) -> Floats:
        return self.products[:, self.train]

    @cached_property
    def lengths(self) -> Floats:
        return np.sqrt(self.products.diagonal())

    def components(self, count: int) -> Floats:
        """The leading principal components as weighted sums of the training rows: (rows, count).

        Where those rows span fewer directions, the others are zero, which a classifier ignores.
        """
        return np.pad(self._directions[:, :count], ((0, 0), (0, max(count - self._directions.shape[1], 0))))

    @cached_property
    def _directions(self) -> Floats:
        values, vectors = np.linalg.eigh(self.with_train[self.train])
        real = values > max(values[-1], 0) * 1e-12
        values, vectors = values[real][::-1], vectors[:, real][:, ::-1]
        # An eigenvector's sign is arbitrary, and a model's hash must not be.
        signs = np.sign(vectors[np.abs(vectors).argmax(0), np.arange(len(values))])
        return np.asarray(vectors * signs / np.sqrt(values))
