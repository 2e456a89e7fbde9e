"""What the benchmarks share. Each prints a Markdown table for docs/benchmarks.md."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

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


def run(folder: Path, *command: object, status: int | None = 0) -> Cost:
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
        peak, output = 0.0, None
        while output is None:
            with suppress(psutil.Error, OSError):
                root = psutil.Process(process.pid)
                peak = max(peak, *map(peak_gigabytes, [root, *root.children(recursive=True)]))
            with suppress(subprocess.TimeoutExpired):
                output = process.communicate(timeout=min(0.5, 0.01 + (time.perf_counter() - started) / 20))[0]
    if status not in (None, process.returncode):
        raise SystemExit(f"{output}\nExit status {process.returncode}")
    return Cost(time.perf_counter() - started, peak, output)


def peak_gigabytes(process: psutil.Process) -> float:
    """On Linux. A process that has ended has none."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(found[1]) * 1024 / 1e9 if found else 0


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def listed(values: Sequence[float]) -> str:
    return f"{sum(values) / len(values):.3f} ({', '.join(f'{value:.3f}' for value in values)})"
