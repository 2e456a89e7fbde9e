"""Gathers a contrastive study's results, and writes its metrics, page, figures, tables and predictions."""

from statistics import fmean

import pandas as pd

from speechgrade.core.contrastive import figures, prose
from speechgrade.core.contrastive.pools import LATER, TRAIN, VALIDATION
from speechgrade.core.contrastive.tables import tabulate
from speechgrade.core.files import Record, read_record, write_record
from speechgrade.core.flow import NO_LABEL, ends
from speechgrade.core.lock import verify_lock
from speechgrade.core.metrics import METRICS
from speechgrade.core.model import Model, lineage
from speechgrade.core.report.publishing import marks, publish
from speechgrade.core.sheets import write_csv
from speechgrade.core.splits import DEVELOPMENT, HELD_OUT, ZERO_SHOT
from speechgrade.core.workspace import StudyPaths
from speechgrade.stages.contrastive.profile import ACCOUNT, PROFILES


def run(study: StudyPaths) -> None:
    index, validated, account = map(read_record, (study.feature_index, study.visits, study.profiles / ACCOUNT))
    developed, evaluated = read_record(study.development_results)["models"], read_record(study.evaluation)
    models, maps, rows = {}, {}, []
    for paths in study.models():
        model, own, tested = Model.load(paths.result.model), developed[paths.name], evaluated["models"][paths.name]
        sides = {DEVELOPMENT: own.pop("predictions"), HELD_OUT: tested["predictions"]}
        sides[ZERO_SHOT] = [row for each in tested[ZERO_SHOT].values() for row in each["predictions"]]
        rows += [{"model": paths.name, "split": side, **row} for side, each in sides.items() for row in each]
        maps[paths.name] = tested["structure"]
        models[paths.name] = own | {
            "name": paths.name,
            HELD_OUT: tested["summary"],
            ZERO_SHOT: {corpus: each["summary"] for corpus, each in tested[ZERO_SHOT].items()},
            "comparison": tested["comparison"],
            "silhouettes": {each["arm"]: each["silhouette"] for each in tested["structure"]},
            "runs": [each for each in index["runs"] if each["run"]["aetiology"] in (model.aetiology, "")],
            "lineage": lineage(model, verify_lock(paths.result.model)["lock"], evaluated["look"])
            | {"encoder_revision": index["encoder"]["revision"]},
        }
    speakers = pd.read_parquet(study.utterances).query(f"split != '{LATER}'").drop_duplicates("patient")
    used = {split: speakers["patient"][speakers["split"] == split].tolist() for split in (TRAIN, VALIDATION)}
    used |= {side: sorted({row["speaker"] for row in rows if row["split"] == side}) for side in (HELD_OUT, ZERO_SHOT)}
    profiles = pd.read_parquet(path) if (path := study.profiles / PROFILES).exists() else None
    report = {
        "study": study.name,
        "method": "contrastive",
        "synthetic": model.synthetic,
        "labels": model.labels,
        **{side: _mean([each[side] for each in models.values()]) for side in (DEVELOPMENT, HELD_OUT)},
        **{key: evaluated[key] for key in ("looks", "unscored")},
        "encoder": index["encoder"]["name"],
        "settings": model.settings,
        "flow": validated["flow"] + ends(validated["visits"], used),
        "raters": None,
        "notes": account["notes"] + index["notes"],
        "calibrations": account["calibrations"],
        "alignments": [] if profiles is None else _alignments(profiles),
        "models": models,
    }
    report["verdict"] = prose.verdict(report)
    makers = figures.makers(report, maps, profiles)
    publish("contrastive.html", report, tabulate(report), makers, study.reports, methods=prose.methods(report))
    rows = [row | marks(report) for row in rows]
    write_csv(study.reports / "predictions.csv", list(rows[0]), rows)
    write_record(study.reports / "metrics.json", report)


def _mean(summaries: list[Record | None]) -> Record | None:
    """Over the models that have a result."""
    found = [each for each in summaries if each]
    values = {key: [each[key] for each in found if each[key] is not None] for key in METRICS}
    return {key: fmean(each) if each else None for key, each in values.items()} if found else None


def _alignments(profiles: pd.DataFrame) -> list[Record]:
    """By clinical label, since the worst speech may fail most."""
    counts = profiles.groupby(profiles["label"].replace("", f"{NO_LABEL}, or held out"))[
        ["recordings", "failed_alignments"]
    ].sum()
    return [{"label": label, **{str(key): int(n) for key, n in row.items()}} for label, row in counts.iterrows()]
