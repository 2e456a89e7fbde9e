import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import soundfile
from helpers import TONES, noise, read_rows, tone_speaker, write_rows

from speechgrade.core.phonology.profiles import FEATURES


@pytest.fixture
def rows(tmp_path):
    return [tone_speaker(tmp_path, number, list(TONES)[number % 3], language="zh") for number in range(21)]


@pytest.fixture
def profile(cli, tmp_path):
    def run(rows, *options, status=0, encoder="log-mel", reference="control"):
        options = ("--encoder", encoder, "--reference-label", reference, "--out", "p.parquet", *options)
        found, _, errors = cli("profile", write_rows(tmp_path / "m.csv", rows), *options)
        assert found == status, errors
        return errors if status else (pd.read_parquet(tmp_path / "p.parquet").set_index("speaker"), errors)

    return run


def test_clearer_speakers_score_higher_and_references_are_left_out_of_their_own_directions(profile, rows):
    table, _ = profile(rows)
    assert table[list(FEATURES)].notna().all(axis=None)
    assert table.groupby("label")["composite"].mean().sort_values().index.tolist() == ["severe", "mild", "control"]
    relabelled, _ = profile([rows[0] | {"label": "mild"}, *rows[1:]])
    assert relabelled.loc["000", "composite"] == pytest.approx(table.loc["000", "composite"])
    assert relabelled.loc["001", "composite"] != pytest.approx(table.loc["001", "composite"])


@pytest.mark.parametrize("cells", [{"split": "test"}, {"aetiology": "cp"}, {"label_source": "pseudo"}])
def test_who_is_no_reference(profile, rows, cells):
    rows = [row | {"split": "train", "aetiology": "healthy", "label_source": "clinical"} for row in rows]
    table, _ = profile([rows[0] | cells, *rows[1:]])
    assert table["reference"][["000", "003"]].tolist() == [False, True]


def test_pseudo_labels_their_provenance_and_the_figure(profile, rows, tmp_path):
    rows = [row | {"corpus": "a", "label": row["label"] if number < 15 else ""} for number, row in enumerate(rows)]
    rows[-1]["corpus"] = "b"
    table, said = profile(rows, "--labels", "control,mild,severe", "--figure", "f.svg", "--tokens", "8")
    assert table["pseudo_label"].dropna().index.tolist() == [f"a/{number:03}" for number in range(15, 20)]
    assert table["pseudo_label"][["a/015", "a/018"]].tolist() == ["control"] * 2
    assert "calibrated on 15 speakers" in table["pseudo_source"]["a/015"]
    assert "linear-weighted kappa of 0." in said
    assert "Corpus b in zh gets profiles, but no composite" in said
    assert "5 more severe, 5 more mild and 5 more control" in said
    about = json.loads(pq.read_schema(tmp_path / "p.parquet").metadata[b"speechgrade"])
    assert (len(about["reference_speakers"]["zh"]), len(about["calibrations"][0]["thresholds"])) == (5, 2)
    assert "control, pseudo (n = 2)" in (tmp_path / "f.svg").read_text()


def test_a_speaker_with_no_alignment_keeps_a_row(profile, rows):
    rows[1]["alignment"] = ""
    table, said = profile(rows)
    assert (table["failed_alignments"]["001"], np.isnan(table["composite"]["001"]), len(table)) == (1, True, 21)
    assert "1 of 21 recordings could not be aligned" in said


def test_what_stops_it(profile, rows, tmp_path):
    assert "Did you mean 'control'" in profile(rows, status=1, reference="controls")
    assert "Directions in es need 2 or more" in profile([*rows[:-1], rows[-1] | {"language": "es"}], status=1)
    assert "has phones until 3.00 s, and its audio lasts 2.00 s" in profile(
        [*rows[1:], rows[0] | {"path": soundfile.write(tmp_path / "x.wav", noise(32_000), 16000) or "x.wav"}], status=1
    )
    unaligned = [row | {"alignment": "", "transcript": "你好"} for row in rows]
    assert "no Montreal Forced Aligner model is named for zh" in profile(unaligned, status=1)
    assert "first or the last of --labels" in profile(rows, "--labels", "mild,control,severe", status=2)
    for path in tmp_path.glob("*.TextGrid"):
        path.write_text(path.read_text().replace('"a"', '"@"').replace('"s"', '"S"'))
    assert "33% of the phones in zh are neither IPA nor ARPAbet: @, S" in profile(rows, status=1)
    assert not (tmp_path / "p.parquet").exists()


def test_english_transcripts_need_no_set_up(profile, real_data, tiny_encoder):
    folder = real_data / "learner-sentences"
    rows = [row | {"path": folder / row["path"]} for row in read_rows(folder / "manifest.csv")[:30]]
    rows = [row | {"label": "control" if number < 20 else ""} for number, row in enumerate(rows)]
    rows[-1]["transcript"] = "zzyx"
    table, said = profile(rows, encoder=tiny_encoder)
    assert (table["composite"].notna().all(), table["unmatched_tokens"].sum()) == (True, 0)
    assert table["failed_alignments"].iloc[-1] >= 1
    assert "'zzyx' is not in the aligner's dictionary" in said
