"""A study's visits as feature vectors, by way of Feast."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pandas as pd

from speechgrade.core.files import Record
from speechgrade.core.visits import Blocks, by_task
from speechgrade.core.workspace import StudyPaths
from speechgrade.platform.feast import TIME, Store


class Examples:
    """Reads the features of the given visits, and of no others. Each visit has `patient` and `visit`."""

    def __init__(self, study: StudyPaths, visits: Sequence[Record], kept: int | None = None) -> None:
        """`kept` is the most tables to remember."""
        self.store = Store(study)
        keys = pd.DataFrame(visits, columns=["patient", "visit"]).reset_index(names="example")
        self.recordings = keys.merge(pd.read_parquet(study.recordings), on=["patient", "visit"])
        # A visit is asked for as it stood when its last recording was made.
        self.recordings[TIME] = self.recordings.groupby("example")[TIME].transform("max")
        self._read = lru_cache(maxsize=kept)(lambda version: self.store.embeddings(version, self.recordings))

    def blocks(self, versions: Sequence[str], tasks: Sequence[str]) -> Blocks:
        """With a layer for each version."""
        embeddings = np.stack([self._read(version) for version in versions], axis=1)
        visits = self.recordings.groupby("example")
        return np.stack([by_task(embeddings[rows.index], rows["task"], tasks) for _, rows in visits])
