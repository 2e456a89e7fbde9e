"""A study's visits as feature vectors, by way of Feast."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from speechgrade.core.files import Record
from speechgrade.core.model import input_version
from speechgrade.core.tables import Matrix
from speechgrade.core.visits import Aggregation, Blocks, aggregate, by_task
from speechgrade.core.workspace import StudyPaths
from speechgrade.platform.feast import TIME, Store


class Examples:
    """Reads the features of the given visits, and of no others. Each visit has `patient` and `visit`."""

    def __init__(self, study: StudyPaths, visits: Sequence[Record]) -> None:
        self.store = Store(study)
        keys = pd.DataFrame(visits, columns=["patient", "visit"]).reset_index(names="example")
        self.recordings = keys.merge(pd.read_parquet(study.recordings), on=["patient", "visit"])
        # A visit is asked for as it stood when its last recording was made.
        self.recordings[TIME] = self.recordings.groupby("example")[TIME].transform("max")
        self._read: dict[str, Matrix] = {}

    def blocks(self, versions: Sequence[str], tasks: Sequence[str]) -> Blocks:
        """With a layer for each version."""
        self._read |= {v: self.store.embeddings(v, self.recordings) for v in versions if v not in self._read}
        embeddings = np.stack([self._read[version] for version in versions], axis=1)
        visits = self.recordings.groupby("example")
        return np.stack([by_task(embeddings[rows.index], rows["task"], tasks) for _, rows in visits])

    def materialise(self, inputs: Sequence[Sequence[str]], tasks: Sequence[str], how: Aggregation) -> None:
        """Put each model's input online, given the feature versions of its layers."""
        patients = self.recordings.groupby("example")[["patient", "visit", TIME]].first()
        vectors = {input_version(versions): aggregate(self.blocks(versions, tasks), how) for versions in inputs}
        self.store.materialise(patients, vectors)
