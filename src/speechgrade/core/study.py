"""A study's settings: one file in `pipelines/`."""

import unicodedata
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidatorFunctionWrapHandler, field_validator

from speechgrade.core.errors import DataError
from speechgrade.core.settings import Fraction, Settings

Name = Annotated[str, Field(min_length=1), AfterValidator(lambda text: unicodedata.normalize("NFC", text))]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
ClassWeight = Literal["uniform", "balanced"]

DEFAULT_ENCODER = "facebook/hubert-base-ls960"


class CohortSettings(Settings):
    max_set_aside: Fraction = 0.2


class SplitSettings(Settings):
    held_out: Annotated[float, Field(ge=0, lt=1)] = 0.2
    seed: Seed = 0


class EncoderSettings(Settings):
    name: Name = DEFAULT_ENCODER
    revision: Name = "main"
    layers: Literal["search", "final"] | Annotated[list[int], Field(min_length=1)] = "search"
    precision: Literal["exact", "fast"] = "exact"

    @field_validator("layers", mode="wrap")
    @classmethod
    def _one_message(cls, value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValueError:
            raise ValueError("must be search, final, or a list of layers such as [4, 8]") from None

    def candidates(self, depth: int) -> list[int]:
        """The layers that the inner folds choose from.

        Neighbouring layers hold much the same, and each candidate is one more chance to fit noise, so the search
        takes every second one.
        """
        if self.layers == "search":
            return sorted(range(depth, 0, -2)) or [0]
        if self.layers == "final":
            return [depth]
        if outside := [layer for layer in self.layers if not -depth - 1 <= layer <= depth]:
            raise DataError(f"encoder.layers names layer {outside[0]}, and {self.name} has layers 0 to {depth}.")
        return sorted({layer % (depth + 1) for layer in self.layers})


class Grid(Settings):
    """By default the first paper's 16 configurations."""

    components: Annotated[list[Annotated[int, Field(ge=1)]], Field(min_length=1)] = [10, 20]
    C: Annotated[list[Annotated[float, Field(gt=0)]], Field(min_length=1)] = [0.001, 0.01, 0.1, 1.0]
    class_weight: Annotated[list[ClassWeight], Field(min_length=1)] = ["uniform", "balanced"]


class FoldSettings(Settings):
    count: Annotated[int, Field(ge=3)] = 5
    seed: Seed = 0


class Study(Settings):
    """Every key is required, because `dvc.yaml` names each as a parameter."""

    format: Annotated[int, Field(ge=1, le=1)]
    synthetic: bool
    labels: list[Name]
    tasks: list[Name]
    aggregation: Literal["concatenate", "mean"]
    cohort: CohortSettings
    split: SplitSettings
    encoder: EncoderSettings
    grid: Grid
    folds: FoldSettings

    @field_validator("labels")
    @classmethod
    def _labels(cls, labels: list[str]) -> list[str]:
        if problem := label_problem(labels):
            raise ValueError(problem)
        return labels

    @field_validator("tasks")
    @classmethod
    def _tasks(cls, tasks: list[str]) -> list[str]:
        if len(set(tasks)) < len(tasks):
            raise ValueError("a task is listed twice")
        return tasks

    @field_validator("aggregation")
    @classmethod
    def _aggregation(cls, how: str, info: Any) -> str:
        if how == "concatenate" and info.data.get("tasks") == []:
            raise ValueError("concatenate needs a list of tasks; without tasks, use mean")
        return how


def label_problem(labels: Sequence[str]) -> str | None:
    if len(labels) < 2 or not all(labels) or len({label.casefold() for label in labels}) < len(labels):
        return "give two or more different labels, in order of severity, such as normal,reduced,poor"
    return None
