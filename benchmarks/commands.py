"""The time of each command on the demo's cohort, with the encoder already downloaded."""

from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from common import ENCODER, header, row, run

from speechgrade.core.encoders.checkpoint import find_checkpoint

MANIFEST, NEW = "data/cleft/manifest.csv", "data/cleft/new_patients.csv"


def main() -> None:
    find_checkpoint(ENCODER)
    header("Command", "Seconds", "Peak GB")
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def measure(title: str, *command: str, times: int = 1) -> None:
            costs = [run(folder, *command) for _ in range(times)]
            row(title, f"{median(cost.seconds for cost in costs):.2f}", f"{max(cost.gigabytes for cost in costs):.2f}")

        measure("`speechgrade --help`", "speechgrade", "--help", times=9)
        measure("`speechgrade demo`", "speechgrade", "demo", "--dir", ".")
        measure("`dvc repro`, nothing to do", "dvc", "repro", times=5)
        measure("`speechgrade run`, nothing to do", "speechgrade", "run", times=3)
        measure("`speechgrade validate`, 1,646 recordings", "speechgrade", "validate", MANIFEST, times=3)
        measure(
            "`speechgrade predict`, 3 patients",
            "speechgrade",
            "predict",
            NEW,
            "--model",
            "models:/cleft@champion",
            times=3,
        )
        with (folder / MANIFEST).open("ab") as manifest:
            manifest.writelines((folder / NEW).read_bytes().splitlines(keepends=True)[1:28])
        measure("`speechgrade run`, one more patient", "speechgrade", "run")


if __name__ == "__main__":
    main()
