"""The second paper's size, in synthetic 256-dimensional rows: the store, Feast's retrieval and the probes."""

import argparse
import hashlib
import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
from common import header, row

from speechgrade.core.cache import Cache
from speechgrade.core.contrastive.probes import Linear, neighbour_votes
from speechgrade.core.encoders.spec import FeatureSpec
from speechgrade.core.extraction import store
from speechgrade.core.files import write_record
from speechgrade.entry.scaffold import write_workspace
from speechgrade.platform.feast import TIME, Store
from speechgrade.stages.embed import export

WIDTH, GRADES, CHUNK = 256, 4, 10_000


@contextmanager
def step(title: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    row(title, f"{time.perf_counter() - started:.0f}", f"{peak:.1f}")


def vectors(grades: np.ndarray) -> Iterator[np.ndarray]:
    """Of unit length, around overlapping centres that lie in order."""
    rng = np.random.default_rng(0)
    direction = rng.standard_normal(WIDTH, np.float32) / 8
    for first in range(0, len(grades), CHUNK):
        own = grades[first : first + CHUNK, None].astype(np.float32)
        x = rng.standard_normal((len(own), WIDTH), np.float32) + own * direction
        yield from x / np.linalg.norm(x, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_400_000)
    parser.add_argument("--queries", type=int, default=10_000, help="for the neighbours probe")
    arguments = parser.parse_args()
    speakers, spec = np.arange(arguments.rows) // 400, FeatureSpec("synthetic", True, 12, "exact")
    audio = [hashlib.sha256(str(number).encode()).hexdigest() for number in range(arguments.rows)]
    rows = pd.DataFrame({"recording": [key[:24] for key in audio], "patient": speakers.astype(str), "audio": audio})
    rows = rows.assign(visit="", task="", **{TIME: pd.Timestamp("2020-01-01", tz="UTC")})
    grades, cut = speakers % GRADES, arguments.rows - arguments.queries
    header("Step", "Seconds", "Peak GB so far")
    with TemporaryDirectory() as scratch:
        study = write_workspace(Path(scratch), "study", "contrastive", "")
        with Cache(study.workspace.cache) as cache:
            with step("Write the cache"):
                store(cache, ((spec.version, key, x) for key, x in zip(audio, vectors(grades), strict=True)))
            with step("Export the feature table"):
                table = export(study.features, pa.Table.from_pandas(rows), spec, cache)
                write_record(study.feature_index, {"tables": [table]})
        with step("Retrieve every row from Feast, shuffled"):
            order = np.random.default_rng(1).permutation(cut)
            order = np.append(order, np.arange(cut, arguments.rows))
            x, y = Store(study).embeddings(spec.version, rows.iloc[order]), grades[order]
    if not np.array_equal(x[order.argmin()], next(vectors(grades))):
        raise SystemExit("Feast gave another row.")
    with step("Fit the linear probe"):
        probe = Linear.fit(x[:cut], y[:cut], GRADES)
    with step(f"The neighbours probe, for {arguments.queries:,} rows"):
        votes = neighbour_votes(x[:cut], y[:cut], GRADES, x[cut:])
    print("\nAccuracy:", *(f"{np.mean(each.argmax(1) == y[cut:]):.2f}" for each in (probe(x[cut:]), votes)))


if __name__ == "__main__":
    main()
