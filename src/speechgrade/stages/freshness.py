"""Whether a study's data and settings are those that its last flow ended on."""

from pathlib import Path

from speechgrade.core.files import digest, file_digest, read_record_or_empty, write_record
from speechgrade.core.workspace import StudyPaths, may_look
from speechgrade.stages import scan


def state(study: StudyPaths) -> str:
    found = scan.current(study)
    return digest([found["inventory"], found["encoder"], *map(file_digest, (study.settings, study.workspace.policy))])


def is_finished(study: StudyPaths, now: str) -> bool:
    last = read_record_or_empty(_memo(study))
    # A run that may look has more to do than one that did not.
    return last.get("state") == now and (last["looked"] or not may_look())


def finish(study: StudyPaths, started_on: str) -> None:
    write_record(_memo(study), {"state": started_on, "looked": may_look()})


def _memo(study: StudyPaths) -> Path:
    return study.workspace.local / "finished" / f"{study.name}.json"
