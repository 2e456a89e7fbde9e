import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from speechgrade.core.analysis import stability
from speechgrade.core.learning.recipes import Recipe
from speechgrade.core.learning.search import Job, make_folds, search
from speechgrade.core.visits import aggregate

Y = np.repeat(range(3), [10, 15, 20])
FOLDS, JOB = make_folds(Y), Job(Recipe.of("ridge", blend=True), Y)


def layers(seed, signal):
    rng = np.random.default_rng(seed)
    return {layer: rng.normal(size=(45, 100)) + signal * rng.normal(size=(3, 100))[Y] for layer in (1, 2)}


def score(features):
    return stability._macro_f1(Y, search(features, [JOB], FOLDS)[0].codes)


def p_value(features, count):
    return stability.permutation_test(features, JOB, FOLDS, score(features), count, 0)["p"]


def test_the_permutation_test_finds_a_signal_and_is_uniform_without_one():
    assert p_value(layers(0, 0.5), 249) == 1 / 250
    null = [p_value(layers(seed, 0), 19) for seed in range(20)]
    assert 0.35 < np.mean(null) < 0.7
    assert sum(p <= 0.05 for p in null) <= 3


def test_the_first_repeat_is_the_main_result_and_the_others_differ():
    features = layers(1, 0.2)
    found = stability.repeated(features, JOB, ["a", "b", "c"], 5, range(3))
    assert found["runs"][0]["macro_f1"] == score(features) != found["runs"][1]["macro_f1"]
    assert stability.repeated(features, JOB, [*"abc"], 5, range(3), search(features, [JOB], FOLDS)[0].codes) == found
    assert np.sum(found["confusion"], axis=1).tolist() == [30, 45, 60]


def test_the_learning_curve_rises():
    few, many = stability.learning_curve(layers(2, 0.25), JOB, FOLDS, [0.9, 0.3], 0)
    assert (few["patients"], many["patients"]) == (13, 33)
    assert np.mean(few["macro_f1"]) < np.mean(many["macro_f1"]) - 0.1


@given(st.integers(0, 99), st.floats(0.01, 0.99))
def test_a_subsample_keeps_each_label_in_each_fold(seed, share):
    usable = stability._subsample(Y, FOLDS, share, np.random.default_rng(seed))
    assert len(set(zip(Y[usable], FOLDS[usable], strict=True))) == 15
    assert share * 45 - 1e-6 <= usable.sum() <= max(15, share * 45 + 3)


def test_shuffling_tasks_keeps_the_dimension_and_loses_what_only_their_identity_tells():
    rng = np.random.default_rng(0)
    blocks = (rng.normal(size=(45, 1, 9, 20)) + 1.5 * np.eye(9)[Y][:, None, :, None]).astype(np.float32)
    names = [f"P{number}" for number in range(45)]
    aligned, shuffled = (aggregate(blocks, how, names) for how in ("concatenate", "shuffle"))
    np.testing.assert_array_equal(np.sort(aligned), np.sort(shuffled))
    np.testing.assert_array_equal(aggregate(blocks[7:9], "shuffle", names[7:9]), shuffled[7:9])
    assert score({0: aligned}) > 0.9 > 0.6 > score({0: shuffled})
