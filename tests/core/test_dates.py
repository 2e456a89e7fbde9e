from datetime import UTC, date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechgrade.core.dates import parse_times

MARCH = datetime(2026, 3, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    "text",
    ["2026-03-01", "2026/3/1", "2026.03.01", "20260301", "2026年3月1日", "1 Mar 2026", "March 1, 2026", "01-Mar-2026"],
)
def test_spellings_with_one_reading(text):
    assert parse_times([text], None) == {text: MARCH}


@pytest.mark.parametrize(
    ("others", "order", "month"),
    [(["25/03/2026"], None, 3), (["03/25/2026"], None, 1), ([], "day-first", 3), ([], "month-first", 1)],
)
def test_the_order_comes_from_the_user_or_from_a_date_that_shows_it(others, order, month):
    assert parse_times(["01/03/2026 9:30 AM", *others], order)["01/03/2026 9:30 AM"].month == month


@pytest.mark.parametrize(
    ("texts", "order", "message"),
    [
        (["01/03/2026"], None, "more than one reading"),
        (["01/03/2026", "25/03/2026", "03/25/2026"], None, "more than one reading"),
        (["25/03/26"], None, "more than one reading"),
        (["03/25/2026"], "day-first", "not a day-first date"),
        (["March 2026"], None, "not a date"),
        (["46082"], None, "not a date"),
        (["2026-02-30"], None, "not a date"),
        (["2026-25-03"], None, "not a date"),
        (["1900-01-01"], None, "not a date"),
        (["1 Mar 2026 09:00 XYZ"], None, "not a date"),
    ],
)
def test_what_is_never_guessed(texts, order, message):
    assert message in parse_times(texts, order)[texts[0]]


@given(
    st.lists(st.dates(date(2000, 1, 1), date(2040, 1, 1)), min_size=1, max_size=4),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%y", "%y/%m/%d", "%Y/%m/%d", "%d %b %Y"]),
)
def test_a_date_is_read_rightly_or_not_at_all(days, spelling):
    found = parse_times([day.strftime(spelling) for day in days], None)
    assert all(isinstance(time := found[day.strftime(spelling)], str) or time.date() == day for day in days)
