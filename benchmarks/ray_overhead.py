"""`speechgrade embed` on a two-node Ray cluster on loopback, beside the same two cores without it."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from common import ENCODER, data, header, row, run

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from cluster import two_nodes


def main() -> None:
    rows = pd.read_csv(data("learner-sentences") / "manifest.csv")[["path", "speaker"]].sample(280, random_state=0)
    rows["path"] = [data("learner-sentences") / path for path in rows["path"]]
    header("Where", "Start-up, s", "Each further sentence, ms", "The table is the first's")
    with TemporaryDirectory() as scratch:
        folder, tables = Path(scratch), []

        def measure(where: str) -> None:
            seconds = []
            for name, own in (("warm", rows[:2]), ("few", rows[:20]), ("many", rows)):
                own.to_csv(folder / "m.csv", index=False)
                options = ["--encoder", ENCODER, "--out", "t.parquet", "--cache", f"{where} {name}"]
                seconds.append(run(folder, "speechgrade", "embed", "m.csv", *options).seconds)
            each = (seconds[2] - seconds[1]) / (len(rows) - 20)
            tables.append((folder / "t.parquet").read_bytes())
            row(where, f"{seconds[1] - 20 * each:.1f}", f"{each * 1000:.0f}", tables[-1] == tables[0])

        measure("One machine")
        os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        with two_nodes(dict(os.environ)) as cluster:
            os.environ.update(cluster.settings)
            measure("Ray")


if __name__ == "__main__":
    main()
