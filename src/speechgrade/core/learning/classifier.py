"""A fitted classifier: standardisation, a projection to a few scores, and a head. It needs numpy alone."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from speechgrade.core.learning.heads import Head
from speechgrade.core.metrics import Floats

Features = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Classifier:
    mean: Features
    gain: Features
    components: Features
    """(scores, features)"""
    unit: bool
    """Whether a patient's standardised vector is scaled to length one."""
    head: Head

    def logits(self, features: Features) -> Floats:
        """Of (patients, features), with the model's layers side by side. A regression has one column: its estimate."""
        standard = self._standard(features)
        return self._finish(np.asarray(standard @ self.components.T, np.float64), np.linalg.norm(standard, axis=1))

    def logits_replacing(self, visit: Features, other: Features) -> Floats:
        """(tasks, labels): of a (layers, tasks, size) visit with each task in turn taken from `other`, in one pass."""
        own, theirs = (self._standard(each.ravel()).reshape(visit.shape) for each in (visit, other))
        components = self.components.reshape(-1, *visit.shape)
        scores, squares = (
            parts[0].sum(0) - parts[0] + parts[1]
            for parts in (
                [np.einsum("klts,lts->tk", components, each) for each in (own, theirs)],
                [np.einsum("lts,lts->t", each, each) for each in (own, theirs)],
            )
        )
        return self._finish(scores, np.sqrt(squares))

    def _standard(self, features: Features) -> Floats:
        standard: Floats = np.subtract(features, self.mean, dtype=np.float64)
        standard *= self.gain
        return standard

    def _finish(self, scores: Floats, lengths: Floats) -> Floats:
        return self.head(per_length(scores, lengths) if self.unit else scores)

    def save(self, path: Path) -> None:
        """In float32, which rounds away the last bits in which one machine's linear algebra differs from another's."""
        arrays = {"mean": self.mean, "gain": self.gain, "components": self.components, "unit": np.array([self.unit])}
        arrays |= {f"{self.head.kind}.{name}": array for name, array in self.head.arrays.items()}
        kinds = {name: np.float32 if array.dtype.kind == "f" else np.int32 for name, array in arrays.items()}
        path.write_bytes(save({name: np.ascontiguousarray(array, kinds[name]) for name, array in arrays.items()}))

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = load(path.read_bytes())
        mean, gain, components, unit = (arrays.pop(name) for name in ("mean", "gain", "components", "unit"))
        head = Head(next(iter(arrays)).partition(".")[0], {name.partition(".")[2]: a for name, a in arrays.items()})
        return cls(mean, gain, components, bool(unit.item()), head)


def per_length(rows: Floats, lengths: Floats) -> Floats:
    return rows / np.where(lengths > 0, lengths, 1)[:, None]
