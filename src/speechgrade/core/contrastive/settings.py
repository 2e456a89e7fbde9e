"""A contrastive study's settings: one file in `pipelines/`, with `method: contrastive`."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from speechgrade.core.settings import Settings, read_yaml
from speechgrade.core.study import (
    DEFAULT_ENCODER,
    BaseStudy,
    EncoderSettings,
    Name,
    Seed,
    SplitSettings,
    Study,
    UncertaintySettings,
)

STAGES = ("binary", "boundary", "ordinal", "cross_lingual")
MAX_SEEDS = 20

Positive = Annotated[float, Field(gt=0)]


class BaseEncoder(Settings):
    name: Name = DEFAULT_ENCODER
    revision: Name = "main"


class PartitionSettings(SplitSettings):
    validation: Annotated[float, Field(gt=0, lt=0.5)] = 0.2


class PseudoLabelSettings(Settings):
    use: bool = True
    layer: int | Literal["default"] = "default"
    directions: Literal["discriminant", "means"] = "discriminant"
    cuts: Literal["midpoints", "quantiles"] = "midpoints"
    mfa: Annotated[dict[Name, tuple[Name, Name]], BeforeValidator(lambda models: models or {})] = {}
    """By language: a dictionary and an acoustic model."""


class Recipe(Settings):
    """All that shapes one training run, but its rows and its seed."""

    layers: Annotated[int, Field(ge=1)] = 4
    # The ordinal loss takes memory with the cube of this.
    batch_size: Annotated[int, Field(ge=8, le=512)] = 256
    epochs: Annotated[int, Field(ge=1, le=1000)] = 5
    patience: Annotated[int, Field(ge=1)] = 2
    learning_rate: Positive = 1e-4
    dropout: bool = True
    precision: Literal["mixed", "float32"] = "mixed"
    temperature: Positive = 0.07
    hard_negative_weight: Positive = 3
    margins: tuple[Positive, Positive] = (0.2, 0.4)


class LeaveOutSettings(Settings):
    speaker_folds: Annotated[int, Field(ge=0)] = 3
    corpora: bool = True

    @field_validator("speaker_folds")
    @classmethod
    def _folds(cls, folds: int) -> int:
        if folds == 1:
            raise ValueError("give 2 or more, or 0 for none")
        return folds


class RunSettings(Settings):
    seeds: Annotated[list[Seed], Field(min_length=1, max_length=MAX_SEEDS)] = [0, 1, 2]
    controls: Literal["recordings", "speakers", "all"] = "recordings"
    ablations: bool = True

    @field_validator("seeds")
    @classmethod
    def _seeds(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("a seed is listed twice")
        return seeds


class Resources(Settings):
    """These change how long training takes, and retrain nothing."""

    cache_gigabytes: Annotated[float, Field(ge=0)] = 20
    processes: Annotated[int, Field(ge=0, le=8)] = 0
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 120


class ContrastiveStudy(BaseStudy):
    """Every key is required, because `dvc.yaml` names each as a parameter."""

    method: Literal["contrastive"]
    aetiologies: list[Annotated[Name, AfterValidator(str.casefold)]]
    merge: Annotated[dict[Name, Name], BeforeValidator(lambda merged: merged or {})]
    split: PartitionSettings
    encoder: BaseEncoder
    pseudo_labels: PseudoLabelSettings
    training: Recipe
    runs: RunSettings
    leave_out: LeaveOutSettings
    uncertainty: UncertaintySettings
    resources: Resources

    @property
    def encoders(self) -> list[EncoderSettings]:
        return [EncoderSettings(**self.encoder.model_dump())]

    @property
    def grades(self) -> list[str]:
        """The labels that are left after merging."""
        return [label for label in self.labels if label not in self.merge]

    def grade(self, label: str) -> str:
        return self.merge.get(label, label)

    @model_validator(mode="after")
    def _merges_hold(self) -> Self:
        merged = [self.grade(label) for label in self.labels]
        if not {*self.merge} <= {*self.labels} or not {*merged} <= {*self.grades} or len(self.grades) < 2:
            raise ValueError("merge: map a label to another that is not itself merged, and leave two or more")
        if merged != sorted(merged, key=self.grades.index):
            raise ValueError("merge: only neighbouring labels can be merged")
        return self


def read_study(path: Path) -> Study | ContrastiveStudy:
    """A study of either method."""
    values = read_yaml(path)
    return (ContrastiveStudy if isinstance(values, dict) and "method" in values else Study).parse(values, path)
