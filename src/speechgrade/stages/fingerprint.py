"""A hash of speechgrade's code, so that a change to it reruns the stages. Standard library only."""

from pathlib import Path

import speechgrade
from speechgrade.core.files import digest, files_under, write_record
from speechgrade.core.workspace import Workspace


def run(workspace: Workspace) -> None:
    package = Path(speechgrade.__file__).parent
    # Read as text, so that a checkout with other line endings has the same hash.
    sources = {
        path.relative_to(package).as_posix(): path.read_text(encoding="utf-8")
        for folder in ("core", "platform", "stages", "templates")
        for path in files_under(package / folder)
        if path.suffix in (".py", ".html")
    }
    write_record(workspace.code, {"code": digest(sources)})
