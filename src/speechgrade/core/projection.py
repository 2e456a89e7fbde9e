"""Standardisation and exact PCA for far more features than patients."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from speechgrade.core.metrics import Floats

Features = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]

# Columns standardised at a time, so that they stay in the processor's cache.
BLOCK = 2048
EPSILON = np.finfo(np.float64).eps


@dataclass(frozen=True)
class Projection:
    mean: Features
    scale: Features
    components: Features
    """(components, features)"""

    def transform(self, features: Features) -> Floats:
        return np.asarray(((features.astype(np.float64) - self.mean) / self.scale) @ self.components.T, np.float64)


def principal_scores(features: Features, train: Mask, components: int) -> Floats:
    """Every row's scores, on the leading components of the `train` rows after their own standardisation.

    They come exactly from the rows' inner products, so the components themselves are never formed. Where the training
    rows span fewer directions than asked for, the other scores are zero, which a classifier ignores.
    """
    products = _inner_products(features, train)
    return products @ _coefficients(products[train], components)


def fit_projection(features: Features, components: int) -> Projection:
    wide = features.astype(np.float64)
    mean, scale = _moments(wide)
    standard = (wide - mean) / scale
    return Projection(mean, scale, _coefficients(standard @ standard.T, components).T @ standard)


def _moments(train: Floats) -> tuple[Floats, Floats]:
    mean, variance = train.mean(0), train.var(0)
    # As in scikit-learn, a feature that varies by no more than rounding is left unscaled.
    constant = variance <= len(train) * EPSILON * variance + (len(train) * mean * EPSILON) ** 2
    return mean, np.where(constant, 1.0, np.sqrt(variance))


def _inner_products(features: Features, train: Mask) -> Floats:
    """Of every standardised row with every standardised training row."""
    products = np.zeros((len(features), len(features)))
    for first in range(0, features.shape[1], BLOCK):
        block = features[:, first : first + BLOCK].astype(np.float64)
        mean, scale = _moments(block[train])
        block -= mean
        block /= scale
        products += block @ block.T
    return products[:, train]


def _coefficients(gram: Floats, components: int) -> Floats:
    """Each component as a weighted sum of the training rows: (rows, components)."""
    values, vectors = np.linalg.eigh(gram)
    values, vectors = values[::-1][:components], vectors[:, ::-1][:, :components]
    rank = int((values > max(values[0], 0) * 1e-12).sum())
    values, vectors = values[:rank], vectors[:, :rank]
    # An eigenvector's sign is arbitrary, and a model's hash must not be.
    signs = np.sign(vectors[np.abs(vectors).argmax(0), np.arange(rank)])
    return np.pad(vectors * signs / np.sqrt(values), ((0, 0), (0, components - rank)))
