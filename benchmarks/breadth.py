"""Each feature through each interface, for 50 patients and for 500, with the peak memory of the largest process."""

import argparse
import re
import sys
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import pandas as pd
from cohorts import INIT, MANIFEST, add_patient, make, make_dysarthric, retrained, train_briefly
from common import ENCODER, Cost, header, peak_gigabytes, row, run
from service import grade, serving, visits

SOME = "cohort/some.csv"
EMBED = f"""
import pandas as pd, soundfile, speechgrade
speechgrade.Encoder("{ENCODER}").embed(soundfile.read("cohort/" + path)[0] for path in pd.read_csv("{SOME}")["path"])
"""
NESTED = """
import sys, numpy as np, speechgrade
rows = np.arange(int(sys.argv[1]))
speechgrade.nested_cv(np.random.default_rng(0).standard_normal((len(rows), 41472), "f"), rows % 3, folds=rows % 5)
"""
PYFUNC = f"""
import mlflow, pandas as pd, pathlib
mlflow.set_tracking_uri("sqlite:///.speechgrade/mlflow/mlflow.db")
rows = pd.read_csv("{SOME}")
rows["audio"] = [pathlib.Path("cohort", path).read_bytes() for path in rows["path"]]
mlflow.pyfunc.load_model("models:/study/1").predict(rows[["speaker", "task", "audio"]])
"""


def validated(folder: Path) -> Cost:
    """Among thousands, two synthetic vowels may be one waveform. They are left out, as the message asks."""
    cost = run(folder, "speechgrade", "validate", MANIFEST, status=None)
    alike = [int(line) - 2 for line in re.findall(r"(\d+): one utterance", cost.output)]
    pd.read_csv(folder / MANIFEST).drop(alike).to_csv(folder / MANIFEST, index=False)
    return cost


def costs(folder: Path, patients: int) -> Iterator[tuple[str, str, Cost]]:
    """Grading and embedding take one patient in twenty-five."""
    rows = pd.read_csv(folder / MANIFEST)
    rows[: 27 * patients // 25].to_csv(folder / SOME, index=False)
    rows.drop_duplicates("speaker").assign(predicted="poor").to_csv(folder / "predictions.csv", index=False)

    def cli(*arguments: object) -> Cost:
        return run(folder, "speechgrade", *arguments)

    yield "Help", "CLI", cli("--help")
    yield "Import a folder", "CLI", cli("import", "cohort/audio", "--pattern", "{speaker}/{task}.wav")
    yield "Validate", "CLI", validated(folder)
    yield "Make a workspace", "CLI", run(folder, *INIT)
    yield "Embed some", "CLI", cli("embed", SOME, "--encoder", ENCODER, "--out", "t.parquet", "--cache", "other")
    yield "Embed some", "Python", run(folder, sys.executable, "-c", EMBED)
    yield "Nested CV", "Python", run(folder, sys.executable, "-c", NESTED, patients)
    yield "Score", "CLI", cli("score", "predictions.csv", "--labels", "normal,reduced,poor")
    yield "The study, from audio", "Flow", cli("run")
    yield "Nothing to do", "Flow", cli("run")
    yield "Nothing to do", "`dvc repro`", run(folder, "dvc", "repro")
    for number in range(3):
        add_patient(folder, number)
        if retrained((cost := run(folder, "dvc", "repro")).output):
            yield "One more development patient", "`dvc repro`", cost
            break
    yield "Promote", "CLI", cli("promote", "--override", "A benchmark")
    yield "Status", "CLI", cli("status")
    yield "Grade some", "CLI", cli("predict", SOME, "--model", "models:/study@champion")
    yield "Grade some", "Python", run(folder, sys.executable, "-W", "ignore", "-c", PYFUNC)
    started = time.perf_counter()
    with serving(folder) as (client, process):

        def since(started: float) -> Cost:
            return Cost(time.perf_counter() - started, peak_gigabytes(process), "")

        yield "Start serving", "CLI", since(started)
        started = time.perf_counter()
        for files in visits(folder / SOME):
            grade(client, files).raise_for_status()
        yield "Grade some", "HTTP", since(started)
        for title, route in (("Grade a stored patient", "/grade/patient"), ("A patient's course", "/course")):
            answers = [client.post(route, json={"patient": name}) for name in rows["speaker"].unique()[:15]]
            seconds = median(answer.raise_for_status().elapsed.total_seconds() for answer in answers)
            yield title, "HTTP", Cost(seconds, peak_gigabytes(process), "")
    yield "Monitor", "CLI", cli("monitor")
    yield "Forget", "CLI", cli("forget", rows["speaker"][0], "--yes")


def contrastive_costs(folder: Path, patients: int) -> Iterator[tuple[str, str, Cost]]:
    pd.read_csv(folder / MANIFEST)[: 6 * patients // 25].to_csv(folder / SOME, index=False)
    validated(folder)
    given = ["--labels", "control,mild,moderate,severe", "--encoder", ENCODER]
    profile = ["profile", MANIFEST, *given, "--reference-label", "control", "--out", "p.parquet", "--cache", "other"]
    yield "Profiles", "CLI", run(folder, "speechgrade", *profile)
    yield "Profiles, cached", "CLI", run(folder, "speechgrade", *profile)
    run(folder, "speechgrade", "init", ".", "--manifest", MANIFEST, *given, "--method", "contrastive")
    train_briefly(folder, 1)
    yield "A contrastive study, from audio", "Flow", run(folder, "speechgrade", "run")
    yield "Contrastive, nothing to do", "`dvc repro`", run(folder, "dvc", "repro")
    predict = ["speechgrade", "predict", SOME, "--model", "models:/study-cp/1"]
    yield "Contrastive, grade some", "CLI", run(folder, *predict)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=[50, 500])
    parser.add_argument("--seed", type=int, default=2)
    arguments, table = parser.parse_args(), {}
    for patients, (cohort, features) in product(arguments.sizes, [(make, costs), (make_dysarthric, contrastive_costs)]):
        with TemporaryDirectory() as scratch:
            cohort(Path(scratch), patients, arguments.seed)
            for feature, interface, cost in features(Path(scratch), patients):
                table.setdefault((feature, interface), []).extend([f"{cost.seconds:.3g}", f"{cost.gigabytes:.1f}"])
                timings = [line for line in cost.output.splitlines() if ": done in" in line]
                print(patients, feature, interface, *table[feature, interface][-2:], *timings, file=sys.stderr)
    header("Feature", "Through", *(title for size in arguments.sizes for title in (f"{size} patients, s", "GB")))
    for key, cells in table.items():
        row(*key, *cells)


if __name__ == "__main__":
    main()
