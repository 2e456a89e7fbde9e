"""Each loss against a literal version of the paper's words."""

import math
from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from speechgrade.core.contrastive.losses import LOSSES, Batch
from speechgrade.core.contrastive.settings import Recipe

batches = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4), st.integers(0, 2)), min_size=2, max_size=12)


def mean(values):
    return sum(values) / len(values) if values else 0


def positives(rows, anchor, wanted):
    found = [i for i, row in enumerate(rows) if i != anchor and row[0] == rows[anchor][0] and wanted(rows[anchor], row)]
    return [i for i in found if rows[i][1] != rows[anchor][1]] or found


def info_nce(z, rows, wanted, weight=lambda *_: 1):
    losses = []
    for a, anchor in enumerate(rows):
        odds = [math.exp(float(z[a] @ other) / 0.07) for other in z]
        negatives = sum(weight(anchor[0], row[0]) * odds[n] for n, row in enumerate(rows) if row[0] != anchor[0])
        if negatives and (own := positives(rows, a, wanted)):
            losses.append(mean([-math.log(odds[p] / (odds[p] + negatives)) for p in own]))
    return mean(losses)


def triplets(z, rows):
    hinges = []
    for a, n in product(range(len(rows)), repeat=2):
        for p in positives(rows, a, lambda *_: True) if (steps := abs(rows[a][0] - rows[n][0])) else []:
            gap = float((z[a] - z[p]).square().sum() - (z[a] - z[n]).square().sum())
            hinges.append(max(0, gap + (0.2 if steps == 1 else 0.4)))
    return mean(hinges)


LITERAL = {
    "binary": lambda z, rows: info_nce(z, rows, lambda *_: True),
    "boundary": lambda z, rows: info_nce(
        z, rows, lambda a, b: a[2] == b[2], lambda *pair: 3 if set(pair) in ({1, 2}, {2, 3}) else 1
    ),
    "ordinal": triplets,
    "cross_lingual": lambda z, rows: info_nce(z, rows, lambda a, b: a[2] != b[2]) + triplets(z, rows),
}


@pytest.mark.parametrize("stage", LOSSES)
@given(batches)
def test_a_loss_equals_its_literal_version_and_has_finite_gradients(stage, rows):
    z = torch.randn(len(rows), 5, dtype=torch.float64, generator=torch.Generator().manual_seed(len(rows)))
    z = torch.nn.functional.normalize(z).requires_grad_()
    loss = LOSSES[stage](z, Batch(*torch.tensor(rows).T), Recipe())
    assert loss.item() == pytest.approx(LITERAL[stage](z.detach(), rows), abs=1e-6)
    assert torch.autograd.grad(loss, z)[0].isfinite().all()
