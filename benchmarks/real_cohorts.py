"""Nested macro-F1 of several recipes on the real sets, with every speaker in development."""

from functools import cached_property

import numpy as np
import pandas as pd
from common import ENCODER, data, header, row

from speechgrade import Encoder
from speechgrade.core import audio, details, metrics
from speechgrade.core.analysis import shortcuts
from speechgrade.core.learning.recipes import Recipe
from speechgrade.core.learning.search import Job, make_folds, search
from speechgrade.core.study import EncoderSettings
from speechgrade.core.visits import aggregate, by_task

LABELS = {"als-vowels": ["control", "als"], "learner-sentences": ["high", "middle", "low"]}
LAYERS = EncoderSettings().candidates(12)
DEFAULT = Recipe.of("ridge", blend=True)
RECIPES = {
    "`ridge`, blend (the default)": (DEFAULT, LAYERS),
    "`ridge`, choose": (Recipe.of("ridge"), LAYERS),
    "`logistic`, blend": (Recipe.of("logistic", blend=True), LAYERS),
    "`logistic`, choose": (Recipe.of("logistic"), LAYERS),
    "`ordinal`, blend": (Recipe.of("ordinal", blend=True), LAYERS),
    "`logistic`, final layer (the paper's)": (Recipe.of("logistic"), [12]),
}
SEEDS = (range(5), range(5, 15))


class Cohort:
    def __init__(self, name: str, precision: str = "exact") -> None:
        self.name, self.manifest = name, pd.read_csv(data(name) / "manifest.csv", dtype=str)
        waveforms = (audio.load(data(name) / path) for path in self.manifest["path"])
        self.embeddings = Encoder(ENCODER, range(13), precision).embed(waveforms)
        self.speakers = [rows for _, rows in self.manifest.groupby("speaker")]

    @cached_property
    def y(self) -> np.ndarray:
        return np.array([LABELS[self.name].index(rows["label"].iloc[0]) for rows in self.speakers])

    def layers(self, wanted: list[int]) -> dict[int, np.ndarray]:
        tasks = sorted(set(self.manifest.get("task", [])))
        blocks = np.stack([by_task(self.embeddings[rows.index], rows.get("task", []), tasks) for rows in self.speakers])
        return {layer: aggregate(blocks[:, [layer]], "concatenate") for layer in wanted}

    def score(self, seed: int, recipe: Recipe = DEFAULT, wanted: list[int] = LAYERS, *, shuffle: bool = False) -> float:
        y = np.random.default_rng(seed).permutation(self.y) if shuffle else self.y
        (nested,) = search(self.layers(wanted), [Job(recipe, y)], make_folds(y, 5, seed))
        return metrics.plain_scores(metrics.confusion(y, nested.codes, y.max() + 1))["macro_f1"]

    def baseline(self, seed: int) -> float:
        facts = details.recording_facts([16000], [1], [[0]])
        patients = [{"columns": rows.iloc[0][["age", "sex"]].to_dict(), **facts} for rows in self.speakers]
        rows = shortcuts.audit(patients, self.y, self.y, make_folds(self.y, 5, seed), [])
        return next(each["macro_f1"] for each in rows if each["factor"] == "age and sex")


def main() -> None:
    cohorts = [Cohort(name) for name in LABELS]
    ways = {name: lambda cohort, seed, recipe=recipe: cohort.score(seed, *recipe) for name, recipe in RECIPES.items()}
    ways["Age and sex alone"] = Cohort.baseline
    ways["The default, labels shuffled"] = lambda cohort, seed: cohort.score(seed, shuffle=True)
    header("Recipe", *(f"{name}, seeds {seeds[0]}-{seeds[-1]}" for name in LABELS for seeds in SEEDS))
    for name, way in ways.items():
        row(name, *(f"{np.mean([way(cohort, seed) for seed in seeds]):.3f}" for cohort in cohorts for seeds in SEEDS))

    learners = cohorts[-1]
    scores = np.array([float(rows["speaker_score"].iloc[0]) for rows in learners.speakers])
    (nested,) = search(
        learners.layers(LAYERS), [Job(Recipe.of("regression", blend=True), scores)], make_folds(learners.y)
    )
    found = metrics.summarise_regression(scores, nested.logits[:, 0])
    header("Regression on", *metrics.REGRESSION_METRICS)
    row("`speaker_score`", *(f"{found[key]:.3f}" for key in metrics.REGRESSION_METRICS))


if __name__ == "__main__":
    main()
