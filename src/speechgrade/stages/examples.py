"""A study's visits as feature vectors, by way of Feast."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from speechgrade.core.files import Record
from speechgrade.core.tables import Matrix
from speechgrade.core.visits import Aggregation, aggregate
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

    def vectors(self, version: str, tasks: Sequence[str], how: Aggregation) -> Matrix:
        embeddings = self.store.embeddings(version, self.recordings)
        visits = self.recordings.groupby("example")
        return np.stack([aggregate(embeddings[rows.index], rows["task"], tasks, how) for _, rows in visits])

    def materialise(self, versions: Sequence[str], tasks: Sequence[str], how: Aggregation) -> None:
        patients = self.recordings.groupby("example")[["patient", "visit", TIME]].first()
        self.store.materialise(patients, {version: self.vectors(version, tasks, how) for version in versions})
