import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechgrade.core import sheets
from speechgrade.core.errors import DataError
from speechgrade.core.manifest import read_manifest
from speechgrade.core.reading import Reading
from speechgrade.core.sheets import write_sheet

ROWS = [{"path": f"{index}.wav", "speaker": name} for index, name in enumerate(["007", "7", "NA", "王芳"])]
CLEAN = "path,speaker\n" + "".join(f"{row['path']},{row['speaker']}\n" for row in ROWS)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace("path,speaker", "Path,SPEAKER"),
        "Clinic recordings; 2026\n\n" + CLEAN,
    ],
)
def test_text_files_as_people_save_them(tmp_path, text):
    (path := tmp_path / "m.csv").write_bytes(text.encode())
    assert read_manifest(path).table.to_dict("records") == ROWS


def test_spreadsheets_and_parquet_keep_ids_as_text(tmp_path):
    pd.DataFrame(ROWS).to_excel(tmp_path / "m.xlsx", index=False)
    pd.DataFrame(ROWS).to_parquet(tmp_path / "m.parquet")
    for name in ("m.xlsx", "m.parquet"):
        assert read_manifest(tmp_path / name).table.to_dict("records") == ROWS


def test_numbers_beside_an_empty_cell_gain_no_decimals(tmp_path):
    table = pd.DataFrame({"path": ["a", "b"], "speaker": pd.array([7, None], "Int64")})
    table.to_excel(tmp_path / "m.xlsx", index=False)
    table.to_parquet(tmp_path / "m.parquet")
    for name in ("m.xlsx", "m.parquet"):
        assert read_manifest(tmp_path / name).table["speaker"].tolist() == ["7", ""]


def test_rows_are_numbered_as_in_a_spreadsheet(tmp_path):
    (path := tmp_path / "m.csv").write_text("Title\npath,speaker\na.wav,x\n\nb.wav,y\n")
    assert read_manifest(path).table.index.tolist() == [3, 5]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.csv", b"", "empty"),
        ("m.csv", b"path,speakers\na,b", "no column named speaker.*'speakers'"),
        ("m.csv", b"path,speaker,Speaker\na,b,c", "'speaker' appears 2 times"),
        ("m.csv", b"path,speaker\na,Doe, Jo", "row 2: has more cells"),
        ("m.csv", b'path,speaker\na,"b\nc,d\n', "quotation mark"),
        ("m.csv", CLEAN.encode("gbk"), "not UTF-8"),
        ("m.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        ("m.xlsx", b"not a workbook", "cannot be read as .xlsx"),
        ("m.parquet", b"not a table", "cannot be read as .parquet"),
        ("m.docx", b"", "must be a .csv"),
    ],
)
def test_unreadable_files_are_refused_with_their_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=message):
        read_manifest(tmp_path / name)


@given(
    st.lists(st.text("=+-@',;\"\n 07a王", min_size=1, max_size=5).map(str.strip).filter(bool), min_size=1, max_size=5)
)
@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_what_is_written_is_read_back_and_is_no_formula(tmp_path, suffix, names):
    names = [name for name in names if not name.startswith("'")] or ["=1+1"]
    write_sheet(path := tmp_path / f"m.{suffix}", table := pd.DataFrame({"path": names, "speaker": names}))
    assert read_manifest(path).table.to_dict("records") == table.to_dict("records")
    if suffix == "csv":
        assert not pd.read_csv(path, dtype=str)["speaker"].str.match("[-=+@]").any()


@pytest.fixture
def clinic(tmp_path):
    (tmp_path / "m.csv").write_text("File name;Patient No\na.wav;007\nb.wav;p2\nc.wav;007\n")
    (tmp_path / "p.csv").write_text("Patients 2026\nID;Grade;Age\n007;poor;6,5\nP2;normal;8\nP3;poor;9\n")
    columns = {"path": ["File name"], "speaker": ["Patient No", "ID"], "label": ["grade"]}
    return lambda **changes: read_manifest(tmp_path / "m.csv", Reading(columns | changes, tmp_path / "p.csv"))


def test_columns_are_mapped_and_labels_come_from_a_sheet_of_patients(clinic):
    found = clinic()
    assert found.table[["path", "speaker", "label", "age"]].to_numpy().tolist() == [
        ["a.wav", "007", "poor", "6.5"],
        ["b.wav", "p2", "normal", "8"],
        ["c.wav", "007", "poor", "6.5"],
    ]
    assert found.notes == ["p.csv lists patients who have no recordings: P3."]
    with pytest.raises(DataError, match=r"no column 'grad' to use as label.*Did you mean 'grade'"):
        clinic(label=["grad"])
    with pytest.raises(DataError, match=r"(?s)no column named speaker.*patient_no.*--column speaker=ID"):
        clinic(speaker=["ID"])


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("p.csv", "ID,grade\n7,poor\nP2,poor\n", "rows 2, 4: speaker 007 is not in p.csv"),
        ("p.csv", "ID,grade\n007,poor\nP2,poor\n007,normal\n", "rows 2, 4: 007 has 2 rows"),
        ("m.csv", "path,speaker,corpus\na,007,x\nb,007,y\n", "needs a corpus column: 007 is in more than one"),
        ("p.csv", "ID,grade,path\n007,poor,a\n", "a row a patient"),
        (
            "m.csv",
            "path,speaker,label\na,007,POOR\nb,P2,poor\n",
            "row 3: label of speaker P2 is 'poor' here, and 'normal'",
        ),
    ],
)
def test_a_sheet_of_patients_that_does_not_fit(clinic, tmp_path, file, text, message):
    (tmp_path / file).write_text(text)
    with pytest.raises(DataError, match=message):
        clinic()


def test_one_workbook_holds_notes_recordings_and_patients_by_visit(tmp_path):
    recordings = pd.DataFrame(
        {"path": [*"abc"], "speaker": [*"AAB"], "visit": [1, 2, 1], "exclude": ["", "no", "cough"]}
    )
    patients = pd.DataFrame({"speaker": [*"AA"], "visit": [2, 1], "label": ["normal", "poor"]})
    with pd.ExcelWriter(path := tmp_path / "m.xlsx") as writer:
        for name, table in {"Read me": pd.DataFrame({"a": [1]}), "Patients": patients, "2026": recordings}.items():
            table.to_excel(writer, sheet_name=name, index=False)
    found = read_manifest(path, Reading(patients=path))
    assert (found.table["label"].tolist(), found.excluded["exclude"].to_dict()) == (["poor", "normal"], {4: "cough"})
    with pd.ExcelWriter(path, mode="a") as writer:
        recordings[:1].to_excel(writer, sheet_name="2027", index=False)
    with pytest.raises(DataError, match=r"several sheets: 2026, 2027\. Name one with --sheet"):
        read_manifest(path)
    assert len(read_manifest(path, Reading(sheet="2027")).table) == 1


@pytest.mark.parametrize(("suffix", "limit"), [("csv", "MAX_ROWS"), ("parquet", "MAX_ROWS"), ("xlsx", "MAX_BYTES")])
def test_a_table_past_the_limit_is_refused(tmp_path, monkeypatch, suffix, limit):
    write_sheet(path := tmp_path / f"m.{suffix}", pd.DataFrame({"path": ["a"] * 3000, "speaker": "b"}))
    # The workbook is small only while it is packed.
    monkeypatch.setattr(sheets, limit, 2999 if limit == "MAX_ROWS" else 2 * path.stat().st_size)
    with pytest.raises(DataError, match="past the limit"):
        read_manifest(path)
