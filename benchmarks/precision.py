"""How far `fast` is from `exact` on all the real recordings, and what that does to nested macro-F1."""

import numpy as np
import pandas as pd
from common import ENCODER, data, header, listed, row
from sklearn.metrics import f1_score

from speechgrade import Encoder, nested_cv
from speechgrade.core import audio
from speechgrade.core.search import make_folds
from speechgrade.core.study import EncoderSettings
from speechgrade.core.visits import aggregate

LABELS = {"digit-words": [], "als-vowels": ["control", "als"], "learner-sentences": ["high", "middle", "low"]}
SEEDS = range(5)


def nested_scores(manifest: pd.DataFrame, embeddings: np.ndarray, labels: list[str]) -> list[float]:
    """With a study's default settings."""
    tasks = sorted(set(manifest["task"])) if "task" in manifest else []
    speakers = [rows for _, rows in manifest.groupby("speaker")]
    y = np.array([labels.index(rows["label"].iloc[0]) for rows in speakers])
    layers = {
        layer: [
            aggregate(embeddings[rows.index, layer], rows.get("task", []), tasks, "concatenate") for rows in speakers
        ]
        for layer in EncoderSettings().candidates(12)
    }
    return [
        f1_score(y, nested_cv(layers, y, folds=make_folds(y, 5, seed)).predictions, average="macro") for seed in SEEDS
    ]


def main() -> None:
    encoders = [Encoder(ENCODER, range(13), precision) for precision in ("exact", "fast")]
    header("Set", "Median cosine, worst layer", "Worst cosine", "Macro-F1, exact", "Macro-F1, fast")
    for name, labels in LABELS.items():
        manifest = pd.read_csv(data(name) / "manifest.csv", dtype=str)
        exact, fast = (each.embed(audio.load(data(name) / path) for path in manifest["path"]) for each in encoders)
        cosine = (exact * fast).sum(2, dtype=float) / np.linalg.norm(exact, axis=2) / np.linalg.norm(fast, axis=2)
        scores = [listed(nested_scores(manifest, each, labels)) if labels else "no labels" for each in (exact, fast)]
        row(f"{name} ({len(manifest)})", f"{np.median(cosine, axis=0).min():.5f}", f"{cosine.min():.4f}", *scores)


if __name__ == "__main__":
    main()
