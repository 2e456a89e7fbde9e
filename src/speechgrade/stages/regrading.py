"""A study's visits, as any of its models sees them: also an older one, whose features the study no longer computes."""

from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

from speechgrade.core.cache import Cache
from speechgrade.core.files import Record
from speechgrade.core.model import Model
from speechgrade.core.visits import Blocks, by_task
from speechgrade.core.workspace import StudyPaths


def suited(model: Model, visits: Sequence[Record]) -> list[Record]:
    """Those of `visits.json` that are complete, have the model's tasks, and are of its aetiology or healthy."""
    return [
        visit
        for visit in visits
        if not visit["missing"]
        and {*model.tasks} <= {task for task, _ in visit["audio"]}
        and model.takes(visit["aetiology"])
    ]


def blocks_of(study: StudyPaths, folder: Path, model: Model, visits: Sequence[Record]) -> Blocks:
    """From the cache. What it lacks is encoded by the model's own encoder."""
    audio = {key for visit in visits for _, key in visit["audio"]}
    with Cache(study.workspace.cache) as cache:
        if any(cache.embedding(version, key) is None for key in audio for version in model.versions):
            from speechgrade.core.extraction import extract
            from speechgrade.core.grading import Grader
            from speechgrade.stages.embed import stored_recordings

            rows = pd.read_parquet(study.recordings)
            # An encoder's folder may be given relative to the workspace.
            with chdir(study.workspace.root):
                extract(Grader(folder).encoder, stored_recordings(study, rows[rows["audio"].isin(audio)]), cache)

        def one(visit: Record) -> Blocks:
            layers = [[cache.embedding(version, key) for version in model.versions] for _, key in visit["audio"]]
            return by_task(np.array(layers, np.float32), (task for task, _ in visit["audio"]), model.tasks)

        return np.stack([one(visit) for visit in visits])
