"""Many corpora in one manifest."""

from collections import Counter

import pandas as pd
import pytest
from helpers import write_rows
from hypothesis import given
from hypothesis import strategies as st

from speechgrade.core.corpora import matching
from speechgrade.core.manifest import read_manifest

REGISTRY = """
corpora:
  english: {path: en.csv, language: en, aetiology: cp, scale: intelligibility, terms: research only}
  spanish:
    {path: es.csv, language: es, aetiology: PD, healthy: HC, scale: {1: mild, 2: moderate, 3: severe}, terms: =DUA}
  readers: {path: readers.csv, aetiology: healthy, terms: CC BY 4.0}
"""


def corpus(path, speakers, takes=4):
    """`speakers` gives each one's cells. Codes repeat from corpus to corpus."""
    rows = [
        {"path": f"{path.stem}/{number}_{take}.wav", "speaker": f"{number:03}", "task": path.stem, **cells}
        for number, cells in enumerate(speakers)
        for take in range(takes)
    ]
    return write_rows(path, rows)


@pytest.fixture
def combine(cli, tmp_path):
    corpus(tmp_path / "en.csv", [{"score": score} for score in [95, 90, 75, 30, 30] * 10 + [""]])
    corpus(tmp_path / "es.csv", [{"label": label} for label in ["hc", "1", "2.0", "3"] * 10])
    corpus(tmp_path / "readers.csv", [{"language": language} for language in ["en", "es", "de"] * 40])

    def run(*options, registry=REGISTRY, status=0):
        (tmp_path / "corpora.yaml").write_text(registry)
        found, _, errors = cli("import", "corpora.yaml", "--force", *options)
        assert found == status, errors
        return errors if status else read_manifest(tmp_path / "manifest.csv")

    return run


def everything(manifest):
    return pd.concat([manifest.table, manifest.excluded]).sort_index()


def test_labels_are_harmonised_and_keep_their_source(cli, combine):
    rows = everything(combine()).drop_duplicates(["corpus", "speaker"])
    assert Counter(map(tuple, rows[["corpus", "aetiology", "label", "label_source"]].to_numpy())) == {
        **{("english", "cp", label, "mapped"): 10 for label in ("control", "mild", "moderate")},
        ("english", "cp", "severe", "mapped"): 20,
        ("english", "cp", "", ""): 1,
        **{("spanish", "pd", label, "mapped"): 10 for label in ("mild", "moderate", "severe")},
        ("spanish", "healthy", "control", "clinical"): 10,
        ("readers", "healthy", "control", "clinical"): 120,
    }
    assert set(rows["terms"]) == {"research only", "=DUA", "CC BY 4.0"}
    assert cli("validate", "manifest.csv", "--no-audio", "--labels", "control,mild,moderate,severe")[0] == 0


@pytest.mark.parametrize(("setting", "voices"), [("", 15), ("controls: recordings", 32)])
def test_controls_are_matched_capped_and_in_proportion(combine, setting, voices):
    used = combine(registry=REGISTRY + setting).table
    train = used[used["split"] == "train"]
    controls = train[train["aetiology"] == "healthy"]
    # 24 severe speakers train, with 4 recordings each. Of all 64 patients who train, 40 speak English.
    assert controls["language"].value_counts().to_dict() == {"en": 60, "es": 36}
    assert controls.groupby("language")["speaker"].nunique()["en"] == voices
    assert set(used["language"]) == {"en", "es"}


def test_each_aetiology_has_its_own_pool_from_one_partition(combine):
    mixed, pd_ = combine(), combine("--aetiology", "PD")
    assert everything(mixed)["split"].tolist() == everything(pd_)["split"].tolist()
    test = pd_.table[pd_.table["split"] == "test"].drop_duplicates(["corpus", "speaker"])
    assert Counter(zip(test["aetiology"], test["language"], strict=True)) == {("pd", "es"): 3, ("healthy", "es"): 5}
    assert set(pd_.excluded["exclude"]) == {"no label", matching.OTHER_AETIOLOGY, matching.UNMATCHED, matching.SURPLUS}
    assert "There are: cp, pd" in combine("--aetiology", "als", status=2)


def test_nobody_changes_side_when_a_corpus_grows_and_pseudo_labels_train(combine, tmp_path):
    before = everything(combine()).set_index("path")["split"]
    cells = [{"score": score} for score in [95, 90, 75, 30, 30] * 10 + [""] + [30] * 30]
    corpus(tmp_path / "en.csv", cells + [{"label": "mild", "label_source": "pseudo"}] * 30)
    after = everything(combine()).set_index("path")
    assert after["split"][before.index].tolist() == before.tolist()
    assert set(after["split"][after["label_source"] == "pseudo"]) == {"train"}
    assert set(after["split"].drop(before.index)) == {"train", "validation", "test"}


def test_a_shipped_split_with_speakers_on_both_sides(combine, tmp_path):
    rows = pd.read_csv(tmp_path / "en.csv", dtype=str)
    rows["split"] = ["test" if number % 20 < 4 or number in (5, 9) else "train" for number in range(len(rows))]
    rows.to_csv(tmp_path / "en.csv", index=False)

    def english(how):
        rows = everything(combine(registry=REGISTRY.replace("only}", f"only, split: {how}}}")))
        return rows[rows["corpus"] == "english"]

    assert "not speaker-disjoint: 2 of 51 speakers are on two sides (001, 002)" in combine(status=1)
    repaired = english("repair")
    assert set(repaired["speaker"][repaired["exclude"].str.contains("both sides")]) == {"001", "002"}
    assert repaired["split"].tolist() == rows["split"].tolist()
    (tmp_path / "manifest.csv").unlink()
    assert english("by_speaker").groupby("speaker")["split"].nunique().max() == 1
    assert set(english("zero_shot")["split"]) == {"zero_shot"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (", terms: research only", "", "english.terms: Field required"),
        (" language: en,", "", "corpus english: give its `language`"),
        (" scale: intelligibility,", "", "it has scores, so give its `scale`"),
        (", 3: severe", "", "scores that are not on its scale: 3"),
        ("3: severe", "3: profound", "'control', 'mild', 'moderate' or 'severe'"),
        ("scale: {1: mild, 2: moderate, 3: severe}", "scale: severity", "has the labels 1, 2.0, 3"),
        ("en.csv", "absent.csv", "There is no file or folder"),
    ],
)
def test_a_registry_that_leaves_something_unsaid(combine, old, new, message):
    assert message in combine(registry=REGISTRY.replace(old, new), status=1)


@given(st.integers(0, 500), st.dictionaries(st.sampled_from("abcde"), st.integers(1, 900), min_size=1))
def test_shares_add_up_and_are_within_one_of_their_proportion(total, sizes):
    shares = matching.apportion(total, sizes)
    assert sum(shares.values()) == total
    assert all(abs(shares[name] - total * size / sum(sizes.values())) < 1 for name, size in sizes.items())
