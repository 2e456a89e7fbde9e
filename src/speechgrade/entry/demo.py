"""Gives the demo a workspace and a synthetic cohort."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from speechgrade.core.contrastive.settings import read_study
from speechgrade.core.errors import SpeechgradeError, UsageError
from speechgrade.core.files import atomic, write_record, write_text
from speechgrade.core.locking import run_lock
from speechgrade.core.progress import say
from speechgrade.core.workspace import Workspace, is_workspace
from speechgrade.entry import scaffold
from speechgrade.platform import dvc

# Each study's method, and the module that makes its cohort.
DEMOS = {"cleft": ("frozen", "cohort"), "dysarthria": ("contrastive", "corpora")}


def prepare(name: str, folder: Path | None) -> Workspace:
    if not find_spec("parselmouth"):
        raise SpeechgradeError("The demo needs its speech synthesiser: `pip install praat-parselmouth`, which is GPL.")
    here = Workspace.around(Path.cwd())
    workspace = here if not folder and here and _is_demo(here) else Workspace(folder or Path("speechgrade-demo"))
    scaffold.require_room(workspace.root)
    if is_workspace(workspace.root) and not _is_demo(workspace):
        raise UsageError(f"{workspace.root} is a workspace for real data. Give the demo a folder of its own.")
    method, maker = DEMOS[name]
    if is_workspace(workspace.root) and name in workspace.listed()["studies"]:
        # A copy of the checkout may have come without its git repository.
        dvc.initialise(workspace.root)
    else:
        own = workspace.pipelines / f"{name}.yaml"
        template = own if own.exists() else scaffold.workspace_files() / scaffold.TEMPLATES[method]
        scaffold.write_workspace(workspace.root, name, method, template.read_text(encoding="utf-8"))
    study = workspace.study(name)
    say("SYNTHETIC DATA: a speech synthesiser makes the demo's patients. No result from them is clinical.")
    with run_lock(workspace, "speechgrade demo"):
        if not study.source.parent.exists():
            with atomic(study.source.parent) as draft:
                import_module(f"speechgrade.demo.{maker}").write_cohort(draft)
                write_record(draft / study.source.name, {"manifest": f"data/{name}/manifest.csv"})
        if not workspace.ledger_key.exists():
            write_text(workspace.ledger_key, scaffold.DEMO_KEY)
    return workspace


def _is_demo(workspace: Workspace) -> bool:
    return any(read_study(workspace.study(name).settings).synthetic for name in DEMOS if name in workspace.studies())
