"""How well `speechgrade profile` follows the experts' scores of the learners who are not its reference."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import ENCODER, data, header, row, run

OPTIONS = ([], ["--directions", "means"], ["--tokens", "10"], ["--labels", "high,middle,low"])


def main() -> None:
    manifest = data("learner-sentences") / "manifest.csv"
    speakers = pd.read_csv(manifest, dtype={"speaker": str}).groupby("speaker")[["speaker_score", "age"]].first()
    header("Options", "Speakers", "Spearman", "Adjusted for age", "Failed alignments", "Seconds")
    with TemporaryDirectory() as scratch:
        for options in OPTIONS:
            arguments = ["--encoder", ENCODER, "--reference-label", "high", "--out", "p.parquet", *options]
            cost = run(Path(scratch), "speechgrade", "profile", manifest, *arguments)
            if "--labels" in options:
                print(f"\n{cost.output}")
                continue
            table = pd.read_parquet(Path(scratch, "p.parquet")).join(speakers, "speaker")
            scored = table.loc[~table["reference"], ["composite", "speaker_score", "age"]].dropna()
            correlations = scored.corr("spearman").to_numpy()
            inverse = np.linalg.inv(correlations)
            figures = (
                f"{r:.3f}" for r in (correlations[0, 1], -inverse[0, 1] / np.sqrt(inverse[0, 0] * inverse[1, 1]))
            )
            row(
                " ".join(options) or "none",
                len(scored),
                *figures,
                table["failed_alignments"].sum(),
                f"{cost.seconds:.0f}",
            )


if __name__ == "__main__":
    main()
