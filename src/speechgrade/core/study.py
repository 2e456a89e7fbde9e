"""A study's settings: one file in `pipelines/`."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote

from pydantic import AfterValidator, BeforeValidator, Field, WrapValidator, field_validator, model_validator

from speechgrade.core.errors import DataError, Flaw, did_you_mean
from speechgrade.core.learning.recipes import REGRESSION, RESNET, Family, Grid, Recipe
from speechgrade.core.settings import Fraction, Settings
from speechgrade.core.text import column_name, label_problem, tidy
from speechgrade.core.workspace import MODELS

DEFAULT_ENCODER = "facebook/hubert-base-ls960"
PRIMARY = "primary"
MAX_REPEATS, MAX_PERMUTATIONS = 100, 9999


def _one_message(value: Any, handler: Any) -> Any:
    try:
        return handler(value)
    except ValueError:
        raise ValueError("must be alternate, final, or a list of layers such as [4, 8]") from None


Name = Annotated[str, Field(min_length=1), AfterValidator(tidy)]
Column = Annotated[Name, AfterValidator(column_name)]
Seed = Annotated[int, Field(ge=0, lt=2**32 - MAX_REPEATS)]
Repeats = Annotated[int, Field(ge=0, le=MAX_REPEATS)]
Layers = Annotated[
    Literal["alternate", "final"] | Annotated[list[int], Field(min_length=1)], WrapValidator(_one_message)
]
Combination = Literal["blend", "choose"]


class CohortSettings(Settings):
    max_set_aside: Fraction = 0.2
    exclude: list[Flaw] = []


class SplitSettings(Settings):
    held_out: Annotated[float, Field(ge=0, lt=1)] = 0.2
    seed: Seed = 0


class EncoderSettings(Settings):
    name: Name = DEFAULT_ENCODER
    revision: Name = "main"
    layers: Layers = "alternate"
    precision: Literal["exact", "fast"] = "exact"

    @property
    def key(self) -> str:
        return f"{self.name}@{self.revision}"

    @property
    def source(self) -> str:
        """Its name, but for a registered model's encoder, which a study keeps a copy of."""
        return (
            f"data/encoders/{quote(self.name.removeprefix(MODELS), '@')}" if self.name.startswith(MODELS) else self.name
        )

    def candidates(self, depth: int, *, trained: bool = False) -> list[int]:
        """The layers on offer. Neighbouring layers hold much the same, so by default it is every second one."""
        if self.layers == "alternate" and not trained:
            return sorted(range(depth, 0, -2)) or [0]
        if isinstance(self.layers, str):
            return [depth]
        if outside := [layer for layer in self.layers if not -depth - 1 <= layer <= depth]:
            raise DataError(f"`layers` names layer {outside[0]}, and {self.name} has layers 0 to {depth}.")
        return sorted({layer % (depth + 1) for layer in self.layers})


class ModelSettings(Settings):
    classifier: Family = "ridge"
    combine_layers: Combination = "blend"
    grid: Grid = Grid()


class FoldSettings(Settings):
    count: Annotated[int, Field(ge=3)] = 5
    seed: Seed = 0


class UncertaintySettings(Settings):
    coverage: Annotated[float, Field(ge=0.5, lt=1)] = 0.9
    refer_from: Annotated[int, Field(ge=2)] = 2


class AnalysisSettings(Settings):
    repeats: Repeats = 5
    pooled_repeats: Repeats = 0
    permutations: Annotated[int, Field(ge=0, le=MAX_PERMUTATIONS)] = 199
    learning_curve: list[Annotated[float, Field(gt=0, lt=1)]] = [0.4, 0.6, 0.8]
    shortcuts: list[Column] = []
    raters: list[Column] = []

    @field_validator("raters")
    @classmethod
    def _raters(cls, raters: list[str]) -> list[str]:
        if raters and len(set(raters)) < max(len(raters), 2):
            raise ValueError("give two or more different columns, or none")
        return raters


class Arm(Settings):
    """What differs from the model that the arm is `like`."""

    like: Name = PRIMARY
    classifier: Literal[Family, "regression", "resnet18"] | None = None
    grid: Grid = Grid()
    encoder: Name | None = None
    revision: Name | None = None
    layers: Layers | None = None
    combine_layers: Combination | None = None
    aggregation: Literal["concatenate", "mean", "shuffle"] | None = None
    column: Column | None = None
    collapse: dict[Name, Name] | None = None


@dataclass(frozen=True)
class Plan:
    """The primary model or an arm, with nothing left to inherit."""

    like: str | None
    encoder: EncoderSettings
    aggregation: Literal["concatenate", "mean", "shuffle"]
    recipe: Recipe
    column: str | None = None
    """What it learns, if not the label."""
    collapse: dict[str, str] | None = None
    """Each finer label, in order of severity, and the study's label that it falls in."""

    def varied(self, arm: Arm) -> Plan:
        encoder = {"name": arm.encoder, "revision": arm.revision or (arm.encoder and "main"), "layers": arm.layers}
        classifier = arm.classifier or self.recipe.classifier
        grid = (self.recipe.grid if classifier == self.recipe.classifier else {}) | arm.grid.given
        blend = arm.combine_layers == "blend" if arm.combine_layers else self.recipe.blend
        plan = Plan(
            arm.like,
            self.encoder.model_copy(update={key: value for key, value in encoder.items() if value}),
            arm.aggregation or self.aggregation,
            Recipe.of(classifier, grid, blend=blend),
            self.column,
            self.collapse,
        )
        return replace(plan, column=arm.column, collapse=arm.collapse) if arm.column or arm.collapse else plan


class BaseStudy(Settings):
    """What studies of either method have."""

    format: Annotated[int, Field(ge=1, le=1)]
    synthetic: bool
    labels: list[Name]
    tasks: list[Name]
    cohort: CohortSettings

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


class Study(BaseStudy):
    """Every key is required, because `dvc.yaml` names each as a parameter."""

    aggregation: Literal["concatenate", "mean"]
    split: SplitSettings
    encoder: EncoderSettings
    model: ModelSettings
    folds: FoldSettings
    uncertainty: UncertaintySettings
    arms: Annotated[dict[str, Arm], BeforeValidator(lambda arms: arms or {})]
    analyses: AnalysisSettings

    @cached_property
    def plans(self) -> dict[str, Plan]:
        """The primary model's, then each arm's."""
        model, name = self.model, PRIMARY
        try:
            recipe = Recipe.of(model.classifier, model.grid.given, blend=model.combine_layers == "blend")
            plans = {PRIMARY: Plan(None, self.encoder, self.aggregation, recipe)}
            for name, arm in self.arms.items():
                if name in plans or not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", name):
                    raise DataError(f"a name is up to 40 small letters, digits, - and _, and is not '{PRIMARY}'")
                if arm.like not in plans:
                    raise DataError(f"`like` must name an arm above it, or {PRIMARY}.{did_you_mean(arm.like, plans)}")
                plans[name] = self._checked(plans[arm.like].varied(arm), plans[arm.like])
        except DataError as error:
            raise DataError(f"{'model' if name not in self.arms else f'arms.{name}'}: {error}") from None
        return plans

    @property
    def encoders(self) -> list[EncoderSettings]:
        """Each different use of an encoder. The primary model's is first."""
        used = [plan.encoder for plan in self.plans.values() if plan.recipe.classifier != RESNET]
        return [each for index, each in enumerate(used) if each not in used[:index]]

    def _checked(self, plan: Plan, like: Plan) -> Plan:
        classifier = plan.recipe.classifier
        if like.recipe.classifier in (REGRESSION, RESNET) and classifier != like.recipe.classifier:
            raise DataError(f"only another {like.recipe.classifier} can be `like` one")
        if classifier == REGRESSION and (not plan.column or plan.collapse):
            raise DataError("a regression needs the `column` of its score, and no `collapse`")
        if classifier != REGRESSION and bool(plan.column) != bool(plan.collapse):
            raise DataError("finer labels need both their `column` and `collapse`, which maps each to a label")
        if plan.collapse and set(plan.collapse.values()) != set(self.labels):
            raise DataError(f"`collapse` must map the finer labels onto all of {', '.join(self.labels)}, and no others")
        if plan.aggregation != self.aggregation and len(self.tasks) < 2:
            raise DataError("another aggregation needs two tasks or more")
        return plan

    @model_validator(mode="after")
    def _plans_hold(self) -> Self:
        self.plans  # noqa: B018 (raises if they do not)
        return self

    @field_validator("aggregation")
    @classmethod
    def _aggregation(cls, how: str, info: Any) -> str:
        if how == "concatenate" and info.data.get("tasks") == []:
            raise ValueError("concatenate needs a list of tasks; without tasks, use mean")
        return how
