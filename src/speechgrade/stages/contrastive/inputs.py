"""What the earlier stages of a contrastive study left for the later ones."""

from collections.abc import Mapping
from functools import lru_cache

import pandas as pd

from speechgrade.core.contrastive.evaluation import Evaluation
from speechgrade.core.contrastive.pools import Cohort, Run
from speechgrade.core.contrastive.settings import ContrastiveStudy
from speechgrade.core.files import read_record
from speechgrade.core.tables import Matrix
from speechgrade.core.workspace import StudyPaths


def read_cohort(study: StudyPaths, held_out: Mapping[str, str] | None = None) -> Cohort:
    """With the labels of the `held_out` speakers, once a look at them is in the ledger."""
    table, settings = pd.read_parquet(study.utterances), ContrastiveStudy.read(study.settings)
    grades = table["patient"].map({name: settings.grade(label) for name, label in (held_out or {}).items()})
    return Cohort(
        table.assign(label=grades.fillna(table["label"])), settings, read_record(study.pseudo_labels)["labels"]
    )


def open_evaluation(study: StudyPaths, cohort: Cohort) -> Evaluation:
    """Its embeddings come from Feast."""
    from speechgrade.platform.feast import Store

    index, store = read_record(study.feature_index), Store(study)

    @lru_cache(maxsize=16)
    def fetch(version: str, rows: tuple[int, ...]) -> Matrix:
        return store.embeddings(version, cohort.table.loc[list(rows)])

    versions = {Run(**each["run"]): each["version"] for each in index["runs"]}
    return Evaluation(cohort, versions, index["frozen"], lambda version, rows: fetch(version, tuple(rows.index)))
