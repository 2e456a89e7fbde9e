"""Gives the demo a workspace and a synthetic cohort."""

from importlib.util import find_spec
from pathlib import Path

from speechgrade.core.errors import SpeechgradeError, UsageError
from speechgrade.core.files import atomic, write_record, write_text
from speechgrade.core.locking import run_lock
from speechgrade.core.progress import say
from speechgrade.core.study import Study
from speechgrade.core.workspace import Workspace, is_workspace
from speechgrade.entry import scaffold
from speechgrade.platform import dvc

STUDY = "cleft"


def prepare(folder: Path | None) -> Workspace:
    if not find_spec("parselmouth"):
        raise SpeechgradeError("The demo needs its speech synthesiser: `pip install praat-parselmouth`, which is GPL.")
    here = Workspace.around(Path.cwd())
    workspace = here if not folder and here and _is_demo(here) else Workspace(folder or Path("speechgrade-demo"))
    scaffold.require_room(workspace.root)
    if not is_workspace(workspace.root):
        settings = (scaffold.workspace_files() / scaffold.STUDY_TEMPLATE).read_text(encoding="utf-8")
        scaffold.write_workspace(workspace.root, STUDY, settings)
    elif not _is_demo(workspace):
        raise UsageError(f"{workspace.root} is a workspace for real data. Give the demo a folder of its own.")
    # A copy of the checkout may have come without its git repository.
    dvc.initialise(workspace.root)
    study = workspace.study(STUDY)
    say("SYNTHETIC DATA: a speech synthesiser makes the demo's patients. No result from them is clinical.")
    with run_lock(workspace, "speechgrade demo"):
        if not study.source.parent.exists():
            from speechgrade.demo.cohort import write_cohort

            with atomic(study.source.parent) as draft:
                write_cohort(draft)
                write_record(draft / study.source.name, {"manifest": f"data/{STUDY}/manifest.csv"})
        if not workspace.ledger_key.exists():
            write_text(workspace.ledger_key, scaffold.DEMO_KEY)
    return workspace


def _is_demo(workspace: Workspace) -> bool:
    return STUDY in workspace.studies() and Study.read(workspace.study(STUDY).settings).synthetic
