"""A contrastive study's tables. None names a speaker."""

from collections.abc import Callable, Iterable
from statistics import fmean, stdev

from speechgrade.core.contrastive.prose import ARMS, linear_arms, title
from speechgrade.core.contrastive.scoring import UNITS
from speechgrade.core.contrastive.settings import STAGES
from speechgrade.core.files import Record
from speechgrade.core.report.table import Estimate, Table
from speechgrade.core.report.tables import cohort_table, estimates
from speechgrade.core.report.wording import METRICS

PROBES = {"linear": "linear", "knn": "kNN-15"}


def tabulate(report: Record) -> dict[str, Table]:
    """Those that the study has rows for."""

    def each(rows: Callable[[Record], Iterable[Record]]) -> list[Record]:
        return [{"Model": title(model), **row} for model in report["models"].values() for row in rows(report | model)]

    tables = {
        "cohort": cohort_table(report),
        "pools": Table("What each encoder was trained on, after stage 1", each(_pools)),
        "performance": Table(
            "The served models, per speaker",
            each(_performance),
            "Accuracy has Wilson's interval, and the others a class-stratified bootstrap's.",
        ),
        "comparison": Table(
            "Macro-F1 of each encoder, on the same speakers",
            each(_comparison),
            "The lead is that of the aetiology's own encoder, under the same probe. Intervals resample the speakers, "
            "and leave out how seeds differ.",
        ),
        "by_grade": Table("F1 of each grade, by the linear probe", each(_by_grade)),
        "common_subset": Table(
            "The mixed encoder on its own pool, and on the speakers that both pools have",
            each(_common_subset),
            "The mixed pool may have controls in more languages. Every other table is of the common speakers.",
        ),
        "stages": Table("Validation macro-F1 per utterance after each stage", each(_stages), "Means over the seeds."),
        "leave_out": Table(
            "Macro-F1 with development speakers or a corpus left out",
            each(_leave_out),
            "Where only the probe left them out, as in the paper, the encoder was trained on them. Such a figure is no "
            "test of it, and promotes nothing.",
        ),
        "coverage": Table("Keeping only what the linear probe is sure of", each(_coverage)),
        "silhouettes": Table("Each grade's silhouette, by cosine", each(_silhouettes)),
        "shortcuts": Table("Macro-F1 from one factor alone, on the development speakers", each(_shortcuts)),
        "pseudo_labels": Table(
            "Pseudo-labels, and their agreement with clinical labels",
            [*map(_calibration, report["calibrations"])],
            "Kappa is linear-weighted and out of fold. Trust it over the cosine, which is high for any profiles.",
        ),
        "alignments": Table(
            "Failed alignments",
            [
                {"Label": a["label"], "Recordings": a["recordings"], "Failed": a["failed_alignments"]}
                for a in report["alignments"]
            ],
        ),
    }
    return {name: table for name, table in tables.items() if table.rows}


def _macro_f1(result: Record) -> Record:
    return {f"Per {unit}": Estimate(result[unit]["macro_f1"], result[unit]["interval"]) for unit in UNITS}


def _encoder(model: Record, run: Record) -> str:
    return ARMS[("own" if run["aetiology"] == model["aetiology"] else "mixed") + "_clinical" * (not run["pseudo"])]


def _by_encoder(model: Record) -> dict[str, list[Record]]:
    seeds: dict[str, list[Record]] = {}
    for each in model["runs"]:
        if not each["run"]["left_out"]:
            seeds.setdefault(_encoder(model, each["run"]), []).append(each)
    return seeds


def _pools(model: Record) -> Iterable[Record]:
    for name, (first, *others) in _by_encoder(model).items():
        yield {
            "Encoder": name,
            "Speakers": first["speakers"],
            "Utterances": first["utterances"],
            "Seeds": 1 + len(others),
        }


def _performance(model: Record) -> Iterable[Record]:
    sides = {f"Development, {model['development_speakers']}": model["development"], "Held out": model["held_out"]}
    for side, summary in (sides | {f"Zero-shot, {name}": each for name, each in model["zero_shot"].items()}).items():
        if summary:
            yield {"Speakers": side, "n": summary["patients"], **estimates(summary)}


def _comparison(model: Record) -> Iterable[Record]:
    for arm in sorted(model["comparison"]["arms"], key=lambda each: each["probe"] != "linear"):
        row = {"Encoder": ARMS[arm["arm"]], "Probe": PROBES[arm["probe"]], **_macro_f1(arm)}
        for unit, lead in arm["lead"].items() if arm["arm"] != "own" else ():
            row[f"Lead per {unit}"] = Estimate(lead["difference"], lead["interval"], "+")
        seeds = arm["utterance"]["by_seed"]
        yield row | ({"SD of seeds": stdev(seeds)} if len(seeds) > 1 else {})


def _by_grade(model: Record) -> Iterable[Record]:
    for name, arm in linear_arms(model).items():
        for unit in UNITS if name in ("own", "mixed", "frozen") else ():
            grades = {f"F1, {label}": value for label, value in zip(model["labels"], arm[unit]["f1"], strict=True)}
            yield {
                "Encoder": ARMS[name],
                "Per": unit,
                "n": arm[unit]["count"],
                **grades,
                "Accuracy": arm[unit]["accuracy"],
            }


def _common_subset(model: Record) -> Iterable[Record]:
    if whole := model["comparison"]["mixed_pool"]:
        for name, result in (("Its own", whole), ("Common", linear_arms(model)["mixed"])):
            yield {"Pool": name, "Speakers": result["speaker"]["count"], **_macro_f1(result)}


def _stages(model: Record) -> Iterable[Record]:
    for name, seeds in _by_encoder(model).items():
        best = {
            stage: [max((p["macro_f1"] for p in seed["curve"] if p["stage"] == stage), default=None) for seed in seeds]
            for stage in STAGES
        }
        yield {"Encoder": name} | {
            stage.replace("_", "-").capitalize(): None if None in each else fmean(x or 0 for x in each)
            for stage, each in best.items()
        }


def _leave_out(model: Record) -> Iterable[Record]:
    for each in model["leave_out"]:
        left = "Encoder and probe" if each["independent"] else "Probe only: not independent"
        yield {"Left out": each["group"], "Out of": left, "Speakers": each["speaker"]["count"], **_macro_f1(each)}


def _coverage(model: Record) -> Iterable[Record]:
    for unit, points in model["comparison"]["coverage"].items():
        for point in (point for point in points if point["threshold"] in (0, 0.5, 0.7, 0.9)):
            scores = {METRICS[key]: point[key] for key in ("accuracy", "macro_f1")}
            yield {"Per": unit, "Probability from": float(point["threshold"]), "Share kept": point["kept"], **scores}


def _silhouettes(model: Record) -> Iterable[Record]:
    for arm, widths in model["silhouettes"].items():
        yield {
            "Encoder": ARMS[arm],
            **{f"Of {label}": width for label, width in zip(model["labels"], widths, strict=True)},
        }


def _shortcuts(model: Record) -> Iterable[Record]:
    for row in model["shortcuts"] or []:
        yield {
            "Factor": row["factor"],
            "Macro-F1": row["macro_f1"],
            "Holm's p": row["holm_p"],
            "Flagged": "yes" if row["flagged"] else "no",
        }


def _calibration(each: Record) -> Record:
    return {
        "Corpus": each["corpus"],
        "Language": each["language"],
        "Calibrated on": each["speakers"],
        "Pseudo-labelled": each["pseudo_labelled"],
        "Kappa": each["kappa"],
        "Least profile cosine": min(each["profile_cosine"].values(), default=None),
    }
