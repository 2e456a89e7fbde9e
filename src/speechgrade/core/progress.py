"""Progress of long steps, on standard error."""

import sys
from collections.abc import Iterable


def progress[T](items: Iterable[T], title: str, total: int, unit: str, *, keep: bool = True) -> Iterable[T]:
    """A bar that appears once a step has taken a second. A log file gets an update every ten seconds."""
    from tqdm import tqdm

    interval = 0.2 if sys.stderr.isatty() else 10
    bar: Iterable[T] = tqdm(items, desc=title, total=total, unit=f" {unit}", delay=1, mininterval=interval, leave=keep)
    return bar


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
