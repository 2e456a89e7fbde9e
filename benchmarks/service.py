"""The service in a workspace of the cleft demo: beside extraction alone and the one-file loop, and under load."""

import argparse
import io
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle, takewhile
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import httpx
import pandas as pd
import psutil
import soundfile
from common import ENCODER, header, row

Visit = dict[str, bytes]


@contextmanager
def serving(workspace: Path) -> Iterator[tuple[httpx.Client, psutil.Process]]:
    command = [sys.executable, "-m", "speechgrade", "serve", "--port", "0"]
    with subprocess.Popen(
        command, cwd=workspace, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as child:
        try:
            url = re.search(r"http://[\d.:]+", child.stdout.readline())[0]
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                yield client, psutil.Process(child.pid)
        finally:
            child.terminate()


def visits(manifest: Path) -> list[Visit]:
    return [
        {f"{task}.wav": (manifest.parent / path).read_bytes() for path, task in own[["path", "task"]].to_numpy()}
        for _, own in pd.read_csv(manifest).groupby("speaker")
    ]


def grade(client: httpx.Client, visit: Visit) -> httpx.Response:
    return client.post("/grade", files=[("files", each) for each in visit.items()])


def side_by_side(client: httpx.Client, patients: list[Visit]) -> None:
    import torch
    from transformers import AutoFeatureExtractor, AutoModel, logging

    from speechgrade import Encoder

    logging.set_verbosity_error()
    encoder, times = Encoder(ENCODER, range(0, 13, 2)), {}
    prepare, model = AutoFeatureExtractor.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER).eval()

    @torch.inference_mode()
    def loop(sounds: list[object]) -> None:
        for sound in sounds:
            model(prepare(sound, sampling_rate=16000, return_tensors="pt").input_values)

    for visit in patients:
        sounds = [soundfile.read(io.BytesIO(content))[0] for content in visit.values()]
        for name, way, given in (
            ("`/grade`, 27 words", lambda files: grade(client, files).raise_for_status(), visit),
            ("Their extraction alone", encoder.embed, sounds),
            ("The one-file loop", loop, sounds),
        ):
            time.sleep(0.3)  # OpenMP's threads spin for a while after their work.
            started = time.perf_counter()
            way(given)
            times.setdefault(name, []).append(time.perf_counter() - started)
    for name, seconds in times.items():
        row(name, f"{median(seconds[2:]) * 1000:.0f} ms")


def under_load(
    client: httpx.Client, process: psutil.Process, patients: list[Visit], clients: int, seconds: int
) -> None:
    end, memory = time.monotonic() + seconds, []

    def ask(first: int) -> Counter[int]:
        statuses = Counter()
        for visit in takewhile(lambda _: time.monotonic() < end, cycle(patients[first:] + patients[:first])):
            statuses[(response := grade(client, visit)).status_code] += 1
            memory.append(process.memory_info().rss / 1e9)
            time.sleep(int(response.headers.get("Retry-After", 0)))
        return statuses

    with ThreadPoolExecutor(clients) as pool:
        statuses = sum(pool.map(ask, range(clients)), Counter())
    thirds = [max(memory[len(memory) * part // 3 : len(memory) * (part + 1) // 3]) for part in range(3)]
    row(f"{clients} clients for {seconds} s", f"{dict(statuses)}; GB by thirds: {[round(each, 2) for each in thirds]}")


def main() -> None:
    from speechgrade.demo.cohort import write_cohort

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    workspace = parser.parse_args().workspace
    with TemporaryDirectory() as scratch:
        write_cohort(Path(scratch), seed=3, size=20)
        patients = visits(Path(scratch, "manifest.csv"))[:20]
    header("Request", "Result")
    with serving(workspace) as (client, process):
        side_by_side(client, patients[:11])
        answers = [client.post("/grade/patient", json={"patient": f"SYNTH{number:03}"}) for number in range(1, 41)]
        seconds = [answer.raise_for_status().elapsed.total_seconds() for answer in answers]
        row("`/grade/patient`", f"{median(seconds) * 1000:.0f} ms; the first {seconds[0] * 1000:.0f} ms")
        under_load(client, process, patients, 8, 60)
        under_load(client, process, patients, 20, 5)


if __name__ == "__main__":
    main()
