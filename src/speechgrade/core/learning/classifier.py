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
        standard: Floats = np.subtract(features, self.mean, dtype=np.float64)
        standard *= self.gain
        scores, lengths = np.asarray(standard @ self.components.T, np.float64), np.linalg.norm(standard, axis=1)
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
