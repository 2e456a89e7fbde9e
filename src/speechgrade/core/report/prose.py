"""The verdict and the methods paragraph, written from a study's results."""

from speechgrade.core.errors import count
from speechgrade.core.files import Record
from speechgrade.core.learning.uncertainty import patients_needed
from speechgrade.core.metrics import RESAMPLES, probability_above_chance
from speechgrade.core.report import wording
from speechgrade.core.report.wording import listed, percent


def headline(report: Record) -> str:
    if _no_better_than_chance(report):
        return "These patients do not show that the model is better than guessing."
    if flagged := _flagged(report):
        return f"The model does better than guessing, but it may be following {listed(flagged, 'or')}."
    return "The model does better than guessing, and the audit found no shortcut."


def findings(report: Record) -> list[str]:
    development, held_out = report["development"], report["held_out"]
    lines = [
        f"In cross-validation it graded {_hits(development)}, each by a model that had not heard them. "
        f"Always giving the commonest grade would get {percent(development['majority_accuracy'])}."
    ]
    if held_out:
        lines.append(f"Once locked, it graded {_hits(held_out, 'held-out ')}.")
    weakest = min(development["recall"], key=development["recall"].get)
    if development["recall"][weakest] < 1:
        lines.append(f"Its weakest grade is {weakest}, with {percent(development['recall'][weakest])} recognised.")
    if len(report["labels"]) > 2:
        matrix = development["confusion"]
        far = sum(cell for i, row in enumerate(matrix) for j, cell in enumerate(row) if abs(i - j) > 1)
        lines.append(
            f"{far or 'None'} of the development patients {'were' if far > 1 else 'was'} two or more grades off."
        )
    doubt = (held_out or development)["uncertainty"]
    patients, kind = (held_out or development)["patients"], "held-out" if held_out else "development"
    kept = patients - doubt["referred"]
    lines.append(
        f"It would refer {doubt['referred']} of the {patients} {kind} patients to a clinician as unsure."
        + (
            f" It graded {doubt['correct_of_not_referred']} of the other {kept} correctly."
            if 0 < kept < patients
            else ""
        )
    )
    return lines


def cautions(report: Record) -> list[str]:
    """What a reader must know before trusting a model's figures."""
    lines, score = [], report["development"]["macro_f1"]
    if flagged := _flagged(report):
        scores = [f"{row['macro_f1']:.2f} for {row['factor']}" for row in report["shortcuts"] if row["flagged"]]
        lines.append(
            f"Possible shortcut: the grade can be told in part from {listed(flagged, 'or')} alone. "
            f"Macro-F1 is {score:.2f} for the model, against {listed(scores)}."
        )
    rival = max(report["shortcuts"], key=lambda row: row["macro_f1"], default=None)
    if rival and rival["model_lead"][0] <= 0:
        lines.append(f"The model is not clearly better than a guess from {rival['factor']} alone.")
    if report["unscored"]:
        lines.append("This run took no look at the held-out patients, so nothing has tested the final model itself.")
    elif not report["held_out"] and not report["zero_shot"]:
        lines.append("No patients were held out, so nothing has tested the final model itself.")
    if absent := [label for label, recall in (report["held_out"] or {}).get("recall", {}).items() if recall is None]:
        lines.append(
            f"No held-out patient is graded {listed(absent, 'or')}, so the held-out result says nothing of them."
        )
    if report["looks"] > 1:
        lines.append(
            f"{report['looks']} locked models have been scored on these held-out patients: this is no first look."
        )
    needed = patients_needed(report["uncertainty"]["coverage"])
    rows = zip(report["labels"], report["development"]["confusion"], strict=True)
    if few := [label for label, row in rows if sum(row) < needed]:
        lines.append(
            f"The model can never rule out {listed(few, 'or')}: that takes {needed} development patients of a grade."
        )
    return lines


def methods(report: Record) -> str:
    return " ".join(filter(None, [*_data(report), *_model(report), *_statistics(report)]))


def _data(report: Record) -> list[str]:
    settings, cohort, tasks = report["settings"], report["cohort"], len(report["settings"]["tasks"])
    sizes = {group: sum(each.values()) for group, each in cohort.items()}
    revision = report["lineage"]["encoder_revision"]
    source = (
        "80-band log-mel frames"
        if report["encoder"] == "log-mel"
        else f"the frames of the frozen encoder {report['encoder']}{f' (commit {revision[:8]})' if revision else ''}, "
        f"in {settings['precision']} precision, at {wording.layers(settings['layers'], settings['blend'])}"
    )
    return [
        "All speech was synthetic." if report["synthetic"] else "",
        f"One visit from each of {sizes['development']} development and {sizes['held_out']} held-out patients was "
        f"used, graded {listed(report['labels'], 'or')}.",
        f"{count(sizes['set_aside'], 'incomplete visit')} had been set aside." if sizes["set_aside"] else "",
        "Recordings were made mono, centred and resampled to 16 kHz, and each was encoded without padding.",
        f"A recording was the mean and the population standard deviation of {source}.",
        f"A patient's {tasks} tasks were concatenated in a fixed order."
        if settings["aggregation"] == "concatenate" and tasks > 1
        else f"A patient's {'tasks' if tasks > 1 else 'recordings'} were averaged.",
    ]


def _model(report: Record) -> list[str]:
    settings, folds = report["settings"], report["settings"]["folds"]["count"]
    several = len(settings["layers"]) > 1
    searched = [
        f"{key.replace('_', ' ')} {listed(map(wording.value, each), 'or')}" for key, each in settings["grid"].items()
    ]
    steps = ["standardised"]
    steps += ["weighted by each layer's squared kernel alignment with the labels"] * (several and settings["blend"])
    steps += ["reduced by exact PCA" if "components" in settings["grid"] else "scaled to unit length"]
    return [
        f"Within each training subset, features were {listed(steps)}, then graded by "
        f"{wording.CLASSIFIERS[settings['classifier']]} ({'; '.join(searched)}).",
        f"Cross-validation was nested and stratified by patient, with {folds} outer folds (seed "
        f"{settings['folds']['seed']}) and the other {folds - 1} as inner folds, whose pooled macro-F1 chose the "
        "settings.",
        f"A separate {folds}-fold search chose the final model ({wording.settings(report['model'])}), which was "
        "fitted to all development patients and locked"
        + (" before the held-out patients were graded." if report["held_out"] else "."),
        "Probabilities were calibrated by temperature scaling, and class-conditional conformal sets were fitted for "
        f"{percent(report['uncertainty']['coverage'])} coverage, both on out-of-fold predictions of development "
        "patients.",
    ]


def _statistics(report: Record) -> list[str]:
    lines = [
        "Intervals are 95%: Wilson's for accuracy, Clopper and Pearson's for recall and precision, and otherwise from "
        f"{RESAMPLES:,} class-stratified bootstrap resamples of patients."
    ]
    if report["arms"]:
        lines.append(
            f"The same folds served {count(len(report['arms']), 'other model')}, locked with the primary one."
            + (
                " They were compared by paired bootstrap intervals, and by exact McNemar tests with Holm's adjustment."
                if any("versus" in arm["development"] for arm in report["arms"])
                else ""
            )
        )
    for key, whom in (("repeats", "development"), ("pooled_repeats", "development and held-out")):
        if each := report[key]:
            lines.append(f"Nested cross-validation was run {count(len(each['runs']), 'time')} on the {whom} patients.")
    if test := report["permutation"]:
        lines.append(
            f"The whole procedure was rerun on {count(len(test['null']), 'permutation')} of the labels within folds."
        )
    if report["shortcuts"]:
        lines.append(
            f"Each possible shortcut ({', '.join(row['factor'] for row in report['shortcuts'])}) was used alone to "
            "predict the grade, by kernel ridge on the same folds, with Holm-adjusted permutation tests."
        )
    if report["task_effects"]:
        lines.append(
            "Each task was replaced in turn by its mean over the training patients, to measure reliance on it."
        )
    return lines


def _flagged(report: Record) -> list[str]:
    factors = [row["factor"] for row in report["shortcuts"] if row["flagged"]]
    return [factor for factor in factors if factor != "age and sex" or not {"age", "sex"} & set(factors)]


def _no_better_than_chance(report: Record) -> bool:
    test = report["permutation"]
    # With under 19 permutations, no result could reach 0.05.
    failed = bool(test) and test["p"] > max(0.05, 1 / (1 + len(test["null"])))
    return failed or probability_above_chance(report["development"]["confusion"]) < 0.95


def _hits(summary: Record, kind: str = "") -> str:
    low, high = map(percent, summary["intervals"]["accuracy"])
    hits = round(summary["accuracy"] * summary["patients"])
    return (
        f"{hits} of {summary['patients']} {kind}patients correctly "
        f"({percent(summary['accuracy'])}; plausibly {low} to {high})"
    )
