"""Trains a study's encoders, and puts their embeddings in the cache. What is done already is not done again."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from speechgrade.core import contrastive, encoders
from speechgrade.core.cache import Cache
from speechgrade.core.contrastive import launch
from speechgrade.core.contrastive.frames import FrameStore
from speechgrade.core.contrastive.pools import TRAIN, VALIDATION, Cohort, Run
from speechgrade.core.contrastive.settings import STAGES
from speechgrade.core.contrastive.training import Job
from speechgrade.core.encoders.checkpoint import Checkpoint
from speechgrade.core.encoders.encoder import Encoder
from speechgrade.core.encoders.pooling import Array
from speechgrade.core.encoders.tuning import FILE, Tuning
from speechgrade.core.errors import count
from speechgrade.core.extraction import fill
from speechgrade.core.files import digest, remove, short
from speechgrade.core.progress import say

COLUMNS = ["audio", "patient", "language", "grade"]
READ_AHEAD = 256


def train(cohort: Cohort, runs: Sequence[Run], frames: FrameStore, folder: Path) -> dict[Run, Job]:
    """Each run's finished job, which starts from the stage 1 of its seed. `folder` keeps these jobs, and no others."""
    base, recipe = frames.encoder.checkpoint, cohort.settings.training
    assert base
    # Days of training are not spent again for a change to some other part of speechgrade.
    sources = [file for package in (contrastive, encoders) for file in sorted(Path(*package.__path__).glob("*.py"))]
    common = [base.fingerprint, base.normalise, recipe.model_dump(), [file.read_text("utf-8") for file in sources]]

    def job(
        name: str, rows: pd.DataFrame, stages: tuple[str, ...], seed: int, tuning: Tuning, start: Job | None
    ) -> Job:
        train, validation = (rows.loc[rows["split"] == split, COLUMNS] for split in (TRAIN, VALIDATION))
        inputs = [stages, seed, tuning.metadata, start and start.folder.name, train.to_json(orient="values")]
        place = folder / short(digest([common, inputs, validation.to_json(orient="values")]))
        return Job(name, place, start.folder if start else None, stages, seed, train, validation, tuning)

    starts, jobs = dict[tuple[int, str], Job](), dict[Run, Job]()
    for run in runs:
        if not (start := starts.get((run.seed, run.left_out))):
            heard = cohort.heard(run.left_out).groupby("patient")["audio"].agg(list)
            tuning = Tuning.of(base.name, base.revision, base.fingerprint, dict(heard))
            name = str(replace(run, aetiology="all speakers", pseudo=True))
            start = job(name, cohort.binary(run.left_out), STAGES[:1], run.seed, tuning, None)
            starts[run.seed, run.left_out] = start
        jobs[run] = job(str(run), cohort.pool(run), cohort.stages(run), run.seed, start.tuning, start)
    wanted = {each.folder: each for each in [*starts.values(), *jobs.values()]}
    new = [each for each in wanted.values() if not each.done]
    say(f"Training: {count(len(new), 'job')} to do, {len(wanted) - len(new)} done already.")
    if new:
        launch.train(new, frames, recipe, cohort.settings.resources)
    for stale in set(folder.glob("*")) - set(wanted) | set(folder.glob("*/.*.draft")):
        remove(stale)
    return jobs


def trained(base: Checkpoint, job: Job) -> Checkpoint:
    return replace(base, name=job.name, revision=None, trained=job.folder / FILE)


def embed(encoder: Encoder, audio: Sequence[str], frames: FrameStore, cache: Cache) -> None:
    """As extraction would, but starting from the frozen layers' frames."""

    def kept(keys: Sequence[str]) -> Iterator[Array]:
        for first in range(0, len(keys), READ_AHEAD):
            yield from frames.get(keys[first : first + READ_AHEAD])

    fill(encoder, audio, cache, lambda keys: encoder.finish(frames.encoder.layers[0], kept(keys)))
