"""How to read a manifest that is not in speechgrade's own terms. Standard library only."""

from dataclasses import dataclass, field
from pathlib import Path

DATE_ORDERS = ("day-first", "month-first")


@dataclass(frozen=True)
class Reading:
    columns: dict[str, list[str]] = field(default_factory=dict)
    """For each of our names, what the user's tables call it."""
    patients: Path | None = None
    sheet: str | None = None
    dates: str | None = None
