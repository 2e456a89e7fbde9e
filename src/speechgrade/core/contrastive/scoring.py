"""Results per utterance and per speaker, with intervals from resampling the speakers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from speechgrade.core import metrics
from speechgrade.core.contrastive.probes import by_speaker
from speechgrade.core.files import Record
from speechgrade.core.metrics import Codes, Floats

UNITS = ("utterance", "speaker")
RESAMPLES = 2000
THRESHOLDS = (0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


@dataclass(frozen=True)
class Scored:
    counts: dict[str, Floats]
    """By unit: (seeds, speakers, grades, grades), each speaker's own confusion matrix."""

    @classmethod
    def of(cls, rows: pd.DataFrame, seeds: Sequence[Floats]) -> Self:
        """Given each seed's (utterances, grades) scores. A speaker's grade is the best of their mean scores."""
        owners, names = pd.factorize(rows["patient"], sort=True)
        grades = seeds[0].shape[1]
        counts = {unit: np.zeros((len(seeds), len(names), grades, grades)) for unit in UNITS}
        for seed, scores in enumerate(seeds):
            speakers, means = by_speaker(rows, scores)
            np.add.at(counts["utterance"][seed], (owners, rows["grade"], scores.argmax(1)), 1)
            counts["speaker"][seed, np.arange(len(names)), speakers["grade"], means.argmax(1)] = 1
        return cls(counts)

    def summary(self) -> Record:
        """Means over the seeds. The interval is of that mean, and leaves out how seeds differ."""
        found: Record = {}
        for unit, counts in self.counts.items():
            matrices = counts.sum(1)
            scores, sizes = metrics.scores(matrices), matrices.sum(1) + matrices.sum(2)
            f1 = (2 * matrices.diagonal(axis1=1, axis2=2) / sizes.clip(min=1)).mean(0)
            found[unit] = {
                "count": int(matrices[0].sum()),
                **{name: metrics.number(values.mean()) for name, values in scores.items()},
                "interval": metrics.percentiles(self._resampled(unit)[1:]),
                "by_seed": scores["macro_f1"].tolist(),
                "f1": [
                    float(value) if present else None for value, present in zip(f1, matrices[0].any(1), strict=True)
                ],
            }
        return found

    def lead_over(self, other: Scored) -> Record:
        """In macro-F1, on the same speakers."""
        gaps = {unit: self._resampled(unit) - other._resampled(unit) for unit in UNITS}
        return {unit: {"difference": float(g[0]), "interval": metrics.percentiles(g[1:])} for unit, g in gaps.items()}

    def _resampled(self, unit: str) -> Floats:
        """Macro-F1 of the sample itself, then of each resample. Equal numbers of speakers get equal resamples."""
        speakers, rng = self.counts[unit].shape[1], np.random.default_rng(metrics.BOOTSTRAP_SEED)
        draws = np.vstack([np.ones(speakers), rng.multinomial(speakers, np.full(speakers, 1 / speakers), RESAMPLES)])
        return np.asarray(metrics.scores(np.tensordot(draws, self.counts[unit], (1, 1)))["macro_f1"].mean(1))


def coverage(truth: Codes, probabilities: Floats) -> list[Record]:
    """For each threshold on the likeliest grade's probability: the share that is kept, and how well it is graded."""
    points = []
    for threshold in THRESHOLDS:
        if (kept := probabilities.max(1) >= threshold).any():
            matrix = metrics.confusion(truth[kept], probabilities[kept].argmax(1), probabilities.shape[1])
            points.append({"threshold": threshold, "kept": float(kept.mean()), **metrics.plain_scores(matrix)})
    return points
