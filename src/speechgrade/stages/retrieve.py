"""Checks the feature tables, and gets the development patients' rows from Feast, for the stages that train."""

import json
import shutil

import pandas as pd
from safetensors.numpy import save_file

from speechgrade.core.errors import ManifestError
from speechgrade.core.feature_checks import feature_checks, table_faults
from speechgrade.core.files import Record, atomic, read_record
from speechgrade.core.progress import progress
from speechgrade.core.study import Study
from speechgrade.core.workspace import StudyPaths
from speechgrade.platform.expectations import run_checks
from speechgrade.stages.examples import Examples


def run(study: StudyPaths) -> None:
    tasks, tables = Study.read(study.settings).tasks, read_record(study.feature_index)["tables"]
    _check_tables(study, tables)
    patients = read_record(study.development_patients)["patients"]
    # Each file says whose features it holds, so that `forget` can tell.
    examples, whose = (
        Examples(study, patients, kept=0),
        {"patients": json.dumps([each["patient"] for each in patients])},
    )
    with atomic(study.training) as draft:
        draft.mkdir()
        shutil.copyfile(study.feature_index, draft / study.feature_index.name)
        for table in progress(tables, "Reading features", len(tables), "tables"):
            save_file(
                {"blocks": examples.blocks([table["version"]], tasks)}, draft / f"{table['version']}.safetensors", whose
            )


def _check_tables(study: StudyPaths, tables: list[Record]) -> None:
    recordings = pd.read_parquet(study.recordings, columns=["recording", "audio", "path"])
    facts = [table_faults(study.features / table["file"], table["version"], recordings) for table in tables]
    if faults := run_checks(pd.concat(facts, ignore_index=True), feature_checks()):
        advice = f"Rebuild them: `dvc repro --force --single-item embed@{study.name}`."
        raise ManifestError(study.features, faults, advice)
