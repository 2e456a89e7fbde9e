"""Each head gives what scikit-learn's own estimator gives."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import multivariate_normal
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.estimator_checks import check_estimator

from speechgrade import OrdinalClassifier
from speechgrade.core.learning import families, forest
from speechgrade.core.learning.families import SEED
from speechgrade.core.learning.heads import VOTE_FLOOR, softmax
from speechgrade.core.learning.logistic import fit_logistic
from speechgrade.core.learning.space import Space

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
BALANCED = {"class_weight": "balanced"}
ORACLES = [
    ("linear_svm", {"C": 0.1, **BALANCED}, LinearSVC(C=0.1, **BALANCED)),
    ("rbf_svm", {"C": 10, **BALANCED}, SVC(C=10, break_ties=True, **BALANCED)),
    ("neighbours", {"neighbours": 5, "weights": "uniform"}, KNeighborsClassifier(5)),
    ("neighbours", {"neighbours": 9, "weights": "distance"}, KNeighborsClassifier(9, weights="distance")),
    (
        "forest",
        {"trees": 20, "max_depth": "none", "min_samples_leaf": 3, **BALANCED},
        RandomForestClassifier(20, min_samples_leaf=3, random_state=SEED, **BALANCED),
    ),
    (
        "mlp",
        {"units": 8, "alpha": 1},
        make_pipeline(StandardScaler(), MLPClassifier(8, solver="lbfgs", alpha=1, max_iter=500, random_state=SEED)),
    ),
]


def cohort(labels, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(200) % (labels + 1) % labels
    X, train = rng.normal(size=(200, 30)) + 0.5 * rng.normal(size=(labels, 30))[y], np.arange(200) < 60
    X -= X[train].mean(0)
    return X, y[train], Space(X @ X.T, train)


@pytest.mark.parametrize("labels", [2, 3, 4])
@pytest.mark.parametrize(("family", "settings", "oracle"), ORACLES, ids=[row[0] for row in ORACLES])
def test_heads_equal_scikit_learns(family, settings, oracle, labels):
    _, y, space = cohort(labels)
    logits = families.fit(family, space, y, {"components": 6, **settings}).logits(space)[60:]
    scores = space.with_train @ space.components(6)
    np.testing.assert_array_equal(logits.argmax(1), oracle.fit(scores[:60], y).predict(scores[60:]))
    if hasattr(oracle, "predict_proba"):
        chances = softmax(logits) if family == "mlp" else np.exp(logits) - VOTE_FLOOR
        np.testing.assert_allclose(chances, oracle.predict_proba(scores[60:]), atol=1e-6)


@given(st.integers(0, 99), st.integers(5, 90), st.integers(1, 4), st.sampled_from([None, "balanced"]))
def test_the_forest_has_scikit_learns_trees(seed, rows, leaf, weights):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(rows, 1 + seed % 20)), np.append([0, 1, 2], rng.integers(0, 3, rows - 3))
    trees = RandomForestClassifier(4, min_samples_leaf=leaf, class_weight=weights, random_state=seed).fit(X, y)
    found = forest.grow(X, y, seed, 4, leaf, weights)
    np.testing.assert_array_equal(found["cut"], np.concatenate([each.tree_.threshold for each in trees]))
    np.testing.assert_array_equal(found["shares"], np.concatenate([each.tree_.value[:, 0] for each in trees]))


def test_a_shallow_forest_is_the_top_of_the_deep_one():
    _, y, space = cohort(3)
    settings = {"components": 6, "trees": 10, "max_depth": 3, "min_samples_leaf": 1, "class_weight": "uniform"}
    scores = space.with_train @ space.components(6)
    trees = RandomForestClassifier(10, random_state=SEED).fit(scores[:60], y)
    tops = [t.tree_.value[[t.decision_path(row[None]).indices[:4][-1] for row in scores[:20]], 0] for t in trees]
    found = np.exp(families.fit("forest", space, y, settings).logits(space)[:20]) - VOTE_FLOOR
    np.testing.assert_allclose(found, np.mean(tops, axis=0), atol=1e-9)


@pytest.mark.parametrize("weights", ["uniform", "balanced"])
def test_ridge_is_a_discriminant_of_scikit_learns_leave_one_out_scores(weights):
    X, y, space = cohort(3)
    unit, each = normalize(X), compute_sample_weight(None if weights == "uniform" else weights, y)
    unseen = cross_val_predict(Ridge(0.3), unit[:60], np.eye(3)[y], cv=LeaveOneOut(), params={"sample_weight": each})
    means = np.array([unseen[y == label].mean(0) for label in range(3)])
    spread = np.cov((unseen - means[y]).T, bias=True)
    spread += families.SHRINKAGE * spread.diagonal().mean() * np.eye(3)
    scores = Ridge(0.3).fit(unit[:60], np.eye(3)[y], each).predict(unit)
    densities = np.stack([multivariate_normal(mean, spread).logpdf(scores) for mean in means], axis=1)
    found = families.fit("ridge", space, y, {"alpha": 0.3, "class_weight": weights}).logits(space)
    np.testing.assert_allclose(softmax(found), softmax(densities + np.log(np.bincount(y, each))), atol=1e-6)


def test_regression_is_scikit_learns_ridge():
    X, _, space = cohort(3)
    score = 50 + 9 * X[:60, 0]
    expected = Ridge(0.3).fit(X[:60] / np.sqrt(np.square(X[:60]).sum(1).mean()), score)
    found = families.fit("regression", space, score, {"alpha": 0.3}).logits(space)[:, 0]
    np.testing.assert_allclose(found, expected.predict(X / np.sqrt(np.square(X[:60]).sum(1).mean())), atol=1e-8)


@given(st.integers(0, 99), st.integers(2, 4), st.sampled_from([1e-3, 0.1, 100]), st.sampled_from([0.01, 1, 300]))
def test_logistic_regression_is_no_further_from_the_optimum_than_scikit_learns(seed, labels, C, scale):
    X, y, _ = cohort(labels, seed)
    scores, weights = X[:60, :12] * scale / np.arange(1, 13), (60 / labels / np.bincount(y))[y]
    oracle = LogisticRegression(alpha=1 / C, tol=1e-10, max_iter=2000, **BALANCED).fit(scores, y)

    def loss(coef, intercept):
        logits = scores @ coef.T + intercept
        return np.square(coef).sum() / 2 - C * weights @ np.log(softmax(logits)[np.arange(60), y])

    found = loss(*fit_logistic(scores, y, C, "balanced"))
    assert found <= loss(**families._output(oracle.coef_, oracle.intercept_)) * (1 + 1e-9)


def test_the_ordinal_classifier_minimises_the_literal_loss():
    X, y, _ = cohort(4)
    X = X[:60, :3] + y[:, None]

    def chances(values):
        return np.diff(expit(values[3:] - (X @ values[:3])[:, None]), prepend=0, append=1)

    def loss(values):
        return np.square(values[:3]).sum() / 2 - 0.5 * np.log(chances(values)[np.arange(60), y].clip(1e-300)).sum()

    expected = chances(minimize(loss, [0, 0, 0, -1, 0, 1]).x)
    np.testing.assert_allclose(OrdinalClassifier(C=0.5).fit(X, y).predict_proba(X), expected, atol=1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_the_ordinal_classifier_follows_scikit_learns_api():
    unordered = "its three classes have no order"
    check_estimator(OrdinalClassifier(), expected_failed_checks={"check_classifiers_train": unordered})
