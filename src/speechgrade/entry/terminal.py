"""Text for the terminal."""

import os
import shlex
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from speechgrade.core.files import Record
from speechgrade.core.workspace import StudyPaths

COLUMNS = {"accuracy": "accuracy", "macro_f1": "macro-F1", "balanced_accuracy": "balanced acc.", "qwk": "QWK"}


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join(cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)) for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)


def change_to(folder: Path) -> str:
    """What to type first to be in `folder`."""
    relative = os.path.relpath(folder)
    return (
        "" if relative == "." else f"cd {shlex.quote(relative if not relative.startswith('..') else str(folder))} && "
    )


def results(study: StudyPaths, decision: Record) -> str:
    report, name = study.result.metrics, study.name
    rows = [["", "patients", *COLUMNS.values()]]
    for side, title in (("development", "development (nested)"), ("held_out", "held out")):
        if summary := report[side]:
            values = ["-" if summary[key] is None else f"{summary[key]:.3f}" for key in COLUMNS]
            rows.append([title, str(summary["patients"]), *values])
    lines = [
        "",
        f"Study {name}" + (": SYNTHETIC DATA, not a clinical result" if report["synthetic"] else ""),
        table(rows),
    ]
    if set_aside := {label: visits for label, visits in report["cohort"]["set_aside"].items() if visits}:
        lines.append(f"Incomplete visits set aside: {', '.join(f'{n} {label}' for label, n in set_aside.items())}.")
    if report["looks"] > 1:
        lines.append(f"{report['looks']} models have been scored on these held-out patients.")
    alias = "champion" if decision["promoted"] else "challenger"
    if decision["promoted"]:
        lines += ["", f"The model is promoted: it is models:/{name}@champion."]
    else:
        lines += ["", f"The model is not promoted, and stays models:/{name}@challenger. By registry/policy.yaml:"]
        lines += [f"  {gate['reason']}" for gate in decision["gates"] if not gate["passed"]]
    root = study.workspace.root
    new = f"data/{name}/new_patients.csv"
    new = new if (root / new).exists() else "NEW.csv"
    steps = [
        ["  Report", os.path.relpath(study.reports / "report.html")],
        ["  Data checks", os.path.relpath(study.data_docs / "index.html")],
        ["  Compare runs", f"{change_to(root)}speechgrade ui"],
        [
            "  Grade",
            f"{change_to(root)}speechgrade predict {new} --model models:/{name}@{alias}",
        ],
    ]
    return "\n".join([*lines, "", "Next:", table(steps)])


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)
