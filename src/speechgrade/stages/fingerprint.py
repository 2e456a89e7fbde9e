"""Records a hash of speechgrade's code, so that a change to it reruns the stages. Standard library only."""

from speechgrade.core.files import write_record
from speechgrade.core.sources import code_digest
from speechgrade.core.workspace import Workspace


def run(workspace: Workspace) -> None:
    write_record(workspace.code, {"code": code_digest()})
