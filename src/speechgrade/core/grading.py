"""Grades visits from their audio."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from speechgrade.core import audio
from speechgrade.core.audio import Seconds, Waveform
from speechgrade.core.encoders.encoder import Encoder
from speechgrade.core.errors import AudioError, DataError, Fault, ManifestError
from speechgrade.core.files import Record
from speechgrade.core.lock import ENCODER_FOLDER
from speechgrade.core.manifest import Manifest, blank_faults
from speechgrade.core.model import Model
from speechgrade.core.parallel import threaded_map
from speechgrade.core.progress import progress
from speechgrade.core.quality import flaws
from speechgrade.core.recordings import SILENT, audio_cells, parse_segment, probe_of
from speechgrade.core.visits import Visit, by_task, filled_columns, group_visits, identify, unused_task_notes


class Grader:
    """A locked model and its encoder. `folder` may hold a copy of an encoder that did not come from the hub."""

    def __init__(self, folder: Path) -> None:
        self.model = model = Model.load(folder)
        name = bundled if (bundled := folder / ENCODER_FOLDER).is_dir() else model.encoder["name"]
        self.encoder = Encoder.of(name, model.feature_specs, model.encoder["revision"])

    def grade(
        self, manifest: Manifest, source: Callable[[str], Path | bytes], most: Seconds | None = None
    ) -> tuple[list[Record], list[str]]:
        """A grade for each visit, and notes for the user. `source` gives the audio that a row's `path` names.

        If any row or visit is unusable, nothing is graded and the error lists them all. So it is with more than `most`
        seconds of audio in all, which is found before any is encoded.
        """
        model = self.model
        rows, visits, faults = self._visits(manifest)
        cells, warnings = audio_cells(manifest), {}
        used = [row for visit in visits for row in visit.rows if row in cells]

        def load(row: int) -> Waveform | Fault:
            path, start, end, channel = cells[row]
            try:
                segment = parse_segment(start, end, channel, manifest.decimal)
                sound = audio.decode(source(path), segment, most or audio.MAX_SECONDS)
            except DataError as error:
                return Fault((row,), "audio", f"{path} {error}." if isinstance(error, AudioError) else str(error))
            if (probe := probe_of(sound)).silent:
                return Fault((row,), "audio", f"{path} {SILENT}.")
            warnings[row] = [f"{path} {text}." for text in flaws(probe).values()]
            return sound.waveform

        def waveforms() -> Iterator[Waveform]:
            """After the first fault the rest are only decoded, to find every other fault."""
            seconds = 0.0
            for result in threaded_map(load, used):
                if isinstance(result, Fault):
                    faults.append(result)
                    continue
                if most and (seconds := seconds + len(result) / audio.SAMPLE_RATE) > most:
                    faults.append(Fault((), "audio", f"the recordings last over the limit of {most / 60:g} minutes."))
                    return
                if not faults:
                    yield result

        sounds = list(waveforms()) if most else progress(waveforms(), "Grading", len(used), "recordings")
        embeddings = dict(zip(used, [] if most and faults else list(self.encoder.stream(sounds)), strict=False))
        if faults:
            raise ManifestError(manifest.source, faults, "Nothing was graded.")
        grades = []
        for visit in visits:
            blocks = by_task(np.stack([embeddings[row] for row in visit.rows]), rows["task"][visit.rows], model.tasks)
            who = {"speaker": visit.patient, "visit": visit.name or None}
            grades.append(
                who | model.explained(blocks) | {"warnings": [w for row in visit.rows for w in warnings[row]]}
            )
        return grades, unused_task_notes(rows, model.tasks)

    def _visits(self, manifest: Manifest) -> tuple[pd.DataFrame, list[Visit], list[Fault]]:
        """And the faults that show without any audio."""
        model = self.model
        if model.tasks and "task" not in manifest.table:
            message = f"there is no column named task. The model needs these tasks: {', '.join(model.tasks)}."
            raise ManifestError(manifest.source, [Fault((), "columns", message)])
        rows = identify(manifest, model.tasks)
        visits = group_visits(rows, model.tasks)
        faults = blank_faults(manifest, filled_columns(manifest, tasks=bool(model.tasks)))
        faults += [Fault((row,), "time", text) for row, text in zip(rows.index, rows["problem"], strict=True) if text]
        faults += [Fault(tuple(each.rows or [each.first_row]), "tasks", each.gap) for each in visits if each.missing]
        named = manifest.column("aetiology")
        for other in (name for name in named.unique() if not model.takes(name)):
            message = f"aetiology is '{other}', and this model is for {model.aetiology} alone."
            faults.append(Fault(tuple(named.index[named == other]), "aetiology", message))
        return rows, visits, faults
