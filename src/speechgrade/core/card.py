"""A model's card, as plain text. It names no patient."""

import textwrap
from collections.abc import Sequence

from speechgrade.core.errors import count, name_some
from speechgrade.core.files import Record, short
from speechgrade.core.report.wording import figure, listed, percent

WIDTH = 96


def model_card(report: Record, decisions: Sequence[Record], looks: int) -> str:
    """`report` is the model's metrics. `looks` is how many models its held-out patients have scored by now."""
    lineage, tasks, aetiology = report["lineage"], report["settings"]["tasks"], report.get("aetiology")
    sections = {
        "Intended use": [
            "SYNTHETIC DATA: a speech synthesiser made its patients. Its grades mean nothing for a real one."
            * report["synthetic"],
            f"It grades a visit as {listed(report['labels'], 'or')}, from "
            + (f"recordings of {count(len(tasks), 'task')}: {name_some(tasks)}." if tasks else "any recordings."),
            f"It is for patients whose aetiology is {aetiology}, and for no others." if aetiology else "",
            "It is an adjunct to a clinician's judgement. It is not a diagnosis.",
        ],
        "Results": [
            _result("Development", report["development"]),
            _result("Held out", report["held_out"]) if report["held_out"] else "Held out: not scored.",
            f"Looks at its held-out patients, by this and other models: {looks}.",
        ],
        "Limits": [
            "The results hold for patients, rooms and microphones like the cohort's. Check it on your own first.",
            "Its set of possible grades is meant to hold the true one for "
            f"{percent(report['uncertainty']['coverage'])} of each grade's patients.",
            *report["verdict"]["cautions"],
        ],
        "Lineage": [
            f"Study {report['study']}, encoder {report['encoder']}"
            + (f" at commit {lineage['encoder_revision'][:8]}." if lineage["encoder_revision"] else "."),
            f"Lock {short(lineage['lock'])}, data {short(lineage['data_version'])}, features "
            f"{lineage['feature_version']}.",
        ],
        "Decisions": [describe(each) for each in decisions if each["lock"] == lineage["lock"]][-3:] or ["None yet."],
    }
    parts = [f"Model {report['name']}"]
    for heading, lines in sections.items():
        wrapped = [textwrap.fill(line, WIDTH, initial_indent="- ", subsequent_indent="  ") for line in lines if line]
        parts.append("\n".join([heading, *wrapped]))
    return "\n\n".join(parts)


def describe(decision: Record) -> str:
    failed = "; ".join(gate["reason"] for gate in decision["gates"] if not gate["passed"])
    text = f"{decision['time'][:10]}: {decision['outcome']}." + f" Failed: {failed}." * bool(failed)
    return text + f" Reason given: {decision['reason']}" * bool(decision["reason"])


def _result(side: str, summary: Record) -> str:
    low, high = map(figure, summary["intervals"]["macro_f1"])
    recall = ", ".join(f"{label} {figure(value)}" for label, value in summary["recall"].items())
    return (
        f"{side}, {count(summary['patients'], 'patient')}: macro-F1 {figure(summary['macro_f1'])} [{low}, {high}]. "
        f"Recall: {recall}."
    )
