"""Grades visits from their audio."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from speechgrade.core import audio
from speechgrade.core.audio import Segment, Waveform
from speechgrade.core.encoders.encoder import Encoder
from speechgrade.core.errors import AudioError, DataError, Fault, IntegrityError, ManifestError
from speechgrade.core.files import Record
from speechgrade.core.lock import ENCODER_FOLDER
from speechgrade.core.manifest import Manifest
from speechgrade.core.model import Model
from speechgrade.core.parallel import threaded_map
from speechgrade.core.progress import progress
from speechgrade.core.recordings import SILENT, audio_cells, blank_faults, parse_segment
from speechgrade.core.visits import by_task, filled_columns, group_visits, identify, unused_task_notes


class Grader:
    """A locked model and its encoder. `folder` may hold a copy of an encoder that did not come from the hub."""

    def __init__(self, folder: Path) -> None:
        self.model = model = Model.load(folder)
        specs, bundled = model.feature_specs, folder / ENCODER_FOLDER
        name, layers = bundled if bundled.is_dir() else model.encoder["name"], [spec.layer for spec in specs]
        self.encoder = Encoder(name, layers, specs[0].precision, revision=model.encoder["revision"] or "main")
        if self.encoder.specs != specs:
            raise IntegrityError(
                f"Encoder {name} gives feature version {self.encoder.specs[0].version}, but the model was trained on "
                f"{specs[0].version}. Its weights or settings have changed."
            )

    def grade(self, manifest: Manifest, source: Callable[[str], Path | bytes]) -> tuple[list[Record], list[str]]:
        """A grade for each visit, and notes for the user. `source` gives the audio that a row's `path` names.

        If any row or visit is unusable, nothing is graded and the error lists them all.
        """
        model = self.model
        if model.tasks and "task" not in manifest.table:
            message = f"there is no column named task. The model needs these tasks: {', '.join(model.tasks)}."
            raise ManifestError(manifest.source, [Fault((), "columns", message)])
        rows = identify(manifest, model.tasks)
        visits = group_visits(rows, model.tasks)
        faults = blank_faults(manifest, filled_columns(manifest, tasks=bool(model.tasks)))
        faults += [Fault((row,), "time", text) for row, text in zip(rows.index, rows["problem"], strict=True) if text]
        faults += [
            Fault(tuple(visit.rows or [visit.first_row]), "tasks", visit.gap) for visit in visits if visit.missing
        ]
        cells = audio_cells(manifest)

        def load(row: int) -> Waveform | Fault:
            path, start, end, channel = cells[row]
            try:
                return _load(source(path), parse_segment(start, end, channel, manifest.decimal))
            except DataError as error:
                return Fault((row,), "audio", f"{path} {error}." if isinstance(error, AudioError) else str(error))

        def waveforms() -> Iterator[Waveform]:
            """After the first fault the rest are only decoded, to find every other fault."""
            for result in threaded_map(load, used):
                if isinstance(result, Fault):
                    faults.append(result)
                elif not faults:
                    yield result

        used = [row for visit in visits for row in visit.rows if row in cells]
        stream = progress(self.encoder.stream(waveforms()), "Grading", len(used), "recordings")
        embeddings = dict(zip(used, list(stream), strict=False))
        if faults:
            raise ManifestError(manifest.source, faults, "Nothing was graded.")
        grades = []
        for visit in visits:
            blocks = by_task(np.stack([embeddings[row] for row in visit.rows]), rows["task"][visit.rows], model.tasks)
            (grade,) = model.grades(model.probabilities(blocks[None]))
            grades.append({"speaker": visit.patient, "visit": visit.name or None, **grade})
        return grades, unused_task_notes(rows, model.tasks)


def _load(source: Path | bytes, segment: Segment) -> Waveform:
    waveform = audio.load(source, segment)
    if audio.is_silent(waveform):
        raise AudioError(SILENT)
    return waveform
