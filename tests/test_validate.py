import json
import re
import shutil

import pytest
import soundfile
from helpers import LABELS, make_patients, noise, write_rows, write_sound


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
