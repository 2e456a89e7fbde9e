import json

import pandas as pd
import pytest
from helpers import write_rows

LABELS = ("--labels", "Normal,Reduced,Poor")
PAIRS = [("Normal", "Normal")] * 5 + [("Reduced", "Reduced")] * 2 + [("Poor", "Reduced")] * 3 + [("Poor", "Poor")] * 13
ROWS = [{"speaker": f"{n:03}", "label": label, "predicted": given} for n, (label, given) in enumerate(PAIRS)]


def test_the_papers_held_out_result(cli, tmp_path):
    status, output, _ = cli("score", write_rows(tmp_path / "p.csv", ROWS), *LABELS, "--json")
    found = json.loads(output)
    assert status == 0
    assert [found[key] for key in found["intervals"]] == pytest.approx([0.8696, 0.8227, 0.9375, 0.9043], abs=5e-5)
    assert found["intervals"]["qwk"] == pytest.approx([0.8078, 1], abs=5e-5)
    assert "0.870 [0.679, 0.955]" in cli("score", tmp_path / "p.csv", *LABELS)[1]


def test_a_spreadsheet_as_people_save_it_scores_the_same(cli, tmp_path):
    expected = cli("score", write_rows(tmp_path / "p.csv", ROWS), *LABELS, "--json")
    untidy = pd.DataFrame(ROWS).map(lambda cell: f" {cell.upper()}").rename(columns=str.title)
    untidy.to_excel(tmp_path / "p.xlsx", index=False, startrow=2)
    untidy.to_csv(tmp_path / "q.csv", sep=";", encoding="utf-8-sig", index=False)
    assert cli("score", "p.xlsx", *LABELS, "--json") == cli("score", "q.csv", *LABELS, "--json") == expected


def test_two_files_are_compared_speaker_by_speaker(cli, tmp_path):
    write_rows(tmp_path / "p.csv", ROWS)
    write_rows(tmp_path / "other.csv", [row | {"predicted": "Poor"} for row in ROWS[::-1]])
    found = json.loads(cli("score", "p.csv", *LABELS, "--against", "other.csv", "--json")[1])["versus"]
    assert (found["other_only"], found["reference_only"], found["p"]) == (7, 3, pytest.approx(0.34375))
    assert "exact p is 0.344" in cli("score", "p.csv", *LABELS, "--against", "other.csv")[1]
    write_rows(tmp_path / "other.csv", ROWS[1:])
    assert "in only one of p.csv and other.csv: 000" in cli("score", "p.csv", *LABELS, "--against", "other.csv")[2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"predicted": "Por"}, "row 25: predicted is 'Por', and must be one of Normal, Reduced, Poor. Did you mean"),
        ({"label": ""}, "row 25: label is ''"),
        ({"speaker": "001"}, "rows 3, 25: speaker 001 has 2 rows"),
        ({"speaker": ""}, "row 25: speaker is empty"),
    ],
)
def test_a_row_that_cannot_be_scored_stops_it(cli, tmp_path, change, message):
    rows = [*ROWS, {"speaker": "new", "label": "Poor", "predicted": "Poor"} | change]
    status, output, errors = cli("score", write_rows(tmp_path / "p.csv", rows), *LABELS)
    assert (status, output) == (1, "")
    assert message in errors


def test_wrong_usage_and_missing_columns(cli, tmp_path):
    write_rows(tmp_path / "p.csv", [{"speaker": "a", "label": "Poor", "prediction": "Poor"}])
    assert cli("score", "p.csv", "--labels", "Poor")[0] == cli("score", "absent.csv", *LABELS)[0] == 2
    assert "Is it 'prediction'" in cli("score", "p.csv", *LABELS)[2]
