import json
import re
import shutil

import numpy as np
import pytest
import soundfile
from helpers import LABELS, make_patients, noise, write_rows, write_sound
from planting import KINDS, altered, plant

from speechgrade.core import audio


@pytest.fixture
def rows(tmp_path):
    return make_patients(tmp_path, range(6))


@pytest.fixture
def validate(cli, tmp_path):
    def run(rows, *options):
        status, out, _ = cli("validate", write_rows(tmp_path / "m.csv", rows), "--json", *options)
        report = json.loads(out)
        assert status == (0 if report["valid"] else 1)
        return report

    return run


def test_every_fault_is_listed_once_with_its_rows(validate, rows, tmp_path):
    rows = [row | {"split": "train"} for row in rows]
    rows[1]["split"] = "test"
    rows[2]["label"], rows[3]["label"] = "reducd", ""
    rows[4]["path"] = "absent.wav"
    (tmp_path / rows[5]["path"]).write_text("no audio in here" * 9)
    soundfile.write(tmp_path / "copy.flac", *soundfile.read(tmp_path / rows[0]["path"], dtype="int16"))
    rows[6]["path"] = "copy.flac"
    soundfile.write(tmp_path / rows[7]["path"], noise(4000) * 0, 16000)
    rows[8]["speaker"] = "planted 004"
    rows[10]["label"], rows[11]["split"] = "normal", "spare"
    found = [(fault["rows"], fault["message"]) for fault in validate(rows, "--labels", ",".join(LABELS))["faults"]]
    expected = [
        ([2, 3], r"PLANTED000 is on both sides: train \(row 2\) and test \(row 3\)"),
        ([2, 8], "identical audio is under speakers PLANTED000 .* and PLANTED003"),
        ([4], "Did you mean 'reduced'"),
        ([5], "label is empty"),
        ([6], "absent.wav does not exist"),
        ([7], "cannot be decoded"),
        ([9], "is silent"),
        ([10, 11], "differ only by case or spaces"),
        ([12, 13], r"labelled normal \(row 12\) and poor \(row 13\)"),
        ([13], "split is 'spare'"),
    ]
    assert [numbers for numbers, _ in found] == [numbers for numbers, _ in expected]
    for (_, message), (_, pattern) in zip(found, expected, strict=True):
        assert re.search(pattern, message)


def test_a_long_list_of_faults_is_not_cut(validate):
    report = validate([{"path": f"{number}.wav", "speaker": ""} for number in range(700)])
    assert len(report["faults"]) == 1400


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"recorded_at": "01/02/2026"}, "year-month-day"),
        ({"start": "0:01"}, "start is '0:01'"),
        ({"start": "0.2", "end": "0.1"}, "must be after start"),
        ({"channel": "left"}, "counted from 0"),
        ({"path": ""}, "path is empty"),
        ({"path": "audio"}, "not a file"),
        ({"task": ""}, "task is empty"),
    ],
)
def test_bad_cells(validate, rows, cells, message):
    rows = [row | {"recorded_at": "2026-01-01"} for row in rows]
    rows[3] |= cells
    (fault,) = validate(rows)["faults"]
    assert fault["rows"] == [5]
    assert message in fault["message"]


@pytest.mark.parametrize("column", ["visit", "corpus", "split"])
def test_a_column_that_is_partly_filled_is_not_guessed(validate, rows, column):
    report = validate([row | {column: "train"} for row in rows[:-1]] + rows[-1:])
    assert report["faults"] == [{"rows": [13], "check": "empty", "message": f"{column} is empty."}]


def test_no_rows_and_no_labels(cli, validate, rows, tmp_path):
    (tmp_path / "empty.csv").write_text("path,speaker,label\n")
    status, _, errors = cli("validate", "empty.csv")
    assert (status, "no rows" in errors) == (1, True)
    bare = [{"path": row["path"], "speaker": row["speaker"]} for row in rows]
    assert validate(bare)["valid"]
    assert "no column named label" in validate(bare, "--labels", "a,b")["error"]


def test_what_is_no_fault(validate, rows, tmp_path):
    for index, row in enumerate(rows):
        row |= {
            "speaker": ["007", "7", "NA", "024", "024", "王芳"][index // 2],
            "corpus": "xy"[index >= 8],
            "notes": "",
        }
        row |= {"label": row["label"].upper(), "path": row["path"].replace("/", "\\"), "split": "Held Out"}
    shutil.copy(tmp_path / "audio/PLANTED000/0.wav", tmp_path / "again.wav")
    report = validate([*rows[:-1], rows[0] | {"path": "again.wav"}], "--labels", ",".join(LABELS))
    assert (report["valid"], report["speakers"]) == (True, 6)
    assert report["set_aside"] == [{"speaker": "y/王芳", "visit": None, "missing": ["兔子"]}]
    assert "Speaker x/007 has identical audio in rows 2, 13." in report["notes"]


def test_segments_of_one_file_are_different_recordings(validate, tmp_path):
    write_sound(tmp_path / "both.wav", seconds=2)
    assert validate([{"path": "both.wav", "speaker": s, "start": t, "end": t + 1} for t, s in enumerate("AB")])["valid"]


@pytest.mark.parametrize("options", [(), ("--no-audio",)])
def test_segments_that_overlap_are_a_leak_only_between_speakers(validate, tmp_path, options):
    soundfile.write(tmp_path / "two.wav", np.stack([noise(64_000, 1), noise(64_000, 2)], axis=1), 16000)
    cells = [
        ("A", 0, 2, 0),
        ("A", 0.5, 1, 0),
        ("B", 1.5, 2.5, 0),
        ("C", 2.49, 3, 0),
        ("D", 0, 4, 1),
        ("E", 3.5, "", ""),
    ]
    rows = [dict(zip(("speaker", "start", "end", "channel"), row, strict=True), path="two.wav") for row in cells]
    faults = validate(rows, *options)["faults"]
    assert [fault["rows"] for fault in faults] == [[2, 4], [6, 7]]
    assert "the same part of one file is under speakers A (row 2) and B (row 4)" in faults[0]["message"]


def test_a_person_in_two_corpora_is_one_speaker_once_declared(validate, rows):
    rows = [
        row | {"speaker": "024", "corpus": "xy"[i // 2], "split": ("train", "test")[i // 2]}
        for i, row in enumerate(rows[:4])
    ]
    assert validate(rows)["speakers"] == 2
    rows[3]["same_as"] = "x/024"
    (fault,) = validate(rows)["faults"]
    assert "speaker x/024 is on both sides: train (rows 2-3) and test (rows 4-5)" in fault["message"]
    assert validate([row | {"split": "train"} for row in rows])["speakers"] == 1
    rows[2]["same_as"] = "someone else"
    assert any(
        "is declared the same as someone else (row 4) and x/024" in each["message"] for each in validate(rows)["faults"]
    )


@pytest.mark.parametrize(
    ("split", "valid"), [("train", True), ("validation", False), ("Test", False), ("held out", False)]
)
def test_pseudo_labels_only_train(validate, rows, split, valid):
    rows = [row | {"split": "train", "label_source": "clinical"} for row in rows]
    rows[:2] = [row | {"split": split, "label_source": "Pseudo"} for row in rows[:2]]
    assert [fault["rows"] for fault in validate(rows, "--no-audio")["faults"]] == ([] if valid else [[2, 3]])


def test_a_zero_shot_corpus_trains_nothing(validate, rows):
    rows = [row | {"corpus": "xy"[i // 8], "split": ("train", "zero-shot")[i // 8]} for i, row in enumerate(rows)]
    assert validate(rows, "--no-audio")["valid"]
    rows[-2:] = [row | {"split": "train"} for row in rows[-2:]]
    assert "corpus y is in zero_shot (row 10) and train (row 12)" in validate(rows, "--no-audio")["error"]


def test_an_excluded_row_is_not_checked_and_is_counted(validate, rows):
    report = validate([*rows, rows[0] | {"speaker": "other", "path": "absent.wav", "exclude": "a duplicate"}])
    assert (report["recordings"], report["notes"]) == (12, ["The manifest excludes 1 recording."])


def test_full_width_ids_and_ages_that_are_no_numbers(validate, rows):
    rows[0]["age"], rows[2]["age"] = "6y3m", "\uff16"
    assert validate(rows, "--no-audio")["notes"] == [
        "These ages are not numbers of years, and count as not known: 6y3m."
    ]
    rows[3]["speaker"] = "\uff30LANTED001"
    assert "differ only by case or spaces" in validate(rows, "--no-audio")["error"]


def test_each_flaw_is_reported_and_none_is_a_fault(validate, tmp_path):
    def word(seed, seconds=1.0):
        time = np.arange(int(seconds * 16000)) / 16000
        return 0.3 * np.sin(2 * np.pi * (150 + 9 * seed) * time) * (time % 1 < 0.6) + noise(len(time), seed) / 50

    sounds = [word(seed) for seed in range(8)]
    sounds += [(9 * word(8)).clip(-1, 1) / 2, word(9) + 2 * noise(16000, 99), word(10) / 500, word(11, 6)]
    sounds.append(np.append(word(12)[:200], noise(15_800, 12) / 1000))
    for number, sound in enumerate(sounds):
        soundfile.write(tmp_path / f"{number}.wav", sound, 16000)
    report = validate([{"path": f"{number}.wav", "speaker": number} for number in range(len(sounds))])
    expected = [([10], "clipping"), ([11], "noise"), ([12], "silence"), ([13], "length"), ([14], "silence")]
    assert (report["valid"], [(each["rows"], each["check"]) for each in report["warnings"]]) == (True, expected)


def test_a_huge_file_is_refused_without_being_read(validate, tmp_path):
    with (tmp_path / "huge.wav").open("wb") as file:
        file.truncate(1 << 40)
    assert "larger than the limit of 4 GiB" in validate([{"path": "huge.wav", "speaker": "A"}])["error"]


def test_one_tone_in_other_noise_is_no_copy(validate, tmp_path):
    rows = [{"path": write_sound(tmp_path / f"{n}.wav", n, seconds=0.2 + n / 5).name, "speaker": n} for n in range(12)]
    assert validate(rows)["valid"]


def test_other_tones_in_one_noise_are_no_copy(validate, tmp_path):
    rows = [{"path": write_sound(tmp_path / f"{n}.wav", 0, 300 + 70 * n, 2).name, "speaker": n} for n in range(12)]
    assert validate(rows)["valid"]


def test_an_excerpt_of_a_long_recording_is_found(validate, real_data, tmp_path):
    parts = [audio.load(path) for path in sorted(real_data.glob("learner-sentences/audio/*/*.opus"))[:20]]
    soundfile.write(tmp_path / "long.wav", np.concatenate(parts), 16000)
    (tmp_path / "part").write_bytes(altered(parts[15], "all", np.random.default_rng(0)))
    (fault,) = validate([{"path": "long.wav", "speaker": "A"}, {"path": "part", "speaker": "B"}])["faults"]
    assert "one utterance, trimmed, converted or changed in gain, is under speakers A (row 2) and B" in fault["message"]
    assert validate([{"path": name, "speaker": "A"} for name in ("long.wav", "part")])["valid"]


@pytest.mark.parametrize("name", ["digit-words", "als-vowels"])
def test_planted_copies_are_all_found_and_nothing_else(cli, real_data, tmp_path, name):
    manifest, pairs = plant(real_data / name, tmp_path, 7 * len(KINDS), seed=2)
    faults = json.loads(cli("validate", manifest, "--json")[1])["faults"]
    assert [tuple(fault["rows"]) for fault in faults] == sorted(pairs)


def test_data_docs_keep_text_as_text_and_load_nothing(validate, rows, tmp_path):
    rows[0]["label"] = "<b>bold</b>"
    assert not validate(rows, "--labels", ",".join(LABELS), "--docs", "docs")["valid"]
    pages = {path: path.read_text() for path in (tmp_path / "docs").rglob("*.html")}
    assert sum("&lt;b&gt;bold" in page for page in pages.values()) == 2
    assert not any(re.search("<b>bold|<script|<link|<img", page) for page in pages.values())
    assert all("default-src 'none'" in page for page in pages.values())
    links = re.findall('href="(.*?)"', pages[tmp_path / "docs/index.html"])
    assert {tmp_path / "docs" / link for link in links} == {path for path in pages if "validations" in path.parts}


def test_the_real_cohort_raises_no_alarm(cli, real_data):
    status, out, _ = cli("validate", real_data / "als-vowels/manifest.csv", "--labels", "control,als")
    assert (status, "128 recordings, 64 speakers, 2 tasks" in out) == (0, True)
