import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

from speechgrade import DataError
from speechgrade.core.contrastive.pools import LEFT_OUT, Cohort, Run
from speechgrade.core.contrastive.probes import Linear
from speechgrade.core.contrastive.scoring import Scored, coverage
from speechgrade.core.contrastive.settings import ContrastiveStudy
from speechgrade.core.settings import read_yaml
from speechgrade.entry.scaffold import workspace_files

LABELS = ["control", "mild", "moderate", "severe"]


def settings(**changes):
    return ContrastiveStudy.parse(
        read_yaml(workspace_files() / "pipelines/dysarthria.yaml") | {"aetiologies": ["cp", "pd"]} | changes, "It"
    )


def table():
    """Cerebral palsy in two languages, and Parkinson's in one. German has only controls."""
    groups = [("healthy", "control", language) for language in ("en", "es", "de") for _ in range(3)]
    groups += [
        (name, label, language) for name, language in (("cp", "en"), ("cp", "es"), ("pd", "en")) for label in LABELS[1:]
    ]
    people = [
        (*group, split, fold)
        for group in groups
        for split, fold in (("train", 1), ("train", 2), ("validation", 0), ("test", 0))
    ]
    frame = pd.DataFrame(
        [*people, ("cp", "", "en", "train", 0)], columns=["aetiology", "label", "language", "split", "fold"]
    )
    frame = frame.assign(
        patient=[*(f"s{n}" for n in range(len(people))), "unlabelled"], corpus=frame["language"], pseudo=False
    )
    return frame.loc[frame.index.repeat(3)].reset_index(drop=True)


def test_who_trains_each_encoder():
    cohort = Cohort(
        table(), settings(), {"": {"unlabelled": "severe", "s36": "severe"}, "fold 1": {"unlabelled": "mild"}}
    )
    runs, notes = cohort.plan()
    assert [str(run) for run in runs if not run.left_out] == [
        "cp, seed 0", "pd, seed 0", "cp, no pseudo-labels, seed 0", "mixed, seed 0", "mixed, no pseudo-labels, seed 0",
    ]  # fmt: skip
    assert "pd has no grade in two languages" in notes[0]
    assert "Not trained: pd, seed 0, without corpus en." in notes[1]
    for run in runs:
        pool, scored = (
            cohort.pool(run),
            set(cohort.rows(run, LEFT_OUT)["patient"]) | set(cohort.rows(run, "test")["patient"]),
        )
        assert scored.isdisjoint([*cohort.heard(run.left_out)["patient"], *cohort.binary(run.left_out)["patient"]])
        assert set(pool["patient"][pool["split"].isin(["train", "validation"])]) <= set(
            cohort.heard(run.left_out)["patient"]
        )
        assert set(pool["split"][pool["pseudo"]]) <= {"train"}
        assert "de" not in set(pool["language"])
        grades = cohort.rows(run, "train")["grade"].value_counts()
        assert grades[0] == grades.drop(0).max()
    labels = [
        dict(cohort.pool(run)[["patient", "label"]].to_numpy())
        for run in (Run("cp", 0), Run("cp", 0, left_out="fold 1"), Run("cp", 0, False))
    ]
    assert [each.get("unlabelled") for each in labels] == ["severe", "mild", None]
    assert labels[0]["s36"] == "mild"
    assert set(cohort.pool(Run("pd", 0))["language"]) == {"en"}


def test_a_missing_grade_stops_it_and_a_language_with_no_controls_is_named():
    rows = table()
    with pytest.raises(
        DataError, match=r"pd needs 2 training speakers of each grade, but moderate has 0.\nAdd .* `merge`"
    ):
        Cohort(rows[(rows["aetiology"] != "pd") | (rows["label"] != "moderate")], settings(), {}).plan()
    _, notes = Cohort(rows[(rows["aetiology"] != "healthy") | (rows["language"] != "es")], settings(), {}).plan()
    assert "cp has no control speaker in es" in notes[0]
    assert settings(merge={"moderate": "severe"}).grades == ["control", "mild", "severe"]
    with pytest.raises(DataError, match="only neighbouring labels"):
        settings(merge={"mild": "severe"})


def test_scores_per_utterance_and_per_speaker_equal_scikit_learns():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"patient": rng.choice([f"s{n}" for n in range(40)], 400)})
    rows["grade"] = rows["patient"].str[1:].astype(int) % 3
    seeds = [np.eye(3)[rows["grade"]] + rng.normal(0, 2, (400, 3)) for _ in range(2)]
    found = Scored.of(rows, seeds).summary()
    assert found["utterance"]["by_seed"] == pytest.approx(
        [f1_score(rows["grade"], x.argmax(1), average="macro") for x in seeds]
    )
    truth = rows.groupby("patient")["grade"].first()
    each = [
        f1_score(truth, pd.DataFrame(x).groupby(rows["patient"]).mean().idxmax(axis=1), average=None) for x in seeds
    ]
    assert found["speaker"]["f1"] == pytest.approx(np.mean(each, 0))
    # Saying everything ten times over is no more evidence.
    repeated = Scored.of(pd.concat([rows] * 10), [np.tile(x, (10, 1)) for x in seeds])
    assert repeated.summary()["utterance"]["interval"] == pytest.approx(found["utterance"]["interval"])
    assert repeated.lead_over(Scored.of(rows, seeds))["utterance"]["interval"] == pytest.approx([0, 0])
    points = coverage(np.array([0, 1]), np.array([[0.92, 0.08], [0.55, 0.45]]))
    assert [(p["threshold"], p["kept"], p["accuracy"]) for p in points[::5]] == [(0, 1, 0.5), (0.9, 0.5, 1)]


@pytest.mark.parametrize("grades", [[0, 1, 2, 3], [1, 3], [2]])
def test_a_probe_gives_only_grades_that_it_saw_and_is_served_as_it_is(grades):
    y = np.repeat(grades, 10)
    x = np.eye(4, dtype=np.float32)[y]
    probe = Linear.fit(x, y, 4)
    assert (probe(x).argmax(1) == y).all()
    assert probe.classifier().logits(x) == pytest.approx(probe(x))
