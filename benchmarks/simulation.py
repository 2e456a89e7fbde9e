"""The default procedure's sets and probabilities, on new patients from a known population."""

from typing import NamedTuple

import numpy as np
from common import header, row

from speechgrade.core.learning.recipes import Recipe
from speechgrade.core.learning.search import Job, fit_classifier, make_folds, search
from speechgrade.core.learning.uncertainty import Uncertainty, fit_thresholds

SIZES = np.array([16, 22, 62])
FEATURES = 200


class Outcome(NamedTuple):
    coverage: list[float]
    one_grade: float
    calibration_error: float
    accuracy: float


def simulate(separation: float, cohorts: int) -> Outcome:
    """Means over cohorts of 100 patients, each tried on 1,000 more. Grades lie `separation` deviations apart."""
    rng, rows = np.random.default_rng(0), []
    y, new = (np.repeat(range(3), SIZES * times) for times in (1, 10))
    job = Job(Recipe.of("ridge"), y)
    for seed in range(cohorts):
        mixing = rng.normal(size=(10, FEATURES))

        def draw(labels: np.ndarray, mixing: np.ndarray = mixing) -> np.ndarray:
            traits = rng.normal(size=(len(labels), 10))
            traits[:, 0] += separation * labels
            return traits @ mixing + rng.normal(size=(len(labels), FEATURES))

        layers = {0: draw(y)}
        (nested,) = search(layers, [job], make_folds(y, 5, seed))
        doubt = Uncertainty(nested.final.temperature, fit_thresholds(nested.probabilities, y, 0.9), 0.9, 2)
        chances = doubt.probabilities(fit_classifier(layers, job, nested.final.best)[0].logits(draw(new)))
        found = doubt.summarise(chances, new)
        shares = [found["one_grade"] / len(new), found["calibration_error"], (chances.argmax(1) == new).mean()]
        rows.append([*found["covered"] / np.bincount(new), *shares])
    means = np.mean(rows, axis=0).tolist()
    return Outcome(means[:3], *means[3:])


def main() -> None:
    header("Separation", "Accuracy", "Coverage of each grade", "Sets of one grade", "Calibration error")
    for separation in (1.5, 3, 7):
        found = simulate(separation, cohorts=200)
        coverage = ", ".join(f"{share:.3f}" for share in found.coverage)
        row(separation, f"{found.accuracy:.3f}", coverage, f"{found.one_grade:.3f}", f"{found.calibration_error:.3f}")


if __name__ == "__main__":
    main()
