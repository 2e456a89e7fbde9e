from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import get_args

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
from speechgrade.core.learning.classifier import Classifier
from speechgrade.core.learning.heads import softmax
from speechgrade.core.learning.recipes import Candidate, Family, Recipe
from speechgrade.core.learning.search import Job, fit_classifier, make_folds, search
from speechgrade.core.learning.space import Space, inner_products

GRID = list(product([10, 20], [0.001, 0.01, 0.1, 1], [None, "balanced"]))


def plain_pipeline(components, C, class_weight):
    classifier = LogisticRegression(alpha=1 / C, class_weight=class_weight, solver="newton-cholesky", tol=1e-10)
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
            assert selection.best == Candidate(
                layer, {"components": components, "C": C, "class_weight": weight or "uniform"}
            )
            X, plain = layers[layer], plain_pipeline(components, C, weight).fit(layers[layer][train], y[train])
            if fold is None:
                np.testing.assert_allclose(
                    softmax(fit_classifier(layers, Job(Recipe.of("logistic"), y), selection.best)[0].logits(X)),
                    plain.predict_proba(X),
                    atol=1e-5,
                )
            else:
                np.testing.assert_array_equal(result.predictions[~train], plain.predict(X[~train]))
                np.testing.assert_allclose(softmax(result.logits[~train]), plain.predict_proba(X[~train]), atol=1e-5)


@pytest.mark.parametrize("classifier", ["logistic", "ridge"])
def test_a_folds_labels_reach_neither_its_predictions_nor_their_calibration(classifier):
    X, y = cohort(2, (20, 20), 0.3)
    X = {1: X[:, :45], 2: X[:, 45:]}
    folds = make_folds(y)
    flipped = np.where(folds == 0, 1 - y, y)
    before, after = (
        nested_cv(X, labels, folds=folds, classifier=classifier, blend=True).probabilities for labels in (y, flipped)
    )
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
    result = nested_cv(np.ones((20, 6)), y, folds=make_folds(y), grid={"class_weight": ["uniform"]})
    np.testing.assert_allclose(softmax(result.logits), [[0.75, 0.25]] * 20, atol=1e-3)


@given(st.integers(0, 99), st.integers(6, 30), st.sampled_from([5, 40, 9000]))
def test_scores_equal_exact_pca_up_to_sign(seed, rows, features):
    rng = np.random.default_rng(seed)
    X, train = rng.normal(5, rng.uniform(0.1, 9, features), (rows + 4, features)), np.arange(rows + 4) < rows
    expected = make_pipeline(StandardScaler(), PCA(3, svd_solver="full")).fit(X[train]).transform(X)
    with ThreadPoolExecutor(2) as pool:
        space = Space(inner_products(X, np.stack([~train, train]), pool)[1], train)
    found = space.with_train @ space.components(3)
    np.testing.assert_allclose(found * np.sign(found[0] * expected[0]), expected, atol=1e-7)


@given(st.integers(0, 99), st.sampled_from([0, 1, 1e4]))
def test_a_feature_that_only_other_rows_vary_has_no_weight(seed, level):
    rng, train = np.random.default_rng(seed), np.arange(30) < 23
    X = rng.normal(size=(30, 50))
    flat = np.where(train[:, None], level * rng.normal(size=200), rng.normal(0, 100, (30, 200))).astype(np.float32)
    with ThreadPoolExecutor(2) as pool:
        found, expected = (inner_products(each, train[None], pool) for each in (np.hstack([X, flat]), X))
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [0] * 18 + [1] * 2}, "Label 1 is in 2 of the folds"),
        ({"y": [0] * 20}, "at least two different"),
        ({"labels": [0, 2]}, "y holds 1"),
        ({"folds": [0, 1, 2]}, "a fold for each of the 20 rows"),
        ({"X": np.ones((19, 3))}, "has shape"),
        ({"X": np.full((20, 3), np.nan)}, "not finite"),
        ({"classifier": "logistc"}, "Did you mean 'logistic'"),
        ({"grid": {"alpha": [1]}}, "the grid of logistic has no 'alpha'"),
        ({"grid": {"C": [0]}}, "greater than 0"),
    ],
)
def test_bad_input_says_what_to_change(change, message):
    with pytest.raises(DataError, match=message):
        nested_cv(**{"X": np.ones((20, 3)), "y": np.arange(20) % 2, "folds": np.arange(20) % 5} | change)


def small(family):
    return {"forest": {"trees": [15]}, "mlp": {"units": [4], "alpha": [1]}}.get(family, {})


@pytest.mark.parametrize("family", get_args(Family))
@pytest.mark.parametrize("sizes", [(5, 5), (6, 5, 7)])
def test_every_family_copes_with_few_patients_and_with_constant_features(family, sizes):
    X, y = cohort(4, sizes, 5)
    options = {"folds": make_folds(y), "classifier": family, "grid": small(family)}
    assert (nested_cv(X, y, **options).predictions == y).mean() > 0.5
    flat = nested_cv(np.ones_like(X), y, **options)
    assert np.isfinite(flat.probabilities).all()
    assert all(len(set(flat.predictions[flat.folds == fold])) == 1 for fold in range(5))


@pytest.mark.parametrize("family", get_args(Family))
@pytest.mark.parametrize("blend", [False, True])
def test_a_saved_model_computes_what_the_search_scored(family, blend, tmp_path):
    X, y = cohort(5, (12, 14, 16), 0.4)
    layers, folds = {2: X[:, :50], 4: X[:, 50:]}, make_folds(y, 3)
    recipe, own = Recipe.of(family, small(family), blend=blend), folds == 0
    (nested,) = search(layers, [Job(recipe, y)], folds)
    others = {layer: each[~own] for layer, each in layers.items()}
    fitted, shares = fit_classifier(others, Job(recipe, y[~own]), nested.outer[0].best)
    fitted.save(tmp_path / "weights")
    found = Classifier.load(tmp_path / "weights").logits(np.hstack([layers[layer][own] for layer in shares]))
    assert len(shares) == 1 + blend
    # The perceptron's optimiser amplifies the last bits of its input, so a second fit is another model.
    expected = (
        fitted.logits(np.hstack([layers[layer][own] for layer in shares])) if family == "mlp" else nested.logits[own]
    )
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_blend_finds_the_layer_that_follows_the_labels():
    (signal, y), rng = cohort(6, (20, 20), 0.6), np.random.default_rng(0)
    layers = {0: rng.normal(size=signal.shape), 1: signal, 2: rng.normal(size=signal.shape)}
    job = Job(Recipe.of("ridge", blend=True), y)
    assert fit_classifier(layers, job, Candidate(None, job.recipe.points[0]))[1][1] > 0.9


def test_searches_that_share_their_work_equal_those_that_do_not(monkeypatch):
    X, y = cohort(7, (12, 12, 12), 0.3)
    layers, folds = {2: X[:, :50], 4: X[:, 50:]}, make_folds(y, 3)
    recipes = [Recipe.of(name, small(name), blend=blend) for name in ("ridge", "forest") for blend in (True, False)]
    jobs = [Job(recipe, labels) for labels in (y, y[::-1]) for recipe in recipes]
    alone = [search(layers, [job], folds)[0].logits for job in jobs]
    monkeypatch.setattr("speechgrade.core.learning.search.WORTH_PROCESSES", 0)
    np.testing.assert_array_equal([each.logits for each in search(layers, jobs, folds)], alone)


def test_patients_who_are_not_usable_change_nobody_elses_prediction():
    X, y = cohort(8, (20, 20), 0.3)
    folds, usable, recipe = make_folds(y), np.arange(40) % 4 > 0, Recipe.of("ridge")
    (part,) = search({0: X}, [Job(recipe, y)], folds, usable)
    (alone,) = search({0: X[usable]}, [Job(recipe, y[usable])], folds[usable])
    np.testing.assert_allclose(part.logits[usable], alone.logits, atol=1e-9)
    for row in np.flatnonzero(~usable):
        train = usable & (folds != folds[row])
        classifier, _ = fit_classifier({0: X[train]}, Job(recipe, y[train]), part.outer[folds[row]].best)
        np.testing.assert_allclose(part.logits[row], classifier.logits(X[[row]])[0], atol=1e-9)


def test_a_regression_recovers_a_score_in_its_own_unit():
    rng = np.random.default_rng(0)
    score = rng.uniform(20, 100, 60)
    X = np.outer(score, rng.normal(size=300)) + rng.normal(0, 60, (60, 300))
    (nested,) = search({0: X}, [Job(Recipe.of("regression"), score)], np.arange(60) % 5)
    assert np.abs(nested.logits[:, 0] - score).mean() < 4
