"""What a feature table must satisfy. Great Expectations runs these checks."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from speechgrade.core.checks import Check
from speechgrade.core.errors import Fault, name_some
from speechgrade.core.tables import batches

PROBLEMS = {
    "missing": ("Every recording has a row", "lacks the present audio of"),
    "extra": ("No row is repeated, or of no recording", "has a repeated or unknown row for"),
    "not_finite": ("Every value is finite", "holds numbers that are not finite for"),
    "other_version": ("Every row is of the table's feature version", "holds another feature version for"),
}


def table_faults(path: Path, version: str, recordings: pd.DataFrame) -> pd.DataFrame:
    """A row for each of the table's rows and the study's `recordings`. A problem's column is null where all is well."""
    parts, keys = [], ["recording", "audio"]
    for batch in batches(path, [*keys, "version", "embedding"]):
        vectors = batch["embedding"]
        finite = np.isfinite(vectors.flatten().to_numpy(zero_copy_only=False))
        owners = pc.list_parent_indices(vectors).to_numpy()
        part = batch.select([*keys, "version"]).to_pandas()
        part["width"] = np.bincount(owners, minlength=len(part))
        part["not_finite"] = (np.bincount(owners[~finite], minlength=len(part)) > 0) | (part["width"] == 0)
        parts.append(part)
    rows = pd.concat(parts) if parts else pd.DataFrame(columns=[*keys, "version", "width", "not_finite"])
    rows["other_version"] = (rows["version"] != version) | (rows["width"] != rows["width"].median())
    rows = recordings[[*keys, "path"]].merge(rows, on=keys, how="outer", indicator="found")
    rows["missing"] = rows["found"] == "left_only"
    rows["extra"] = (rows["found"] == "right_only") | rows.duplicated(keys)
    names = rows["path"].fillna(rows["recording"])
    return pd.DataFrame({"table": path.name, **{name: names.where(rows[name].eq(True)) for name in PROBLEMS}})


def feature_checks() -> list[Check]:
    def explain(column: str, wrong: str) -> Callable[[pd.DataFrame], list[Fault]]:
        return lambda bad: [
            Fault((), column, f"{table} {wrong} {name_some(list(rows[column]))}.")
            for table, rows in bad.groupby("table")
        ]

    return [Check("features", title, "empty", name, explain(name, wrong)) for name, (title, wrong) in PROBLEMS.items()]
