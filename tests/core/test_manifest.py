import pandas as pd
import pytest

from speechgrade.core.errors import DataError
from speechgrade.core.manifest import read_manifest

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
