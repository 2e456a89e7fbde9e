import numpy as np
import pytest

from speechgrade.core.metrics import summarise
from speechgrade.core.policy import Policy
from speechgrade.entry.scaffold import workspace_files


@pytest.mark.parametrize(
    ("matrix", "champion", "failed"),
    [
        ([[12, 2, 2], [1, 19, 2], [0, 3, 59]], None, set()),
        ([[12, 2, 2], [1, 19, 2], [0, 3, 59]], 0.88, set()),
        ([[12, 2, 2], [1, 19, 2], [0, 3, 59]], 0.92, {"champion"}),
        ([[7, 0], [0, 30]], None, {"evidence"}),
        ([[3, 7], [0, 90]], None, {"recall"}),
        ([[5, 3], [3, 5]], None, {"chance"}),
        ([[290, 210], [210, 290]], None, {"macro_f1"}),
        ([[15, 0, 5], [0, 20, 0], [5, 0, 15]], None, {"distant_errors"}),
    ],
)
def test_each_gate_of_the_shipped_policy_can_fail_alone(matrix, champion, failed):
    pairs = [cell for cell, count in np.ndenumerate(matrix) for _ in range(count)]
    summary = summarise(*zip(*pairs, strict=True), "abc"[: len(matrix)])
    gates = Policy.read(workspace_files() / "registry/policy.yaml").judge(summary, champion)
    assert {gate.name for gate in gates if not gate.passed} == failed
