"""The real Montreal Forced Aligner, with a model that it trains here on synthetic Spanish."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import soundfile
from helpers import write_rows

from speechgrade.demo.voices import Speaker, Voice

pytestmark = [pytest.mark.integration, pytest.mark.skipif(not shutil.which("mfa"), reason="mfa is not on the PATH")]
WORDS = ["mesa", "fina", "poco", "sol", "camisa", "dos", "mil", "sopas", "nata", "tuna"]


def test_transcripts_of_another_language_are_aligned(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("MFA_ROOT_DIR", str(tmp_path / "mfa"))
    rng, rows = np.random.default_rng(0), []
    speakers = [Speaker("Spanish (Spain)", Voice(name, 1, 170)) for name in ("Male1", "Male2", "Female1", "Female2")]
    said = {word: [phone.ipa for phone in speakers[0].say(word, rng)[1]] for word in WORDS}
    (tmp_path / "es.dict").write_text("".join(f"{word}\t{' '.join(phones)}\n" for word, phones in said.items()))
    for number, speaker in enumerate(speakers):
        (folder := tmp_path / "corpus" / str(number)).mkdir(parents=True)
        for take in range(8):
            text = " ".join(rng.permutation(WORDS))
            speech = np.pad(speaker.say(text, rng)[0], 3000)
            soundfile.write(folder / f"{take}.wav", 0.5 * speech + rng.normal(0, 0.002, len(speech)), 16000)
            (folder / f"{take}.lab").write_text(text)
            rows.append(
                {
                    "path": folder / f"{take}.wav",
                    "speaker": f"../{number}",
                    "label": "control",
                    "language": "es",
                    "transcript": text,
                }
            )
    (tmp_path / "short.yaml").write_text(
        "training:\n  - monophone:\n      num_iterations: 12\n      max_gaussians: 100\n"
    )
    subprocess.run(
        ["mfa", "train", "corpus", "es.dict", "es.zip", "-c", "short.yaml", "-j", "2", "-q"], cwd=tmp_path, check=True
    )

    options = ["--encoder", "log-mel", "--reference-label", "control", "--out", "p.parquet", "--mfa", "ES", "es.dict"]
    command = ["profile", write_rows(tmp_path / "m.csv", rows), *options]
    status, _, errors = cli(*command, "es.zip")
    assert (status, "Aligning 32 recordings with the Montreal" in errors) == (0, True), errors
    table = pd.read_parquet(tmp_path / "p.parquet")
    assert table["tokens"].tolist() == [8 * sum(map(len, said.values()))] * 4
    # Phones in the wrong places would give the classes no contrast.
    assert table["dprime_strident"].min() > 1
    assert "Aligning" not in cli(*command, "es.zip")[2]
    assert "The Montreal Forced Aligner failed" in cli(*command, "absent")[2]
