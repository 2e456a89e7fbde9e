"""The classifier families and their grids. Light, since every stage reads a study's settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field

from speechgrade.core.errors import DataError
from speechgrade.core.settings import Settings

Family = Literal["ridge", "logistic", "linear_svm", "rbf_svm", "forest", "neighbours", "mlp", "ordinal"]
REGRESSION, RESNET = "regression", "resnet18"

_PCA = {"components": [10, 20]}
_WEIGHTS = {"class_weight": ["uniform", "balanced"]}
_STRENGTHS = [0.001, 0.01, 0.1, 1.0]
_PENALTIES = {"alpha": [0.01, 0.1, 1.0, 10.0]}
# From logistic to mlp, these are the first paper's.
GRIDS: dict[str, dict[str, Sequence[Any]]] = {
    "logistic": {**_PCA, "C": _STRENGTHS, **_WEIGHTS},
    "linear_svm": {**_PCA, "C": _STRENGTHS, **_WEIGHTS},
    "rbf_svm": {**_PCA, "C": [0.1, 1.0, 10.0, 100.0], **_WEIGHTS},
    "forest": {**_PCA, "max_depth": [3, "none"], "min_samples_leaf": [1, 3], **_WEIGHTS, "trees": [300]},
    "neighbours": {**_PCA, "neighbours": [3, 5, 9, 15], "weights": ["uniform", "distance"]},
    "mlp": {**_PCA, "units": [16, 32], "alpha": _STRENGTHS},
    "ordinal": {**_PCA, "C": _STRENGTHS, **_WEIGHTS},
    "ridge": {**_PENALTIES, "class_weight": ["balanced"]},
    REGRESSION: {**_PENALTIES},
    RESNET: {"learning_rate": [0.001, 0.0003], "weight_decay": [0.01], "epochs": [20], "width": [64]},
}

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
type Values[T] = Annotated[
    list[T], Field(min_length=1), BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given])
]


class Grid(Settings):
    """The values to try. A key that is left out keeps its family's default."""

    components: Values[Count] = []
    C: Values[Positive] = []
    alpha: Values[Positive] = []
    class_weight: Values[Literal["uniform", "balanced"]] = []
    max_depth: Values[Count | Literal["none"]] = []
    min_samples_leaf: Values[Count] = []
    trees: Values[Count] = []
    neighbours: Values[Count] = []
    weights: Values[Literal["uniform", "distance"]] = []
    units: Values[Count] = []
    learning_rate: Values[Positive] = []
    weight_decay: Values[Annotated[float, Field(ge=0)]] = []
    epochs: Values[Count] = []
    width: Values[Count] = []

    @property
    def given(self) -> dict[str, list[Any]]:
        return {key: values for key, values in self if values}


@dataclass(frozen=True)
class Candidate:
    layer: int | None
    """None where the layers are blended, or there are none."""
    settings: dict[str, Any]


@dataclass(frozen=True)
class Recipe:
    """All that a search chooses from."""

    classifier: str
    grid: dict[str, list[Any]]
    blend: bool
    """Whether the layers are used together, or the search picks one."""

    @classmethod
    def of(cls, classifier: str, grid: Mapping[str, list[Any]] | None = None, *, blend: bool = False) -> Self:
        defaults, given = GRIDS[classifier], grid or {}
        if unknown := [key for key in given if key not in defaults]:
            raise DataError(f"the grid of {classifier} has no '{unknown[0]}'. It has {', '.join(defaults)}")
        return cls(classifier, {key: list(given.get(key, values)) for key, values in defaults.items()}, blend)

    @property
    def points(self) -> list[dict[str, Any]]:
        return [dict(zip(self.grid, values, strict=True)) for values in product(*self.grid.values())]

    def candidates(self, layers: Sequence[int | None]) -> list[Candidate]:
        offered = [None] if self.blend and len(layers) > 1 else layers
        return [Candidate(layer, point) for layer in offered for point in self.points]
