"""Whether `speechgrade validate` finds planted copies, how that search grows, and the checks of a very large table."""

import argparse
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import data, header, row, run
from planting import plant

from speechgrade.core import audio, copies

SETS = ("digit-words", "als-vowels", "learner-sentences")


def planted(folder: Path, seed: int) -> None:
    header("Set", "Clean: faults", "Quality warnings", "Seconds", "Copies found, of 50", "False alarms")
    for name in SETS:
        clean = run(folder, "speechgrade", "validate", data(name) / "manifest.csv", "--json")
        report = json.loads(clean.output[clean.output.index("{") :])
        manifest, pairs = plant(data(name), folder, 50, seed)
        output = run(folder, "speechgrade", "validate", manifest, "--json", status=1).output
        found = {tuple(fault["rows"]) for fault in json.loads(output[output.index("{") :])["faults"]}
        counts = len(report["faults"]), len(report["warnings"]), f"{clean.seconds:.1f}"
        row(name, *counts, len(found & set(pairs)), len(found - set(pairs)))


def growth() -> None:
    """More speakers are made by playing the real ones a little faster or slower."""
    rng, files = np.random.default_rng(0), sorted(data("digit-words").glob("*.flac"))
    words, sketches, owners = [*map(audio.load, files)], [], []
    header("Words", "Search, seconds", "Pairs to compare, a recording")
    for size in (3000, 12_000, 48_000):
        while len(sketches) < size:
            speed, first = rng.uniform(0.7, 1.4), rng.integers(6) * 40
            for word in words[first : first + 40]:
                sketches.append(
                    copies.sketch(np.interp(np.arange(0, len(word), speed), range(len(word)), word).astype("f4"))
                )
                owners.append(len(owners) // 40)
        started = time.perf_counter()
        pairs = copies.propose(sketches, owners)
        row(f"{size:,}", f"{time.perf_counter() - started:.1f}", f"{len(pairs) / size:.1f}")


def large_table(folder: Path) -> None:
    number = np.arange(1_400_000)
    header("1.4 million rows", "Seconds", "Peak GB")
    for speakers in (3500, 100_000):
        speaker = number * speakers // len(number)
        table = pd.DataFrame(
            {
                "path": [
                    f"corpus_{s % 30}/speaker_{s}/utterance_{n}.wav" for n, s in zip(number, speaker, strict=True)
                ],
                "speaker": speaker,
                "corpus": speaker % 30,
                "language": speaker % 11,
                "aetiology": np.array(["healthy", "cp", "pd", "als"])[speaker % 4],
                "label": np.array(["control", "mild", "moderate", "severe"])[speaker % 4],
                "label_source": np.where(speaker % 10 == 3, "pseudo", "clinical"),
                "split": np.array(["test", "validation", *["train"] * 8])[speaker % 10],
                "transcript": [f"sentence number {n % 50_000}" for n in number],
            }
        )
        for leak in (False, True):
            table.loc[700_123, "split"] = "test" if leak else "train"
            table.loc[(speaker == speaker[700_123]) & (number != 700_123), "split"] = "train"
            table.to_csv(folder / "large.csv", index=False)
            cost = run(folder, "speechgrade", "validate", "large.csv", "--no-audio", status=int(leak))
            row(f"{speakers:,} speakers{', one leak' * leak}", f"{cost.seconds:.0f}", f"{cost.gigabytes:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["planted", "growth", "table"])
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        parts = {
            "planted": lambda: planted(Path(scratch), arguments.seed),
            "growth": growth,
            "table": lambda: large_table(Path(scratch)),
        }
        for name in arguments.parts:
            parts[name]()


if __name__ == "__main__":
    main()
