import pytest
from helpers import REAL_ENCODER, read_rows, write_rows

from speechgrade import Encoder


@pytest.mark.integration
def test_real_patients_from_audio_to_grades(terminal, real_data, tmp_path):
    # Downloads it if need be, which the commands below are not allowed to do.
    Encoder(REAL_ENCODER)
    folder = real_data / "als-vowels"
    options = ["--manifest", folder / "manifest.csv", "--labels", "control,als", "--encoder", REAL_ENCODER]
    terminal("speechgrade", "init", tmp_path / "als", *options)
    shell = terminal.at(tmp_path / "als")
    shell.set_arms()
    shell.edit("pipelines/study.yaml", "permutations: 199", "permutations: 0")
    shell("dvc", "repro")
    assert shell.read("reports/study/metrics.json")["development"]["macro_f1"] > 0.6
    held_out = {
        r["speaker"]: r for r in read_rows(shell.root / "reports/study/predictions.csv") if r["split"] == "held_out"
    }
    rows = [
        row | {"path": folder / row["path"]} for row in read_rows(folder / "manifest.csv") if row["speaker"] in held_out
    ]
    grades = shell.predict(write_rows(tmp_path / "held_out.csv", rows), alias="challenger")
    assert len(grades) == 13
    for grade in grades:
        assert grade["probabilities"]["als"] == pytest.approx(
            float(held_out[grade["speaker"]]["probability_als"]), abs=1e-4
        )
