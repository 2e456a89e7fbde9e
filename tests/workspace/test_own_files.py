"""From a clinic's own spreadsheets to a report whose flow table accounts for everything."""

import pandas as pd
import pytest
import soundfile
from helpers import LABELS, make_patients, read_rows


@pytest.mark.integration
def test_a_workbook_with_exclusions_flaws_pseudo_labels_and_a_zero_shot_corpus(terminal, tmp_path):
    rows = pd.DataFrame(make_patients(tmp_path, range(33)))
    number = rows["speaker"].str[-2:].astype(int)
    rows["corpus"], rows["split"] = ["away" if n >= 30 else "home" for n in number], "train"
    rows.loc[number >= 24, "split"] = "test"
    rows.loc[number >= 30, "split"] = "zero_shot"
    samples, rate = soundfile.read(tmp_path / rows["path"][2])
    soundfile.write(tmp_path / rows["path"][2], (9 * samples).clip(-1, 1), rate)
    patients = rows.drop_duplicates("speaker")[["speaker", "label"]].set_axis(["ID", "Grade"], axis=1)
    patients["Exclude"] = ["PLANTED000 withdrew"] + [""] * 32
    patients["Label source"] = ["clinical"] * 2 + ["pseudo"] + ["clinical"] * 30

    def save():
        with pd.ExcelWriter(tmp_path / "clinic.xlsx") as writer:
            patients.to_excel(writer, sheet_name="Patients", index=False)
            rows.drop(columns="label").to_excel(writer, sheet_name="Recordings", index=False, startrow=1)

    save()
    options = ["--manifest", "clinic.xlsx", "--patients", "clinic.xlsx", "--labels", ",".join(LABELS)]
    options += ["--column", "speaker=ID", "--column", "label=Grade", "--encoder", "log-mel"]
    assert "audio/PLANTED001/0.wav is clipped" in terminal.at(tmp_path)("speechgrade", "init", "ws", *options).stderr
    shell = terminal.at(tmp_path / "ws")
    shell.set_arms()
    shell.edit("pipelines/study.yaml", "exclude: []", "exclude: [clipping]")
    shell("dvc", "repro", "report@study")
    report = shell.read("reports/study/metrics.json")
    assert [(step["step"], step["recordings"], step["patients"]) for step in report["flow"]] == [
        ("Excluded: … withdrew", 2, {"normal": 1}),
        ("Excluded for clipping", 1, {}),
        ("In an incomplete visit", 1, {"reduced": 1}),
        ("Pseudo-labelled", 2, {"poor": 1}),
        ("Used: development", 42, dict.fromkeys(LABELS, 7)),
        ("Used: held out", 12, dict.fromkeys(LABELS, 2)),
        ("Used: zero shot", 6, dict.fromkeys(LABELS, 1)),
    ]
    assert (report["held_out"]["patients"], report["zero_shot"]["away"]["accuracy"]) == (6, 1)
    assert len(shell.read(f"registry/ledger/{shell.looks()[0]}")["patients"]) == 9
    assert [row["row"] for row in read_rows(shell.root / "reports/study/quality.csv") if row["excluded"] == "True"] == [
        "5"
    ]
    assert "planted" not in (shell.root / "reports/study/report.html").read_text().lower()

    patients.loc[patients.index[5], "Grade"] = "por"
    save()
    assert "Did you mean 'poor'" in shell("dvc", "repro", status=255).stderr
