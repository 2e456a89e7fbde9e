import pytest

from speechgrade.core.errors import IntegrityError
from speechgrade.core.files import atomic, read_record
from speechgrade.core.sheets import write_csv


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (target := tmp_path / "a").write_text("old")

    def write():
        with atomic(target) as draft:
            draft.write_text("half")
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        write()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(("text", "message"), [('{"format": 2}', "Upgrade"), ('{"form', "damaged")])
def test_records_that_cannot_be_trusted_do_not_load(tmp_path, text, message):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(IntegrityError, match=message):
        read_record(tmp_path / "r.json")


def test_text_is_no_formula_in_a_spreadsheet(tmp_path):
    write_csv(tmp_path / "t.csv", ["id", "n"], [{"id": "=1+1", "n": -1}])
    assert (tmp_path / "t.csv").read_text("utf-8-sig").splitlines() == ["id,n", "'=1+1,-1"]
