from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, cohen_kappa_score, f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from speechgrade import DataError, nested_cv
from speechgrade.core.projection import fit_projection, principal_scores
from speechgrade.core.search import Candidate, fit_classifier, make_folds
from speechgrade.core.study import Grid

GRID = list(product([10, 20], [0.001, 0.01, 0.1, 1], [None, "balanced"]))


def plain_pipeline(components, C, class_weight):
    classifier = LogisticRegression(C=C, class_weight=class_weight, max_iter=10_000)
    return make_pipeline(StandardScaler(), PCA(components, svd_solver="full"), classifier)


def plain_search(layers, y, folds, rows):
    """The paper's search, as literally as it can be written."""
    ranked = []
    for order, (layer, setting) in enumerate(product(layers, GRID)):
        truth, predicted = [], []
        for fold in np.unique(folds[rows]):
            train, test = rows & (folds != fold), folds == fold
            predicted += list(plain_pipeline(*setting).fit(layers[layer][train], y[train]).predict(layers[layer][test]))
            truth += list(y[test])
        scores = (
            f1_score(truth, predicted, average="macro"),
            accuracy_score(truth, predicted),
            cohen_kappa_score(truth, predicted, weights="quadratic"),
        )
        ranked.append((*(-round(score, 12) for score in scores), *setting[:2], order, layer, setting))
    return min(ranked)[-2:]


def cohort(seed, sizes, signal):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(range(len(sizes)), sizes))
    X = rng.normal(size=(len(y), 4)) @ rng.normal(size=(4, 90)) / 2 + rng.normal(size=(len(y), 90))
    X += signal * y[:, None] * rng.normal(size=90)
    X[:, 0] = 3.3
    return X * rng.uniform(0.01, 50, 90), y


@pytest.mark.parametrize(("sizes", "signals"), [((10, 14, 32), [0.35]), ((25, 25), [0.25, 0.3]), ((15, 15, 15), [3])])
def test_predictions_equal_a_plain_pipelines(sizes, signals):
    """The last cohort is so easy that the tie-breaks decide."""
    layers = {layer: cohort(1, sizes, signal)[0] for layer, signal in enumerate(signals)}
    y = cohort(1, sizes, 0)[1]
    folds = make_folds(y)
    result = nested_cv(layers, y, folds=folds)
    with threadpool_limits(1):
        for fold, selection in [*result.outer.items(), (None, result.final)]:
            layer, (components, C, weight) = plain_search(layers, y, folds, train := folds != fold)
            assert selection.best == Candidate(layer, components, C, weight or "uniform")
            X, plain = layers[layer], plain_pipeline(components, C, weight).fit(layers[layer][train], y[train])
            if fold is None:
                np.testing.assert_allclose(
                    fit_classifier(X, y, selection.best).probabilities(X), plain.predict_proba(X), atol=1e-5
                )
            else:
                np.testing.assert_array_equal(result.predictions[~train], plain.predict(X[~train]))
                np.testing.assert_allclose(result.probabilities[~train], plain.predict_proba(X[~train]), atol=1e-5)


def test_a_folds_labels_do_not_reach_its_predictions():
    X, y = cohort(2, (20, 20), 0.3)
    folds = make_folds(y)
    flipped = np.where(folds == 0, 1 - y, y)
    before, after = (nested_cv(X, labels, folds=folds).probabilities for labels in (y, flipped))
    np.testing.assert_array_equal(before[folds == 0], after[folds == 0])
    assert not np.allclose(before[folds != 0], after[folds != 0])


def test_text_labels_and_fewer_patients_than_components():
    X, y = cohort(3, (5, 5), 5)
    names = np.array(["normal", "poor"])[y]
    result = nested_cv(X.tolist(), list(names), folds=[f"F{fold}" for fold in make_folds(y)], labels=["poor", "normal"])
    assert result.predictions.tolist() == names.tolist()
    assert ((result.probabilities[:, 0] > 0.5) == (names == "poor")).all()


def test_constant_features_give_the_class_shares():
    y = np.repeat([0, 1], [15, 5])
    result = nested_cv(np.ones((20, 6)), y, folds=make_folds(y), grid=Grid(class_weight=["uniform"]))
    np.testing.assert_allclose(result.probabilities, [[0.75, 0.25]] * 20, atol=1e-3)


@given(st.integers(0, 99), st.integers(6, 30), st.sampled_from([5, 40, 2500]))
def test_scores_equal_exact_pca_up_to_sign(seed, rows, features):
    rng = np.random.default_rng(seed)
    X, train = rng.normal(5, rng.uniform(0.1, 9, features), (rows + 4, features)), np.arange(rows + 4) < rows
    expected = make_pipeline(StandardScaler(), PCA(3, svd_solver="full")).fit(X[train]).transform(X)
    for found in (principal_scores(X, train, 3), fit_projection(X[train], 3).transform(X)):
        np.testing.assert_allclose(found * np.sign(found[0] * expected[0]), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [0] * 18 + [1] * 2}, "Label 1 is in 2 of the folds"),
        ({"y": [0] * 20}, "at least two different"),
        ({"labels": [0, 2]}, "y holds 1"),
        ({"folds": [0, 1, 2]}, "a fold for each of the 20 rows"),
        ({"X": np.ones((19, 3))}, "has shape"),
        ({"X": np.full((20, 3), np.nan)}, "not finite"),
    ],
)
def test_bad_input_says_what_to_change(change, message):
    with pytest.raises(DataError, match=message):
        nested_cv(**{"X": np.ones((20, 3)), "y": np.arange(20) % 2, "folds": np.arange(20) % 5} | change)
