"""Nested macro-F1 on real patients, through `speechgrade init` and `dvc repro`, with all 64 in development."""

import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import ENCODER, data, header, listed, row, run


def main() -> None:
    source = data("als-vowels")
    table = pd.read_csv(source / "manifest.csv", dtype=str)
    table["path"] = [source / path for path in table["path"]]
    labels = table.groupby("speaker")["label"].first()
    header("Recipe", "Nested macro-F1: mean (each run)")
    with TemporaryDirectory() as scratch:
        manifest, workspace = Path(scratch, "manifest.csv"), Path(scratch, "study")
        table.to_csv(manifest, index=False)
        options = ["--manifest", manifest, "--labels", "control,als", "--encoder", ENCODER, "--held-out", 0]
        run(Path(scratch), "speechgrade", "init", workspace, *options)
        settings = workspace / "pipelines/study.yaml"
        default = settings.read_text()

        def score(seed: int, layers: str = "search", *, shuffle: bool = False) -> float:
            given = np.random.default_rng(seed).permutation(labels) if shuffle else labels
            table.assign(label=table["speaker"].map(dict(zip(labels.index, given, strict=True)))).to_csv(
                manifest, index=False
            )
            text = re.sub(r"(count: 5\s+seed:) 0", rf"\1 {seed}", default)
            settings.write_text(text.replace("layers: search", f"layers: {layers}"))
            run(workspace, "dvc", "repro", "report@study")
            return json.loads((workspace / "reports/study/metrics.json").read_text())["development"]["macro_f1"]

        row("layer search (the default), fold seeds 0 to 2", listed([score(seed) for seed in range(3)]))
        row("final layer (the paper's), fold seeds 0 to 2", listed([score(seed, "final") for seed in range(3)]))
        row("layer search, ten shuffles of the labels", listed([score(seed, shuffle=True) for seed in range(10)]))


if __name__ == "__main__":
    main()
