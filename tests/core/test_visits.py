from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from speechgrade.core.manifest import Manifest
from speechgrade.core.visits import aggregate, by_task, common_tasks, group_visits, identify


def rows(**columns):
    return identify(Manifest(Path("m.csv"), pd.DataFrame({"speaker": "P", **columns})))


def test_a_missing_task_is_not_filled_from_another_visit():
    first, second = group_visits(rows(visit=["1", "1", "2"], task=["a", "i", "a"]), ["a", "i"])
    assert (first.missing, second.missing) == ([], ["i"])
    assert second.gap == "speaker P, visit 2, lacks task i."


def test_days_are_visits_where_none_are_named():
    table = rows(task=["a", "a", "i"], recorded_at=["2026-03-02", "2026-01-05 09:00", "2026-01-05T09:10"])
    assert [(v.name, v.missing) for v in group_visits(table, ["a", "i"])] == [("2026-01-05", []), ("2026-03-02", ["i"])]


@pytest.mark.parametrize(
    ("columns", "order"),
    [
        ({"visit": ["V10", "V2"]}, ["V2", "V10"]),
        ({"visit": ["pre", "post"]}, ["pre", "post"]),
        ({"visit": ["2026-02-01", "2025-12-01"]}, ["2025-12-01", "2026-02-01"]),
        ({"visit": ["1", "2"], "recorded_at": ["2026-02-01", "2026-01-01"]}, ["2", "1"]),
    ],
)
def test_visits_are_ordered(columns, order):
    assert [visit.name for visit in group_visits(rows(**columns), [])] == order


def test_one_code_in_two_corpora_is_two_patients():
    assert [visit.patient for visit in group_visits(rows(corpus=["x", "y"]), [])] == ["x/P", "y/P"]


def test_a_mistyped_task_costs_only_its_own_visit():
    table = rows(speaker=list("AABBCC"), task=["baba", "mama", "baba", "mama", "baba", "mamma"])
    *complete, last = group_visits(table, common_tasks(table))
    assert not any(visit.missing for visit in complete)
    assert "'mamma' is not a task. Did you mean 'mama'?" in last.gap


def test_aggregation_follows_the_task_order_and_averages_takes():
    embeddings, tasks = np.array([[10, 10], [1, 2], [3, 4]], np.float32), ["i", "a", "a"]
    assert aggregate(by_task(embeddings[:, None], tasks, ["a", "i"])[None], "concatenate")[0].tolist() == [2, 3, 10, 10]
    assert aggregate(by_task(embeddings[:, None], tasks, ["a", "i"])[None], "mean")[0].tolist() == [6, 6.5]
    assert aggregate(by_task(embeddings[:, None], tasks, [])[None], "mean")[0].tolist() == pytest.approx(
        [14 / 3, 16 / 3]
    )


def test_a_task_in_another_letter_case_is_the_same_task_unless_a_visit_has_both():
    assert common_tasks(rows(speaker=list("ABCD"), task=["Baba", "baba", "BABA", "baba"])) == ["baba"]
    assert common_tasks(rows(speaker=list("AABB"), task=list("aAaA"))) == ["a", "A"]


def test_a_visit_whose_recordings_are_unusable_is_incomplete():
    table = rows(speaker=list("AAB"), task=["a", "a", "a"])
    assert [(v.rows, v.missing) for v in group_visits(table, ["a"], {0, 2})] == [([1], []), ([], ["a"])]
    assert group_visits(table, [], {2})[1].gap == "speaker B lacks any usable recording."
