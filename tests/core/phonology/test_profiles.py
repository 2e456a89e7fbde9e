from functools import reduce
from operator import add

import numpy as np
import pandas as pd
import pytest
from sklearn.covariance import shrunk_covariance

from speechgrade.core.errors import DataError
from speechgrade.core.phonology.phones import CONTRASTS, ENGLISH, sides
from speechgrade.core.phonology.profiles import FEATURES, ClassSums, Tokens, d_prime, profile
from speechgrade.core.phonology.pseudo import pseudo_label

PHONES = sorted({phone for pair in ENGLISH.values() for side in pair for phone in side.split()})
CENTRES = dict(zip(PHONES, np.random.default_rng(0).normal(size=(len(PHONES), 24)), strict=True))


def speak(seed, clarity, tokens=150):
    rng = np.random.default_rng(seed)
    said = rng.choice(PHONES, tokens).tolist()
    vectors = clarity * np.array([CENTRES[phone] for phone in said]) + rng.normal(size=(tokens, 24))
    return said, Tokens(vectors.astype(np.float32), np.array([sides(phone, english=True) for phone in said], np.int8))


@pytest.mark.parametrize("kind", ["means", "discriminant"])
def test_the_profile_is_the_literal_one(kind):
    references, recordings = [speak(seed, 1) for seed in range(3)], [speak(seed, 0.5) for seed in (8, 9)]
    directions = reduce(add, (ClassSums.of([tokens]) for _, tokens in references)).directions(kind)
    found = profile([tokens for _, tokens in recordings], directions)

    def members(speech, names):
        return np.array([v for said, t in speech for p, v in zip(said, t.vectors, strict=True) if p in names.split()])

    for name, (plus, minus) in ENGLISH.items():
        axis = members(references, plus).mean(0) - members(references, minus).mean(0)
        if kind == "discriminant":
            spread = sum(np.cov(members(references, names).T, bias=True) for names in (plus, minus)) / 2
            axis = np.linalg.inv(shrunk_covariance(spread, 0.5)) @ axis
        a, b = members(recordings, plus) @ axis, members(recordings, minus) @ axis
        assert found[f"dprime_{name}"] == pytest.approx(
            abs(a.mean() - b.mean()) / np.sqrt((a.var() + b.var()) / 2), 1e-4
        )

    def cosine(a, b):
        return a @ b / np.linalg.norm(a) / np.linalg.norm(b)

    rows = [tokens.vectors for _, tokens in recordings]
    pairs = [cosine(v[i], v[i + 1]) for v in rows for i in range(len(v) - 1)]
    inner = [(cosine(v[i], v[i - 1]) + cosine(v[i], v[i + 1])) / 2 for v in rows for i in range(1, len(v) - 1)]
    assert [found[name] for name in FEATURES[-2:]] == pytest.approx([np.mean(pairs), np.mean(inner)], abs=1e-6)
    assert found["consonant_mean"] == pytest.approx(np.mean([found[f"dprime_{name}"] for name in CONTRASTS[:5]]))


@pytest.mark.parametrize("kind", ["means", "discriminant"])
@pytest.mark.parametrize("tokens", [4, 20, 300])
def test_leaving_a_speaker_out_is_never_having_heard_them(kind, tokens):
    own, others = [speak(seed, 0.5)[1] for seed in (8, 9)], [speak(seed, 1, tokens=tokens)[1] for seed in range(2)]
    found = ClassSums.of(own + others).directions(kind, without=own)
    np.testing.assert_allclose(found, ClassSums.of(others).directions(kind), atol=1e-9)


def test_too_few_tokens_give_nothing():
    directions = ClassSums.of([speak(0, 1)[1]]).directions("means")
    assert np.isnan(profile([speak(1, 1, tokens=12)[1]], directions)["consonant_mean"])
    assert np.isnan(ClassSums.of([speak(0, 1, tokens=4)[1]]).directions("means")).all()
    assert np.isnan(d_prime(np.arange(4.0), np.arange(99.0)))


def test_a_fixed_count_removes_the_advantage_of_saying_less():
    rng = np.random.default_rng(0)

    def mean(tokens, fixed):
        return np.mean([d_prime(*rng.normal(size=(2, tokens)), fixed) for _ in range(300)])

    assert mean(6, None) > 3 * mean(100, None)
    assert mean(6, 5) == pytest.approx(mean(100, 5), rel=0.12)


def cohort(labelled):
    rng, health = np.random.default_rng(0), np.arange(90) % 3
    table = pd.DataFrame(health[:, None] + rng.normal(0, 0.7, (90, 11)) + 3, columns=FEATURES)
    truth = np.array(["severe", "mild", "control"])[health]
    labels = np.where(np.arange(90) < labelled, truth, "")
    return table.assign(consonant_mean=1.0, speaker=range(90), label=labels, trains=np.arange(90) % 10 > 0), truth


@pytest.mark.parametrize("cuts", ["midpoints", "quantiles"])
def test_pseudo_labels_go_only_to_unlabelled_training_speakers(cuts):
    table, truth = cohort(45)
    found, account = pseudo_label(table, ["severe", "mild", "control"], cuts)
    given = found["pseudo_label"].dropna()
    assert given.index.tolist() == [row for row in range(45, 90) if row % 10]
    assert (given == truth[given.index]).mean() > 0.8
    assert account["kappa"] > 0.75
    assert min(account["profile_cosine"].values()) > 0.98
    assert found["composite"].groupby(truth).mean().sort_values().index.tolist() == ["severe", "mild", "control"]
    # The labels of speakers who do not train change nothing.
    table.loc[~table["trains"], "label"] = "severe"
    pd.testing.assert_frame_equal(pseudo_label(table, ["severe", "mild", "control"], cuts)[0], found)


def test_agreement_is_out_of_fold():
    table, _ = cohort(30)
    rng = np.random.default_rng(1)
    tables = (table.assign(**dict(zip(FEATURES, rng.normal(size=(11, 90)), strict=True))) for _ in range(10))
    assert (
        np.mean([pseudo_label(each, ["severe", "mild", "control"], "midpoints")[1]["kappa"] for each in tables]) < 0.12
    )


def test_a_corpus_without_enough_labels_is_told_how_many():
    with pytest.raises(DataError, match="2 more severe, 2 more mild and 1 more control"):
        pseudo_label(cohort(12)[0], ["severe", "mild", "control"], "midpoints")
