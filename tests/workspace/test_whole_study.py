"""Every analysis of the first paper, and those beyond it, through the real tools."""

import html
import json
import re

import numpy as np
import pytest
from helpers import LABELS, TASKS, make_patients, read_rows, write_rows

from speechgrade.core.errors import IntegrityError
from speechgrade.core.metrics import METRICS
from speechgrade.core.model import Model
from speechgrade.core.workspace import Workspace
from speechgrade.stages import arms

FINER = {"none": "normal", "mild": "reduced", "moderate": "poor", "severe": "poor"}
ARMS = {
    "paper": "{classifier: logistic, layers: final}",
    **{name: f"{{like: paper, classifier: {name}}}" for name in ("linear_svm", "rbf_svm", "neighbours", "ordinal")},
    "forest": "{like: paper, classifier: forest, grid: {trees: 3, components: 10}}",
    "mlp": "{like: paper, classifier: mlp, grid: {units: 4, alpha: 1}}",
    "mel": "{like: paper, encoder: log-mel}",
    "mean_pooling": "{aggregation: mean}",
    "shuffled_tasks": "{aggregation: shuffle}",
    "resnet18": "{classifier: resnet18, grid: {width: 2, epochs: 2}}",
    "percent": "{classifier: regression, column: Percent Heard}",
    "finer": f"{{column: four, collapse: {json.dumps(FINER)}}}",
}
HOSTILE = "=<b>$x$"


def described(row):
    """The site gives the grade away. Age and sex do not."""
    number = int(row["speaker"][-3:])
    grade, noise = number % 3, np.random.default_rng(number)
    return row | {
        "age": noise.integers(4, 38),
        "sex": ("M", "female")[number // 3 % 2],
        "site": (HOSTILE, "north", "south")[grade],
        "Percent Heard": round(95 - 30 * grade + noise.normal(0, 3), 1),
        "four": list(FINER)[grade + (grade == 2 and number % 2)],
        "rater_1": row["label"],
        "rater_2": row["label"] if number % 4 else "poor",
    }


@pytest.fixture(scope="module")
def whole(terminal, tmp_path_factory, tiny_encoder):
    folder = tmp_path_factory.mktemp("whole")
    manifest = write_rows(folder / "manifest.csv", [*map(described, make_patients(folder, range(45)))])
    options = ["--manifest", manifest, "--labels", ",".join(LABELS), "--encoder", tiny_encoder]
    terminal("speechgrade", "init", folder / "ws", *options)
    shell = terminal.at(folder / "ws")
    shell.set_arms(*(f"{name}: {settings}" for name, settings in ARMS.items()))
    for old, new in {"shortcuts: []": "shortcuts: [site]", "pooled_repeats: 0": "pooled_repeats: 2"}.items():
        shell.edit("pipelines/study.yaml", old, new)
    shell("dvc", "repro")
    shell.report = shell.read("reports/study/metrics.json")
    return shell


def test_the_whole_study(whole, cli, tmp_path):
    """One test, so that the study is run once however the tests are shared out."""
    check_the_arms(whole, cli, tmp_path)
    check_the_analyses(whole.report)
    check_the_page(whole.root / "reports/study")
    check_the_runs(whole)
    check_that_one_grid_reruns_one_arm(whole)


def check_the_arms(whole, cli, tmp_path):
    found = {arm["name"]: arm for arm in whole.report["arms"]}
    assert list(found) == list(ARMS) == list(whole.read("outputs/study/model/lock.json")["declared"]["arms"])
    assert (whole.report["looks"], len(whole.looks())) == (1, 1)
    assert all(found[name]["held_out"]["macro_f1"] > 0.8 for name in ("paper", "mel", "finer", "mean_pooling"))
    assert (found["resnet18"]["development"]["patients"], found["resnet18"]["held_out"]["patients"]) == (8, 9)
    assert found["percent"]["held_out"]["pearson"] > 0.9
    assert found["percent"]["development"]["mae"] < 8
    rows = [row for row in read_rows(whole.root / "reports/study/predictions.csv") if row["split"] == "held_out"]
    assert {row["site"] for row in rows} == {f"'{HOSTILE}", "north", "south"}
    for name in ("paper", "forest"):
        write_rows(tmp_path / f"{name}.csv", [row | {"predicted": row[f"predicted_{name}"]} for row in rows])
    scored = json.loads(cli("score", "forest.csv", "--labels", ",".join(LABELS), "--against", "paper.csv", "--json")[1])
    reported = found["forest"]["held_out"]
    assert [scored[key] for key in METRICS] == [reported[key] for key in METRICS]
    assert scored["versus"].items() < reported["versus"].items()


def check_the_analyses(report):
    assert [row["factor"] for row in report["shortcuts"] if row["flagged"]] == ["site"]
    assert "may be following site" in report["verdict"]["headline"]
    assert report["permutation"]["p"] == 1 / 200
    assert report["repeats"]["runs"][0]["macro_f1"] == report["development"]["macro_f1"]
    assert (np.sum(report["repeats"]["confusion"]), np.sum(report["pooled_repeats"]["confusion"])) == (5 * 36, 2 * 45)
    assert sorted(row["task"] for row in report["task_effects"]["ranking"]) == sorted(TASKS)
    assert 0.6 < report["raters"]["fleiss_kappa"] < 0.9
    assert {sex: each["all"] for sex, each in report["demographics"]["sex"]["counts"].items()} == {
        "female": 21,
        "male": 24,
    }


def check_the_page(folder):
    page = (folder / "report.html").read_text()
    assert "PLANTED" not in page
    assert HOSTILE not in page
    assert HOSTILE in html.unescape(page)
    assert "兔子" in page
    assert "data:font/otf" in page
    assert not re.search(r"<script|<link|src=|(href=\"|url\()(?!#|data:)", page)
    named = set(re.findall(r"\w+\.(?:pdf|csv)", page)) - {"predictions.csv", "quality.csv"}
    saved = {path.name for path in [*folder.glob("figures/*.pdf"), *folder.glob("tables/*")]}
    assert named == saved - {"confusion.csv", "task_effects.csv", "learning_curve.csv"}
    assert b"NotoSansCJK" in (folder / "figures/task_effects.pdf").read_bytes()
    assert f"'{HOSTILE}" in [row["Group"] for row in read_rows(folder / "tables/subgroups.csv")]
    development = read_rows(folder / "tables/performance.csv")[0]
    assert float(development["Accuracy, low"]) < float(development["Accuracy"])


def check_the_runs(whole):
    registry = whole.registry()
    assert (len(registry["runs"]), set(registry["children"])) == (
        1,
        {*ARMS, "repeats", "pooled_repeats", "learning_curve"},
    )
    forest = next(arm for arm in whole.report["arms"] if arm["name"] == "forest")
    assert registry["children"]["forest"]["metrics"]["held_out/macro_f1"] == forest["held_out"]["macro_f1"]
    assert registry["children"]["mel"]["params"]["encoder"] == "log-mel"


def check_that_one_grid_reruns_one_arm(whole):
    whole.edit("pipelines/study.yaml", "trees: 3", "trees: 4")
    done = whole("dvc", "repro", "compare@study", "audit@study")
    assert f"Developing forest.\nArms: 1 computed, {len(ARMS) - 1} unchanged." in done.stderr
    assert all(f"Stage '{name}@study' didn't change" in done.stdout for name in ("embed", "develop", "audit"))
    study = Workspace(whole.root).study("study")
    with pytest.raises(IntegrityError, match="Arm forest is not the one that was locked"):
        arms.load(study, Model.load(study.model).declared)


def test_a_study_with_nobody_held_out_no_arms_and_no_analyses(copy):
    for old, new in [
        ("held_out: 0.2", "held_out: 0"),
        ("repeats: 5", "repeats: 0"),
        ("permutations: 19", "permutations: 0"),
        ("[0.4, 0.6, 0.8]", "[]"),
        ("classifier: ridge", "classifier: neighbours"),
        ("combine_layers: blend", "combine_layers: choose"),
    ]:
        copy.edit("pipelines/study.yaml", old, new)
    copy.set_arms("percent: {classifier: regression, column: heard}")
    (copy.root / "data/study/splits.json").unlink()
    assert "Arm percent names the column heard" in copy("dvc", "repro", status=255).stderr
    copy.set_arms()
    copy("dvc", "repro", "report@study")
    report, page = copy.read("reports/study/metrics.json"), (copy.root / "reports/study/report.html").read_text()
    assert (report["held_out"], report["task_effects"]["patients"]) == (None, "development")
    assert "No patients were held out" in page
    assert "k-nearest neighbours" in page
    assert not re.search("permutations of the labels|McNemar", page.partition('id="methods"')[2])
