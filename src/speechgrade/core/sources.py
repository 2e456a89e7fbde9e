"""A hash of the code that computes results. Standard library only."""

from functools import cache
from pathlib import Path

from speechgrade.core.files import digest, files_under


@cache
def code_digest() -> str:
    package = Path(__file__).parents[1]
    # Read as text, so that a checkout with other line endings has the same hash.
    sources = {
        path.relative_to(package).as_posix(): path.read_text(encoding="utf-8")
        for folder in ("core", "platform", "stages", "templates")
        for path in files_under(package / folder)
        if path.suffix in (".py", ".html")
    }
    return digest(sources)
