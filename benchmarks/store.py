"""The cost of `speechgrade embed` as a corpus grows, and for long recordings."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile
from common import ENCODER, Cost, data, header, row, run

from speechgrade.core import audio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=[3000, 30_000])
    parser.add_argument("--precision", default="exact")
    arguments = parser.parse_args()
    words = [audio.load(path) for path in sorted(data("digit-words").glob("*.flac"))]
    rng = np.random.default_rng(0)
    header("Job", "Seconds", "Peak GB", "Share of the first run, beyond start-up")
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def embed(names: list[str], cache: str, status: int = 0) -> Cost:
            (folder / "m.csv").write_text("path,speaker\n" + "".join(f"{name},s\n" for name in names))
            options = ["--encoder", ENCODER, "--precision", arguments.precision, "--out", "t.parquet", "--cache", cache]
            return run(folder, "speechgrade", "embed", "m.csv", *options, status=status)

        def show(job: str, cost: Cost, share: str = "") -> None:
            row(job, f"{cost.seconds:.1f}", f"{cost.gigabytes:.2f}", share)

        # Real words, each with its own faint noise, so that no two files are alike.
        names = [f"{number}.wav" for number in range(max(arguments.sizes) * 101 // 100)]
        for number, name in enumerate(names):
            word = words[number % len(words)]
            soundfile.write(folder / name, word + rng.normal(0, 1e-3, len(word)), audio.SAMPLE_RATE)
        embed(names[:1], "warm")
        show("start-up: one new word", start := embed(names[1:2], "warm"))
        for size in arguments.sizes:
            show(f"{size:,} words", first := embed(names[:size], str(size)))
            for job in ("1% more", "nothing new"):
                cost = embed(names[: size * 101 // 100], str(size))
                show(job, cost, f"{(cost.seconds - start.seconds) / (first.seconds - start.seconds):.1%}")
        for minutes, status in ((10, 0), (31, 1)):
            soundfile.write(folder / "long.wav", np.resize(np.concatenate(words), minutes * 60 * 44_100), 44_100)
            show(f"{minutes} minutes at 44.1 kHz{', refused' * status}", embed(["long.wav"], "warm", status))


if __name__ == "__main__":
    main()
