"""The study's metrics, for a table of anyone's predictions."""

from pathlib import Path

import pandas as pd

from speechgrade.core import comparison, metrics
from speechgrade.core.errors import DataError, Fault, ManifestError, UsageError, did_you_mean
from speechgrade.core.files import Record
from speechgrade.core.manifest import NO_ROWS, column, respell
from speechgrade.core.progress import say
from speechgrade.core.sheets import Header, read_sheet
from speechgrade.core.text import label_problem
from speechgrade.core.visits import patient_names

COLUMNS = ("speaker", "label", "predicted")


def score_file(path: Path, labels: list[str], against: Path | None = None) -> Record:
    """With `against`, also a paired comparison with that file's predictions."""
    if problem := label_problem(labels):
        raise UsageError(f"--labels: {problem}.")
    own = _read(path, labels)
    summary = metrics.summarise(own["label"], own["predicted"], labels) | {"labels": labels}
    if against:
        other = _read(against, labels)
        if lone := sorted(set(own.index) ^ set(other.index)):
            raise DataError(f"These speakers are in only one of {path} and {against}: {', '.join(lone)}.")
        other = other.loc[own.index]
        if unlike := list(own.index[own["label"] != other["label"]]):
            raise DataError(f"{path} and {against} give these speakers different labels: {', '.join(unlike)}.")
        summary["versus"] = comparison.paired(own["label"], other["predicted"], own["predicted"], len(labels))
    return summary


def _read(path: Path, labels: list[str]) -> pd.DataFrame:
    """By speaker, with labels as their place in the order of severity."""
    cells, _ = read_sheet(path, Header(COLUMNS))
    table = pd.DataFrame({name: respell(cells[name], labels) for name in COLUMNS[1:]})
    speaker, patient = cells["speaker"], patient_names(cells)
    faults = [NO_ROWS] if table.empty else []
    faults += [Fault((row,), "empty", "speaker is empty.") for row in table.index[speaker == ""]]
    for name in COLUMNS[1:]:
        for value, rows in table[~table[name].isin(labels)].groupby(name):
            message = f"{name} is '{value}', and must be one of {', '.join(labels)}.{did_you_mean(str(value), labels)}"
            faults.append(Fault(tuple(rows.index), name, message))
    for name, rows in table[patient.duplicated(keep=False) & (speaker != "")].groupby(patient):
        message = f"speaker {name} has {len(rows)} rows. The intervals count each row as a patient, so keep one."
        faults.append(Fault(tuple(rows.index), "speaker", message))
    if faults:
        raise ManifestError(path, faults)
    if len(sides := sorted(set(column(cells, "split")) - {""})) > 1:
        say(f"{path} mixes splits ({', '.join(sides)}). They are scored together.")
    return table.map(labels.index).set_axis(list(patient))
