"""Phone times from an installed Montreal Forced Aligner."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from scipy.io import wavfile

from speechgrade.core.audio import SAMPLE_RATE, WHOLE
from speechgrade.core.errors import DataError
from speechgrade.core.extraction import waveforms
from speechgrade.core.files import digest, file_digest
from speechgrade.core.parallel import cores
from speechgrade.core.phonology.alignment import Alignment, as_pcm, read_textgrid
from speechgrade.core.recordings import Recording

# Ten times MFA's own, which give up on the speech that is furthest from typical.
BEAMS = ("--beam", "100", "--retry_beam", "400")


class Utterance(NamedTuple):
    speaker: str
    recording: Recording
    transcript: str


class Aligner(NamedTuple):
    """Each is a file, or the name of a model that MFA has downloaded."""

    dictionary: str
    acoustic_model: str

    def keys(self, utterances: Mapping[int, Utterance]) -> dict[int, str]:
        """What each alignment depends on. MFA adapts to a speaker, so that is all that they said."""
        models = [file_digest(Path(name)) if Path(name).is_file() else name for name in self]
        said: dict[str, list[tuple[str, str]]] = {}
        for each in utterances.values():
            said.setdefault(each.speaker, []).append((each.recording.audio, each.transcript))
        speakers = {name: digest(["mfa", models, BEAMS, sorted(own)]) for name, own in said.items()}
        return {row: digest([speakers[u.speaker], u.recording.audio, u.transcript]) for row, u in utterances.items()}

    def align(self, utterances: Mapping[int, Utterance]) -> dict[int, Alignment | str]:
        if not (program := shutil.which("mfa")):
            raise DataError("`mfa` is not on the PATH. Install conda-forge's montreal-forced-aligner, and activate it.")
        with TemporaryDirectory() as scratch:
            corpus, aligned = Path(scratch, "corpus"), Path(scratch, "aligned")
            # Under numbers, so that no id is read as a path.
            stems = {row: Path(digest(each.speaker)[:16], str(row)) for row, each in utterances.items()}
            for row, sound in zip(utterances, waveforms(u.recording for u in utterances.values()), strict=True):
                (corpus / stems[row]).parent.mkdir(parents=True, exist_ok=True)
                wavfile.write(corpus / f"{stems[row]}.wav", SAMPLE_RATE, as_pcm(sound))
                (corpus / f"{stems[row]}.lab").write_text(utterances[row].transcript, encoding="utf-8")
            options = [*BEAMS, "--num_jobs", str(cores()), "--temporary_directory", f"{scratch}/work", "--quiet"]
            models = [str(Path(name).resolve()) if Path(name).is_file() else name for name in self]
            # MFA calls the programs that are installed beside it.
            path = os.pathsep.join([str(Path(program).resolve().parent), os.environ["PATH"]])
            command = [program, "align", str(corpus), *models, str(aligned), *options]
            done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": path})
            if done.returncode:
                raise DataError("\n".join(["The Montreal Forced Aligner failed:", *done.stderr.splitlines()[-12:]]))
            grids = {row: aligned / f"{stem}.TextGrid" for row, stem in stems.items()}
            failed = "the transcript does not fit the audio"
            return {row: read_textgrid(grid, "", WHOLE) if grid.exists() else failed for row, grid in grids.items()}
