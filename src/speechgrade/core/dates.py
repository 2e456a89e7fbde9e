"""Times as spreadsheets spell them. One with two readings is never guessed."""

import re
import warnings
from collections.abc import Iterable
from datetime import UTC, datetime

from dateutil import parser

from speechgrade.core.reading import DATE_ORDERS

YEARS = range(1971, 2200)
CHINESE_MARKS = str.maketrans("年月日", "-- ")


def parse_times(texts: Iterable[str], order: str | None) -> dict[str, datetime | str]:
    """For each text its time, or else what is wrong with it. Without an `order`, a date such as 25/03/2026 shows it."""
    readings = {text: _readings(text, short_years=bool(order)) for text in texts if text}
    shown = {order} if order else {each for found in readings.values() if len(found) == 1 for each in found}
    results: dict[str, datetime | str] = {}
    for text, found in readings.items():
        times = {time for each, time in found.items() if each in shown or not shown}
        if len(times) == 1:
            results[text] = times.pop()
        elif times or (not order and _readings(text, short_years=True)):
            advice = "Write it as year-month-day, or give --dates day-first or --dates month-first."
            results[text] = f"recorded_at is '{text}', which has more than one reading. {advice}"
        else:
            kind = f"a {order} date" if order else "a date"
            results[text] = f"recorded_at is '{text}', which is not {kind}. Write it as year-month-day: 2026-03-01."
    return results


def _readings(text: str, *, short_years: bool) -> dict[str, datetime]:
    """By each order in which the text is a whole date."""
    text, found = text.translate(CHINESE_MARKS), {}
    try:
        return dict.fromkeys(DATE_ORDERS, _placed(datetime.fromisoformat(text)))
    except ValueError:
        if not short_years and not re.search(r"\d{4}", text):
            return {}
    numeric = re.match(r"(\d\d?)\W(\d\d?)\W\d", text)
    for order, day_first in zip(DATE_ORDERS, (True, False), strict=True):
        # dateutil would swap day and month where the order fails, and fill in a part that is not there.
        if numeric and int(numeric[1 + day_first]) > 12:
            continue
        try:
            with warnings.catch_warnings(action="error"):
                defaults = (datetime(2000, 1, 1), datetime(2004, 3, 2))
                (time,) = {parser.parse(text, dayfirst=bool(numeric) and day_first, default=each) for each in defaults}
            found[order] = _placed(time)
        except ValueError, OverflowError, Warning:
            continue
    return found


def _placed(time: datetime) -> datetime:
    if time.year not in YEARS:
        raise ValueError(time)
    return time.replace(tzinfo=time.tzinfo or UTC)
