"""The losses of the paper's section III-C, over a batch of unit vectors."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from speechgrade.core.contrastive.settings import Recipe


class Batch(NamedTuple):
    """Codes for each row. `grade` counts up from the healthiest; for the binary loss it is 0 or 1."""

    grade: Tensor
    speaker: Tensor
    language: Tensor


def binary(z: Tensor, batch: Batch, recipe: Recipe) -> Tensor:
    alike = _same(batch.grade)
    return _info_nce(z, _positives(alike, batch), (~alike).float(), recipe.temperature)


def boundary(z: Tensor, batch: Batch, recipe: Recipe) -> Tensor:
    """Positives share a grade and a language. Neighbouring grades of disorder are hard negatives."""
    alike, disordered = _same(batch.grade), batch.grade > 0
    hard = (_steps(batch) == 1) & disordered[:, None] & disordered
    weights = torch.where(hard, recipe.hard_negative_weight, (~alike).float())
    return _info_nce(z, _positives(alike & _same(batch.language), batch), weights, recipe.temperature)


def ordinal(z: Tensor, batch: Batch, recipe: Recipe) -> Tensor:
    """The mean hinge of all triplets, in squared distance. A grade further off must lie further away."""
    steps, distances = _steps(batch), 2 - 2 * z @ z.T
    anchors, positives = _positives(steps == 0, batch).nonzero(as_tuple=True)
    margins, negatives = torch.where(steps == 1, *recipe.margins), (steps > 0)[anchors]
    hinges = F.relu(distances[anchors, positives, None] + (margins - distances)[anchors])
    return (hinges * negatives).sum() / negatives.sum().clamp(min=1)


def cross_lingual(z: Tensor, batch: Batch, recipe: Recipe) -> Tensor:
    """Positives share a grade, but not a language. The ordinal loss keeps the grades in order."""
    alike = _same(batch.grade)
    positives = _positives(alike & ~_same(batch.language), batch)
    return _info_nce(z, positives, (~alike).float(), recipe.temperature) + ordinal(z, batch, recipe)


LOSSES = {"binary": binary, "boundary": boundary, "ordinal": ordinal, "cross_lingual": cross_lingual}


def _info_nce(z: Tensor, positives: Tensor, weights: Tensor, temperature: float) -> Tensor:
    """Each positive against its anchor's weighted negatives. The mean is over positives, then over anchors."""
    usable = positives.any(1) & weights.any(1)
    logits, positives, weights = (z @ z.T / temperature)[usable], positives[usable], weights[usable]
    others = (logits + weights.log()).masked_fill(weights == 0, -math.inf).logsumexp(1, keepdim=True)
    return ((F.softplus(others - logits) * positives).sum(1) / positives.sum(1)).sum() / max(len(logits), 1)


def _positives(candidates: Tensor, batch: Batch) -> Tensor:
    """Other speakers' rows where there are any: a speaker's own would teach the voice, and not the disorder."""
    others = candidates & ~_same(batch.speaker)
    own = candidates & ~torch.eye(len(candidates), dtype=torch.bool, device=candidates.device)
    return torch.where(others.any(1, keepdim=True), others, own)


def _same(codes: Tensor) -> Tensor:
    return codes[:, None] == codes


def _steps(batch: Batch) -> Tensor:
    return (batch.grade[:, None] - batch.grade).abs()
