"""A trained encoder's head: from a recording's mean frame to a vector on the unit sphere."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from speechgrade.core.arithmetic import full_precision
from speechgrade.core.encoders.checkpoint import Checkpoint
from speechgrade.core.encoders.pooling import Array, Statistics
from speechgrade.core.encoders.weights import Weights

INNER, WIDTH = 512, 256
POOLING = "mean, projection head, unit norm"


def initial(hidden: int, seed: int) -> dict[str, Tensor]:
    """As torch initialises a linear layer, but with no biases."""
    generator, tensors = torch.Generator().manual_seed(seed), {}
    for name, shape in (("head.expand", (INNER, hidden)), ("head.contract", (WIDTH, INNER))):
        tensors[f"{name}.weight"] = (2 * torch.rand(shape, generator=generator) - 1) * shape[1] ** -0.5
        tensors[f"{name}.bias"] = torch.zeros(shape[0])
    return tensors


def project(means: Tensor, weights: Weights, dropout: float = 0) -> Tensor:
    inner = F.dropout(F.gelu(F.linear(means, *weights.pair("head.expand"))), dropout)
    return F.normalize(F.linear(inner, *weights.pair("head.contract")), dim=-1)


class Projected(Statistics):
    """(1, 256)"""

    def __init__(self, checkpoint: Checkpoint) -> None:
        every = Weights.load(checkpoint)
        self.weights = Weights(every.name, {name: every[name] for name in every.tensors if name.startswith("head.")})

    def join(self, parts: Sequence[tuple[int, Array]]) -> Array:
        means = np.split(super().join(parts), 2, axis=1)[0]
        with full_precision():
            return project(torch.from_numpy(means), self.weights).numpy()
