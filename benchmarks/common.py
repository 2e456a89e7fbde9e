"""What the benchmarks share. Each prints a Markdown table for docs/benchmarks.md."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

ENCODER = "facebook/wav2vec2-base-960h"


class Cost(NamedTuple):
    seconds: float
    gigabytes: float
    """The peak resident memory of the largest process."""
    output: str


def data(name: str) -> Path:
    if not (folder := os.environ.get("SPEECHGRADE_TEST_DATA")):
        raise SystemExit("Set SPEECHGRADE_TEST_DATA to the folder of real recordings. See docs/benchmarks.md.")
    return Path(folder).resolve() / name


def run(folder: Path, *command: object, status: int = 0) -> Cost:
    """Run one of this environment's commands, as a user would."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    started = time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)),
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        output = process.stdout.read()
        _, ended, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(ended) != status:
        raise SystemExit(output)
    return Cost(
        time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9, output
    )


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def listed(values: Sequence[float]) -> str:
    return f"{sum(values) / len(values):.3f} ({', '.join(f'{value:.3f}' for value in values)})"
