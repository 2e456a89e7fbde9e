"""Gets the development patients' features from Feast. The stages that train read these, so they see nobody else."""

import shutil

import numpy as np

from speechgrade.core.files import atomic, read_record
from speechgrade.core.progress import progress
from speechgrade.core.study import Study
from speechgrade.core.workspace import StudyPaths
from speechgrade.stages.examples import Examples


def run(study: StudyPaths) -> None:
    tasks, tables = Study.read(study.settings).tasks, read_record(study.feature_index)["tables"]
    examples = Examples(study, read_record(study.development_patients)["patients"])
    with atomic(study.training) as draft:
        draft.mkdir()
        shutil.copyfile(study.feature_index, draft / study.feature_index.name)
        for table in progress(tables, "Reading features", len(tables), "tables"):
            np.save(draft / f"{table['version']}.npy", examples.blocks([table["version"]], tasks))
