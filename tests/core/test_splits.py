import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechgrade.core.errors import DataError
from speechgrade.core.splits import HELD_OUT, assign_sides, require_enough

batches = st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=30), min_size=1, max_size=5)


@given(batches, st.floats(0, 0.5), st.integers(0, 9))
def test_a_growing_cohort_stays_stratified_and_nobody_moves(arrivals, share, seed):
    labels, sides = {}, {}
    for batch in arrivals:
        labels |= {f"P{len(labels) + index}": label for index, label in enumerate(batch)}
        before, sides = sides, assign_sides(labels, sides, share, seed)
        assert before.items() <= sides.items()
        for label in set(labels.values()):
            own = [sides[patient] for patient in labels if labels[patient] == label]
            assert abs(own.count(HELD_OUT) - share * len(own)) <= 0.5


def test_the_seed_decides_and_the_order_does_not():
    labels = {f"P{index}": "a" for index in range(40)}
    sides = assign_sides(labels, {}, 0.2, 0)
    assert sides == assign_sides(dict(reversed(labels.items())), {}, 0.2, 0)
    assert sides != assign_sides(labels, {}, 0.2, 1)


def test_small_classes_are_named():
    with pytest.raises(DataError, match="b has 4 and c has 0"):
        require_enough(["a"] * 5 + ["b"] * 4, "abc", 5)
