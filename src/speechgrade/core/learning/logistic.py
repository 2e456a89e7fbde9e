"""scikit-learn's penalised logistic regression, solved to its optimum by Newton's method.

Principal scores differ widely in scale. On them L-BFGS takes hundreds of steps, and where it stops depends on rounding.
"""

from functools import cache

import numpy as np
from scipy.linalg import helmert

from speechgrade.core.metrics import Codes, Floats

MAX_STEPS = 200


def fit_logistic(scores: Floats, y: Codes, C: float, class_weight: str | None) -> tuple[Floats, Floats]:
    """The (labels, scores) coefficients and the intercepts. Every label from 0 up must occur."""
    counts, (rows, width) = np.bincount(y), scores.shape
    weights = C * (rows / len(counts) / counts[y] if class_weight == "balanced" else np.ones(rows))
    basis, x, truth = _basis(len(counts)), np.hstack([scores, np.ones((rows, 1))]), np.eye(len(counts))[y]
    size = len(basis)
    penalised = np.tile(np.append(np.ones(width), 0), (size, 1))
    ridge, pairs = np.diag(penalised.ravel() + 1e-12), (basis[:, None] * basis).reshape(size**2, -1)

    def evaluate(values: Floats) -> tuple[float, Floats]:
        logits = x @ (values.T @ basis)
        logits -= logits.max(1, keepdims=True)
        odds = np.exp(logits)
        total = odds.sum(1)
        loss = weights @ (np.log(total) - logits[np.arange(rows), y]) + np.square(values[:, :-1]).sum() / 2
        return float(loss), odds / total[:, None]

    values = np.zeros((size, width + 1))
    loss, chances = evaluate(values)
    for _ in range(MAX_STEPS):
        gradient = (basis @ (chances - truth).T * weights) @ x + penalised * values
        means = basis @ chances.T
        curvature = ((pairs @ chances.T).reshape(size, size, rows) - means[:, None] * means) * weights
        hessian = ((x.T * curvature[:, :, None]) @ x).transpose(0, 2, 1, 3).reshape(ridge.shape) + ridge
        step = np.linalg.solve(hessian, gradient.ravel()).reshape(values.shape)
        if (gradient * step).sum() <= 1e-10 * loss:
            values = values - step
            break
        while (tried := evaluate(values - step))[0] > loss:
            step /= 2
        values, (loss, chances) = values - step, tried
    solution = basis.T @ values
    return solution[:, :-1], solution[:, -1]


@cache
def _basis(labels: int) -> Floats:
    """The optimum's logits sum to zero. For two labels, scikit-learn instead holds the first one's at zero."""
    return np.array([[0.0, 1.0]]) if labels == 2 else np.asarray(helmert(labels))
