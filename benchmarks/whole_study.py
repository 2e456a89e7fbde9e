"""From raw audio to a promoted model for 123 patients, beside a plain script that gives a nested score and a model."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from cohorts import INIT, MANIFEST, add_patient, make, retrained
from common import ENCODER, Cost, header, row, run


def plain() -> None:
    """The first paper's recipe, with scikit-learn's default PCA, which is its faster one."""
    import numpy as np
    import pandas as pd
    import soundfile
    import torch
    from search import grid_search, searcher
    from sklearn.model_selection import train_test_split
    from transformers import AutoFeatureExtractor, AutoModel

    from speechgrade.core.learning.search import make_folds

    prepare, model = AutoFeatureExtractor.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER).eval()
    rows, vectors = pd.read_csv(MANIFEST).groupby("speaker").filter(lambda own: len(own) == 27), []
    for path in rows["path"]:
        with torch.inference_mode():
            inputs = prepare(soundfile.read(Path(MANIFEST).parent / path)[0], sampling_rate=16000, return_tensors="pt")
            frames = model(inputs.input_values).last_hidden_state[0]
        vectors.append(torch.cat([frames.mean(0), frames.std(0)]).numpy())
    y = pd.factorize(rows["label"][::27])[0]
    X, held_out, y, truth = train_test_split(np.reshape(vectors, (len(y), -1)), y, test_size=0.2, stratify=y)
    print(np.mean(grid_search(X, y, folds := make_folds(y), "auto") == y))
    print(searcher(folds, "auto").fit(X, y).score(held_out, truth))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--plain", action="store_true", help="be the plain script")
    if (arguments := parser.parse_args()).plain:
        return plain()
    header("Job", "Seconds", "Peak GB")
    with TemporaryDirectory() as scratch:
        make(folder := Path(scratch), 123, arguments.seed)

        def measure(title: str, *command: object) -> Cost:
            cost = run(folder, *command)
            row(title, f"{cost.seconds:.0f}", f"{cost.gigabytes:.1f}")
            print(
                *(line for line in cost.output.splitlines() if "done in" in line or "promoted" in line), file=sys.stderr
            )
            return cost

        ours = measure("`speechgrade init`", *INIT).seconds + measure("`speechgrade run`", "speechgrade", "run").seconds
        for number in range(3):
            add_patient(folder, number)
            if retrained(measure("`speechgrade run`, one more patient", "speechgrade", "run").output):
                break
        peer = measure("The plain script", sys.executable, Path(__file__).resolve(), "--plain")
    print(f"\n{peer.seconds / ours:.2f}x")
    return None


if __name__ == "__main__":
    main()
