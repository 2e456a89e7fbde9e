import json

import pandas as pd
import pytest
from helpers import make_patients, write_rows

from speechgrade.core.corpora.layouts import LAYOUTS
from speechgrade.core.manifest import read_manifest


def touch(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


@pytest.fixture
def imported(cli, tmp_path):
    def run(source, *options):
        status, _, errors = cli("import", source, "--force", *options)
        assert status == 0, errors
        return read_manifest(tmp_path / "manifest.csv").table

    return run


def speakers(table, column):
    return table.groupby("speaker")[column].first().to_dict()


def test_a_pattern_and_a_sheet_of_patients_make_a_valid_manifest(cli, imported, tmp_path):
    rows = make_patients(tmp_path, range(3))
    write_rows(tmp_path / "p.csv", [{"ID": row["speaker"], "label": row["label"]} for row in rows[::2]])
    touch(tmp_path / "audio", ["PLANTED000/._0.wav", "PLANTED000/notes.txt"])
    table = imported("audio", "--pattern", "{speaker}/{task}.wav", "--patients", "p.csv", "--column", "speaker=ID")
    assert table[["path", "speaker", "label"]].to_dict("records") == pd.DataFrame(rows).drop(columns="task").to_dict(
        "records"
    )
    assert json.loads(cli("validate", "manifest.csv", "--json")[1])["tasks"] == ["0", "1"]


def test_an_id_that_two_labels_folders_both_use_is_named(cli, tmp_path):
    touch(tmp_path / "a", ["als/7_a.wav", "als/8_a.wav", "ALS/8_i.wav", "control/7_a.wav"])
    assert "More than one label for 7. " in cli("import", "a", "--pattern", "{label}/{speaker}_{task}.wav")[1]


def test_a_line_under_a_table_is_no_recording(cli, tmp_path):
    (tmp_path / "own.csv").write_text("path,speaker,exclude\na.wav,P1,\n,P2,not recorded\nTotal: 1 recording,,\n")
    status, _, errors = cli("import", "own.csv")
    assert (status, errors.splitlines()[1:]) == (1, ["  row 4: speaker is empty."])
    assert not (tmp_path / "manifest.csv").exists()


def test_patterns(cli, imported, tmp_path):
    touch(tmp_path / "a", ["x/y/007/007_兔子 (1).WAV", "007/007_=a.wav", "007/008_a.wav", "P_1/P_1_a.wav"])
    table = imported("a", "--pattern", "**/{speaker}/{speaker}_{Task}.wav")
    assert table[["speaker", "task"]].to_numpy().tolist() == [["007", "=a"], ["P_1", "a"], ["007", "兔子 (1)"]]
    assert (
        "Left out 1 audio file not named as"
        in cli("import", "a", "--force", "--pattern", "**/{speaker}/{speaker}_*")[2]
    )
    assert (
        "in more than one way: P_1/P_1_a.wav" in cli("import", "a", "--force", "--pattern", "*/{speaker}_{task}.wav")[2]
    )


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--pattern", "{task}.wav"], 2, "A pattern has {speaker}"),
        (["--pattern", "{speaker}.flac"], 1, "No file in"),
        (["--layout", "torg"], 2, "Did you mean 'torgo'"),
        (["--layout", "kaldi"], 1, "has no wav.scp or utt2spk"),
        ([], 2, "Say how the files"),
        (["--pattern", "{speaker}.wav", "--out", "mine.csv"], 2, "mine.csv exists"),
        (["--pattern", "{speaker}.wav", "--aetiology", "pd"], 2, "from a registry"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(cli, tmp_path, options, status, message):
    (tmp_path / "mine.csv").write_text("edited by hand")
    found = cli("import", touch(tmp_path / "a", ["A.wav"]), *options)
    assert (found[0], message in found[2]) == (status, True)
    assert {path.name: path.read_text() for path in tmp_path.glob("*.csv")} == {"mine.csv": "edited by hand"}


def test_a_command_in_wav_scp_is_never_run(cli, tmp_path):
    (tmp_path / "wav.scp").write_text("u1 touch ran |\nu2 b.wav\n")
    (tmp_path / "utt2spk").write_text("u1 A\nu2 B\n")
    status, _, errors = cli("import", ".")
    assert (status, "a command for u1" in errors, (tmp_path / "ran").exists()) == (1, True, False)
    (tmp_path / "wav.scp").write_text("u1 my a.wav\r\n")
    assert "audio or a speaker, but not both: u2" in cli("import", ".")[2]


def test_real_kaldi_folders(cli, imported, real_data):
    table = imported(real_data / "layouts/kaldi-copas", "--audio", "corpus")
    first = {"path": "corpus/COPAS_1.0.1/Data/Data/DIA/L20_A18.wav", "speaker": "L20", "score": "82"}
    assert (first | {"start": "2.124", "end": "2.936", "transcript": "sop"}).items() < table.iloc[0].to_dict().items()
    assert (len(table), table["speaker"].nunique(), speakers(table, "age")["C16"]) == (532, 11, "14")
    assert cli("validate", "manifest.csv", "--no-audio")[0] == 0
    table = imported(real_data / "layouts/kaldi-torgo")
    assert (len(table), speakers(table, "score")["M04"], speakers(table, "sex")["F01"]) == (2046, "1.5", "f")


# Speakers in all, healthy ones among them, and what one file's row must say.
LISTINGS = {
    "torgo": (15, 7, "M01/Session2_3/wav_arrayMic/0267", {"label": "severe", "session": "2_3", "microphone": "array"}),
    "ua-speech": (27, 13, "F05_B3_LX_M5", {"label": "control", "aetiology": "cp", "label_source": "mapped"}),
    "easycall": (54, 24, "f11_05_Chiudi_rubrica", {"speaker": "f11", "transcript": "Chiudi rubrica", "label": ""}),
    "copas": (None, None, "L9_A28", {"speaker": "L9", "aetiology": "laryngectomy", "language": "nl"}),
    "neurovoz": (None, None, "PD_TOMAS_0113", {"speaker": "0113", "task": "TOMAS", "aetiology": "pd"}),
    "mdsc": (46, 25, "DF0014_0397", {"speaker": "DF0014", "split": "validation", "sex": "F"}),
    "pc-gita": (None, None, "AVPEPUDEA0021_precupado", {"task": "preocupado", "aetiology": "pd"}),
    "voc-als": (None, None, "CT067_phonationA", {"speaker": "CT067", "task": "phonationA", "label": "control"}),
}


@pytest.mark.parametrize("layout", LISTINGS)
def test_every_file_of_a_real_listing_is_imported(cli, imported, real_data, tmp_path, layout):
    listing = layout if layout == "voc-als" else layout.replace("-", "")
    names = (real_data / f"layouts/{listing}.txt").read_text().splitlines()
    table = imported(touch(tmp_path / "corpus", names), "--layout", layout)
    everyone, healthy, file, cells = LISTINGS[layout]
    assert sorted(table["path"]) == sorted(f"corpus/{name}" for name in names)
    assert cells.items() < table[table["path"].str.endswith(f"{file}.wav")].iloc[0].to_dict().items()
    assert (table.groupby("speaker")["aetiology"].nunique() == 1).all()
    if everyone:
        assert (table["speaker"].nunique(), list(speakers(table, "aetiology").values()).count("healthy")) == (
            everyone,
            healthy,
        )
    assert set(LISTINGS) | {"cdsd"} == set(LAYOUTS)


def test_transcripts_of_torgo_and_cdsd(imported, tmp_path):
    touch(tmp_path, ["t/F01/Session1/wav_headMic/0001.wav", "t/F01/Session1/prompts/0001.txt"])
    (tmp_path / "t/F01/Session1/prompts/0001.txt").write_text("the quick\nfox\n")
    assert imported("t", "--layout", "torgo")["transcript"].tolist() == ["the quick fox"]
    touch(tmp_path, ["c/1h/Audio/01/S001T001.wav", "c/10h/Audio/01/S001T002.wav", "c/1h/Text/01.txt"])
    (tmp_path / "c/1h/Text/01.txt").write_text("S001T001 打开 空调\n")
    table = imported("c", "--layout", "cdsd")
    assert (table["speaker"].tolist(), table["transcript"].tolist()) == (["01", "01"], ["", "打开 空调"])


def test_voc_als_with_its_own_sheet(imported, tmp_path):
    touch(tmp_path / "v", [f"phonationA/{name}_phonationA.wav" for name in ("CT001", "PZ001", "PZ002")])
    sheet = {"ID": ["CT001", "PZ001", "PZ002"], "Age (years)": [60, 61, 62], "Sex": [*"MFM"]}
    sheet |= {"Category": ["HC", "ALS", "ALS"], "ALSFRS-R_SpeechSubscore": ["-", 4, 1]}
    pd.DataFrame(sheet).to_excel(tmp_path / "VOC-ALS.xlsx", index=False, startrow=1)
    table = imported("v", "--layout", "voc-als", "--patients", "VOC-ALS.xlsx")
    assert table[["label", "label_source", "aetiology", "age"]].to_numpy().tolist() == [
        ["control", "clinical", "healthy", "60"],
        ["control", "mapped", "als", "61"],
        ["severe", "mapped", "als", "62"],
    ]
    assert imported("v", "--layout", "voc-als", "--column", "label=aetiology")["label"].tolist() == [
        "healthy",
        "als",
        "als",
    ]
