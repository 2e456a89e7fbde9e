"""A contrastive study's verdict and methods paragraph, written from its results."""

from speechgrade.core.errors import count
from speechgrade.core.files import Record
from speechgrade.core.report import prose
from speechgrade.core.report.wording import listed

ARMS = {
    "own": "Its own encoder",
    "own_clinical": "Its own, no pseudo-labels",
    "mixed": "Mixed encoder",
    "mixed_clinical": "Mixed, no pseudo-labels",
    "mixed_own_head": "Mixed, with its own head",
    "frozen": "Frozen, last layer",
    "frozen_lower": "Frozen, below the trained layers",
}
RIVALS = {
    "frozen": "the frozen encoder",
    "frozen_lower": "the frozen layer below the trained ones",
    "mixed": "the mixed encoder",
    "own_clinical": "itself without pseudo-labels",
}


def title(model: Record) -> str:
    return str(model["aetiology"] or model["name"])


def linear_arms(model: Record) -> dict[str, Record]:
    return {each["arm"]: each for each in model["comparison"]["arms"] if each["probe"] == "linear"}


def verdict(report: Record) -> Record:
    models = list(report["models"].values())
    leads = [linear_arms(model)["frozen"]["lead"]["utterance"] for model in models]
    ahead, clear = sum(each["difference"] > 0 for each in leads), sum(each["interval"][0] > 0 for each in leads)
    headline = (
        f"Per utterance, training beat the frozen encoder's last layer for {ahead} of {count(len(models), 'model')}"
        + (f", and clearly for {clear}." if ahead else ".")
    )
    if behind := sum(linear_arms(model)["frozen_lower"]["lead"]["utterance"]["difference"] < 0 for model in models):
        headline += f" A lower frozen layer did better than training for {behind}."
    if behind := sum(linear_arms(model)["frozen"]["lead"]["speaker"]["difference"] < 0 for model in models):
        headline += f" Per speaker, the frozen encoder did better for {behind}."
    shared: dict[str, list[str]] = {}
    for model in models:
        for line in _cautions(report | model):
            shared.setdefault(line, []).append(title(model))
    cautions = [line if len(names) == len(models) else f"{listed(names)}: {line}" for line, names in shared.items()]
    return {"headline": headline, "findings": [*map(_finding, models)], "cautions": cautions}


def methods(report: Record) -> str:
    settings, training = report["settings"], report["settings"]["training"]
    seeds, folds = len(settings["runs"]["seeds"]), settings["leave_out"]["speaker_folds"]
    lines = [
        "All speech was synthetic." if report["synthetic"] else "",
        "One partition of the speakers served every stage and aetiology, and one visit of each speaker was used.",
        f"The top {count(training['layers'], 'layer')} of {report['encoder']} and a projection head were trained on "
        f"mean-pooled frames, by AdamW at {training['learning_rate']:g} in batches of {training['batch_size']}.",
        "Stage 1 separated healthy speakers from patients by InfoNCE, and was shared. Each aetiology, with controls in "
        f"its languages, then had boundary InfoNCE (temperature {training['temperature']:g}, hard negatives weighted "
        f"{training['hard_negative_weight']:g}), ordinal triplets (margins {listed(training['margins'])}) and, given "
        "two languages, cross-lingual InfoNCE.",
        f"A stage ran for at most {count(training['epochs'], 'epoch')}, and kept its best by validation macro-F1.",
        "Pseudo-labels came from phonological profiles, were calibrated on training speakers within each corpus, and "
        "only trained." * any(each["pseudo_labelled"] for each in report["calibrations"]),
        "Probes were an unweighted logistic regression and 15 nearest neighbours, fitted on training utterances. A "
        "frozen layer's means were standardised first. A speaker's grade came from the mean over their utterances.",
        f"Comparisons are means over {count(seeds, 'seed')}, with 95% intervals from resampling speakers.",
        f"Development results are from {folds} folds of the training speakers, each trained again from stage 1."
        if folds
        else "Development results are those of the validation speakers.",
    ]
    return " ".join(filter(None, lines))


def _finding(model: Record) -> str:
    arms, split = linear_arms(model), model["comparison"]["split"]
    own = arms["own"]
    rivals = [f"{arms[arm]['utterance']['macro_f1']:.2f} for {name}" for arm, name in RIVALS.items() if arm in arms]
    return (
        f"{title(model)}: on {count(own['speaker']['count'], f'{split} speaker')}, macro-F1 is "
        f"{own['speaker']['macro_f1']:.2f} per speaker and {own['utterance']['macro_f1']:.2f} per utterance. "
        f"Per utterance, it is {listed(rivals)}."
    )


def _cautions(model: Record) -> list[str]:
    lines = prose.cautions(model | {"shortcuts": model["shortcuts"] or []})
    if model["shortcuts"] is None:
        lines.append("There are too few development speakers of some grade to audit for shortcuts.")
    if model["development_speakers"] == "validation":
        lines.append(
            "The development result is that of the validation speakers, who also chose where training stopped, so it "
            "is somewhat too good. `leave_out.speaker_folds` gives an independent one."
        )
    return lines
