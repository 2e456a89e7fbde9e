"""From phone tokens to a speaker's profile: nine d' values, and two measures of how one phone runs into the next."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from speechgrade.core.metrics import Floats
from speechgrade.core.phonology.phones import CONSONANT_CONTRASTS, CONTRASTS

D_PRIMES = tuple(f"dprime_{name}" for name in CONTRASTS)
FEATURES = (*D_PRIMES, "boundary_sharpness", "cross_position_cosine")
LEAST_TOKENS = 5
LEAST_CONSONANT_CONTRASTS = 3
DRAWS = 200


@dataclass(frozen=True)
class Tokens:
    """One recording's phones, in order."""

    vectors: NDArray[np.float32]
    sides: NDArray[np.int8]
    """(tokens, contrasts)"""


@dataclass(frozen=True)
class ClassSums:
    """All that the directions need of some speakers. One speaker's can be taken out of everyone's."""

    sums: Floats
    """(2, contrasts, hidden): the positive classes', then the negative's."""
    counts: Floats

    @classmethod
    def of(cls, recordings: Sequence[Tokens]) -> Self:
        vectors, sides = _joined(recordings)
        members = np.stack([sides.T > 0, sides.T < 0]).astype(np.float64)
        return cls(members @ vectors, members.sum(2))

    def plus(self, other: "ClassSums", sign: int = 1) -> "ClassSums":
        return ClassSums(self.sums + sign * other.sums, self.counts + sign * other.counts)

    def directions(self) -> Floats:
        """Unit vectors from each negative class's mean to the positive's. NaN where a class has too few tokens."""
        means = self.sums / np.where(self.counts >= LEAST_TOKENS, self.counts, np.nan)[..., None]
        gaps = means[0] - means[1]
        lengths = np.linalg.norm(gaps, axis=1, keepdims=True)
        return np.asarray(gaps / np.where(lengths > 0, lengths, np.nan))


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


def _mean(values: Floats) -> float:
    return float(values.mean()) if len(values) else np.nan
