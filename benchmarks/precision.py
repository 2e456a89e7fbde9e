"""How far `fast` is from `exact` on all the real recordings, and what that does to nested macro-F1."""

import numpy as np
from common import header, listed, row
from real_cohorts import LABELS, Cohort


def main() -> None:
    header("Set", "Median cosine, worst layer", "Worst cosine", "Macro-F1, exact", "Macro-F1, fast")
    for name in ("digit-words", *LABELS):
        cohorts = [Cohort(name, precision) for precision in ("exact", "fast")]
        exact, fast = (cohort.embeddings for cohort in cohorts)
        cosine = (exact * fast).sum(2, dtype=float) / np.linalg.norm(exact, axis=2) / np.linalg.norm(fast, axis=2)
        scores = [listed([*map(cohort.score, range(5))]) if name in LABELS else "no labels" for cohort in cohorts]
        row(f"{name} ({len(exact)})", f"{np.median(cosine, axis=0).min():.5f}", f"{cosine.min():.4f}", *scores)


if __name__ == "__main__":
    main()
