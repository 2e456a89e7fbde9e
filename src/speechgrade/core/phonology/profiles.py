"""From phone tokens to a speaker's profile: nine d' values, and two measures of how one phone runs into the next."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from speechgrade.core.metrics import Floats
from speechgrade.core.phonology.phones import CONSONANT_CONTRASTS, CONTRASTS

D_PRIMES = tuple(f"dprime_{name}" for name in CONTRASTS)
FEATURES = (*D_PRIMES, "boundary_sharpness", "cross_position_cosine")
LEAST_TOKENS = 5
LEAST_CONSONANT_CONTRASTS = 3
DRAWS = 200

Directions = Literal["discriminant", "means"]


@dataclass(frozen=True)
class Tokens:
    """One recording's phones, in order."""

    vectors: NDArray[np.float32]
    sides: NDArray[np.int8]
    """(tokens, contrasts)"""


@dataclass(frozen=True)
class ClassSums:
    """All that the directions need of some speakers."""

    counts: Floats
    """(2, contrasts): of the positive classes, then of the negative."""
    sums: Floats
    products: Floats

    @classmethod
    def of(cls, recordings: Sequence[Tokens]) -> Self:
        vectors, sides = _joined(recordings)
        members, hidden = _members(sides), vectors.shape[1]
        products = np.empty((*members.shape[:2], hidden, hidden))
        for place in np.ndindex(members.shape[:2]):
            own = vectors[members[place]]
            np.matmul(own.T, own, out=products[place])
        return cls(members.sum(2, dtype=np.float64), members @ vectors, products)

    def __add__(self, other: ClassSums) -> ClassSums:
        return ClassSums(self.counts + other.counts, self.sums + other.sums, self.products + other.products)

    def directions(self, kind: Directions, without: Sequence[Tokens] = ()) -> Floats:
        """A unit vector for each contrast, or NaN where a class has too few tokens. `without` were among them.

        `means` points from the negative class's mean to the positive's. `discriminant` turns that away from whatever
        varies within the classes, such as the neighbouring phones, by their covariance shrunk halfway to a sphere.
        """
        found = np.full(self.sums.shape[1:], np.nan)
        vectors, sides = _joined(without) if without else (found[:0], np.empty((0, len(found)), np.int8))
        members = _members(sides)
        left, sums = self.counts - members.sum(2), self.sums - members @ vectors
        for contrast in np.flatnonzero((left >= LEAST_TOKENS).all(0)):
            counts, own = left[:, contrast], members[:, contrast]
            means = sums[:, contrast] / counts[:, None]
            if not (gap := means[0] - means[1]).any():
                continue
            if kind == "discriminant":
                taken = np.vstack([means, *(vectors[own[side]] / np.sqrt(counts[side]) for side in (0, 1))])
                spread = np.einsum("s,sij->ij", 1 / counts, self.products[:, contrast])
                spread -= taken.T @ taken
                spread[np.diag_indices_from(spread)] += spread.diagonal().mean() + 1e-12
                gap = np.linalg.solve(spread, gap)
            found[contrast] = gap / np.linalg.norm(gap)
        return found


def profile(recordings: Sequence[Tokens], directions: Floats, fixed_count: int | None = None) -> dict[str, float]:
    """The features and their `consonant_mean`. One that cannot be had is NaN."""
    vectors, sides = _joined(recordings)
    along = vectors @ directions.T
    values = [d_prime(x[side > 0], x[side < 0], fixed_count) for x, side in zip(along.T, sides.T, strict=True)]
    units = (each.vectors / np.linalg.norm(each.vectors, axis=1, keepdims=True).clip(1e-30) for each in recordings)
    # Between consecutive tokens of one recording.
    cosines = [(unit[1:] * unit[:-1]).sum(1, dtype=np.float64) for unit in units]
    values += [_mean(np.concatenate(cosines)), _mean(np.concatenate([(each[1:] + each[:-1]) / 2 for each in cosines]))]
    consonants = [value for value in values[: len(CONSONANT_CONTRASTS)] if np.isfinite(value)]
    mean = np.mean(consonants) if len(consonants) >= LEAST_CONSONANT_CONTRASTS else np.nan
    return dict(zip(FEATURES, values, strict=True)) | {"consonant_mean": float(mean)}


def d_prime(positive: Floats, negative: Floats, fixed_count: int | None = None) -> float:
    """With `fixed_count`, its mean over draws of that many tokens a side, so that no speaker gains by saying less.

    >>> d_prime(np.array([1.0, 3] * 3), np.array([-1.0, 1] * 3))
    2.0
    """
    if min(len(positive), len(negative)) < (fixed_count or LEAST_TOKENS):
        return np.nan
    if fixed_count:
        rng = np.random.default_rng(0)
        positive, negative = (
            rng.permuted(np.tile(np.sort(side), (DRAWS, 1)), axis=1)[:, :fixed_count] for side in (positive, negative)
        )
    spread = np.sqrt((positive.var(-1) + negative.var(-1)) / 2)
    return float(np.mean(np.abs(positive.mean(-1) - negative.mean(-1)) / np.where(spread > 0, spread, np.nan)))


def _joined(recordings: Sequence[Tokens]) -> tuple[Floats, NDArray[np.int8]]:
    vectors = np.concatenate([each.vectors for each in recordings], dtype=np.float64)
    return vectors, np.concatenate([each.sides for each in recordings])


def _members(sides: NDArray[np.int8]) -> NDArray[np.bool_]:
    """(2, contrasts, tokens)"""
    return np.stack([sides.T > 0, sides.T < 0])


def _mean(values: Floats) -> float:
    return float(values.mean()) if len(values) else np.nan
