import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from speechgrade.core.analysis import replacement
from speechgrade.core.learning.classifier import Classifier
from speechgrade.core.learning.heads import Head, softmax
from speechgrade.core.visits import aggregate


@pytest.mark.parametrize("aggregation", ["concatenate", "mean"])
def test_effects_are_the_papers_and_find_the_task_that_matters(aggregation):
    rng = np.random.default_rng(0)
    y = np.tile([0, 1, 2, 2, 2], 16)
    blocks = rng.normal(size=(80, 1, 4, 6)).astype(np.float32)
    blocks[:, 0, 2, :3] += 3 * np.eye(3)[y]
    model, average = LogisticRegression().fit(aggregate(blocks[:60], aggregation), y[:60]), blocks[:60].mean(0)
    head = Head("linear", {"coef": np.eye(3), "intercept": model.intercept_})
    classifier = Classifier(np.zeros(1), np.ones(1), model.coef_, False, head)
    found = replacement.effects(classifier, softmax, aggregation, blocks[60:], average, y[60:])
    for row, task in np.ndindex(found.shape):
        both = blocks[[60 + row] * 2]
        both[1, :, task] = average[:, task]
        before, after = model.predict_proba(aggregate(both, aggregation))[:, y[60 + row]]
        assert found[row, task] == pytest.approx(before - after, abs=1e-5)
    assert replacement.ranking(found, y[60:], [*"nrp"], [*"abcd"])[0]["task"] == "c"


def test_each_label_that_has_patients_counts_once():
    (row,) = replacement.ranking(np.array([[0.6], [0], [0], [0]]), np.array([0, 2, 2, 2]), [*"nrp"], ["a"])
    assert row == {"task": "a", "balanced": 0.3, "by_label": {"n": 0.6, "r": None, "p": 0}}


def test_cases_are_the_lowest_correct_id_of_each_label_then_every_error():
    ids, truth = ["P9", "P2", "P1", "P5", "P4", "P3"], np.array([0, 0, 0, 1, 1, 1])
    assert [ids[row] for row in replacement.cases(ids, truth, np.array([0, 0, 1, 1, 1, 0]))] == ["P2", "P4", "P1", "P3"]


@given(st.integers(0, 99), st.booleans())
def test_the_one_pass_replacement_equals_replacing_each_task(seed, unit):
    rng = np.random.default_rng(seed)
    visit, other, mean, gain, *components = rng.normal(size=(7, 2, 5, 4)).astype(np.float32)
    head = Head("linear", {"coef": np.eye(3), "intercept": np.zeros(3)})
    classifier = Classifier(mean.ravel(), gain.ravel(), np.reshape(components, (3, -1)), unit, head)
    replaced = [np.where(np.arange(5)[:, None] == task, other, visit).ravel() for task in range(5)]
    np.testing.assert_allclose(classifier.logits_replacing(visit, other), classifier.logits(np.array(replaced)))
