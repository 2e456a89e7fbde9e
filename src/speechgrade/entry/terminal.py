"""Text for the terminal."""

import os
import shlex
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from speechgrade.core.errors import count
from speechgrade.core.files import Record, read_record, short
from speechgrade.core.report.wording import METRICS, figure
from speechgrade.core.workspace import StudyPaths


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


def results(study: StudyPaths, decisions: Sequence[Record]) -> str:
    models, report = study.models(), read_record(study.reports / "metrics.json")
    rows = [["", "patients", *METRICS.values()]]
    for model in models:
        own = model.result.metrics
        kind = own.get("development_speakers", "nested")
        for side, title in (("development", f"development ({kind})"), ("held_out", "held out")):
            if summary := own[side]:
                start = f"{own['aetiology']}, " if own.get("aetiology") else ""
                rows.append([start + title, str(summary["patients"]), *(figure(summary[key]) for key in METRICS)])
    synthetic = ": SYNTHETIC DATA, not a clinical result" if report["synthetic"] else ""
    lines = ["", f"Study {study.name}{synthetic}", table(rows)]
    if "models" in report:
        lines += ["", *report["verdict"]["findings"]]
    elif set_aside := {label: visits for label, visits in report["cohort"]["set_aside"].items() if visits}:
        lines.append(f"Incomplete visits set aside: {', '.join(f'{n} {label}' for label, n in set_aside.items())}.")
    lines += ["", report["verdict"]["headline"], *report["verdict"]["cautions"], "", *map(decided, decisions)]
    root, alias = study.workspace.root, "champion" if all(each["promoted"] for each in decisions) else "challenger"
    new = f"data/{study.name}/new_patients.csv"
    steps = [
        ["  Report", os.path.relpath(study.reports / "report.html")],
        ["  Data checks", os.path.relpath(study.data_docs / "index.html")],
        ["  Compare runs", f"{change_to(root)}speechgrade ui"],
        [
            "  Grade",
            f"{change_to(root)}speechgrade predict {new if (root / new).exists() else 'NEW.csv'} --model "
            f"models:/{study.name}@{alias}",
        ],
        ["  Serve", f"{change_to(root)}speechgrade serve" + f" --alias {alias}" * (alias != "champion")],
    ]
    return "\n".join([*lines, "", "Next:", table(steps)])


def decided(decision: Record) -> str:
    name, failed = decision["model"], [f"  {gate['reason']}" for gate in decision["gates"] if not gate["passed"]]
    if decision["promoted"]:
        how = "promoted" + " by an override" * bool(failed)
        return "\n".join([f"Model {short(decision['lock'])} is {how}: it is models:/{name}@champion.", *failed])
    start = (
        f"Model {short(decision['lock'])} is not promoted ({decision['outcome']}), and stays models:/{name}@challenger:"
    )
    return "\n".join([start, *failed])


def monitoring(found: Record) -> str:
    lines = [
        f"Champion {short(found['lock'])} of {found['model']}, on the latest visit of "
        f"{count(found['patients'], 'patient')}." + " SYNTHETIC DATA." * found["synthetic"]
    ]
    if found["drift"]:
        rows = [
            [f"  {each['aspect']}", f"p = {each['holm_p']:.3f}", "CHANGED" * each["flagged"]] for each in found["drift"]
        ]
        lines += [table(rows)]
    else:
        lines += ["  There are too few visits to look for drift."]
    if summary := found["accuracy"]:
        low, high = map(figure, summary["balanced_accuracy_credible_interval"])
        lines += [
            f"  Balanced accuracy on {count(summary['patients'], 'new, labelled patient')} is "
            f"{figure(summary['balanced_accuracy'])} [{low}, {high}]."
            + " It is LOWER than in development."
            * found["fell"]
        ]
    for key, what in (("unusable", "unusable audio"), ("other_labels", "a label that the model does not have")):
        lines += [f"  Left out for {what}: {count(found[key], 'visit')}."] * bool(found[key])
    quiet = "Nothing is flagged." if found["drift"] or summary else "Nothing could be checked."
    return "\n".join([*lines, f"Flagged: {', '.join(found['flagged'])}." if found["flagged"] else quiet])


def grades(records: Sequence[Record]) -> str:
    rows = [["speaker", "visit", "grade", *(f"p({label})" for label in records[0]["probabilities"]), "possible", ""]]
    for each in records:
        start = [each["speaker"], each["visit"] or "-", each["label"], *map(figure, each["probabilities"].values())]
        rows.append([*start, ", ".join(each["possible"]), "refer to a clinician" * each["refer"]])
    return table(rows)


def scores(summary: Record) -> str:
    def estimate(value: float | None, interval: Sequence[float | None] | None, sign: str = "") -> str:
        return figure(value, sign) + (f" [{', '.join(figure(bound, sign) for bound in interval)}]" if interval else "")

    labels = summary["labels"]
    overall = [[name, estimate(summary[key], summary["intervals"][key])] for key, name in METRICS.items()]
    by_label = [["label", "recall", "precision", *(f"as {label}" for label in labels)]]
    for label, counts in zip(labels, summary["confusion"], strict=True):
        shares = [estimate(summary[key][label], summary[f"{key}_intervals"][label]) for key in ("recall", "precision")]
        by_label.append([label, *shares, *map(str, counts)])
    parts = [
        f"{summary['patients']} speakers, with 95% intervals.",
        table([*overall, ["Majority accuracy", figure(summary["majority_accuracy"])]]),
        table(by_label),
    ]
    if test := summary.get("versus"):
        gaps = [[name, estimate(test["difference"][key], test["intervals"][key], "+")] for key, name in METRICS.items()]
        parts.append(
            f"Less the other file's:\n{table(gaps)}\n"
            f"Only this one is right for {test['other_only']}, and only the other for {test['reference_only']}. "
            f"McNemar's exact p is {test['p']:.3g}."
        )
    return "\n\n".join(parts)


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)
