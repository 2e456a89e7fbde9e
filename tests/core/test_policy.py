import numpy as np
import pytest

from speechgrade.core.metrics import summarise
from speechgrade.core.policy import Gate, Policy, outcome
from speechgrade.entry.scaffold import workspace_files


@pytest.mark.parametrize(
    ("matrix", "champion", "failed"),
    [
        ([[12, 2, 2], [1, 19, 2], [0, 3, 59]], None, set()),
        ([[12, 2, 2], [1, 19, 2], [0, 3, 59]], 0.88, set()),
        ([[12, 2, 2], [1, 19, 2], [0, 3, 59]], 0.92, {"champion"}),
        ([[20, 0], [0, 20]], None, {"shortcuts"}),
        ([[7, 0], [0, 30]], None, {"evidence"}),
        ([[3, 7], [0, 90]], None, {"recall"}),
        ([[5, 3], [3, 5]], None, {"chance"}),
        ([[290, 210], [210, 290]], None, {"macro_f1"}),
        ([[15, 0, 5], [0, 20, 0], [5, 0, 15]], None, {"distant_errors"}),
    ],
)
def test_each_gate_of_the_shipped_policy_can_fail_alone(matrix, champion, failed):
    age = 1 if failed == {"shortcuts"} else 0.4
    pairs = [cell for cell, count in np.ndenumerate(matrix) for _ in range(count)]
    summary = summarise(*zip(*pairs, strict=True), "abc"[: len(matrix)])
    gates = Policy.read(workspace_files() / "registry/policy.yaml").judge(
        summary, [{"factor": "age", "macro_f1": age}], champion
    )
    assert {gate.name for gate in gates if not gate.passed} == failed


def test_new_patients_fail_a_challenger_only_on_a_clear_loss():
    policy, truth = Policy.read(workspace_files() / "registry/policy.yaml"), list("ab" * 10)
    found = [
        policy.judge_new_patients(truth, truth, list("ba" * wrong) + truth[2 * wrong :]).passed for wrong in (0, 1, 4)
    ]
    assert found == [True, True, False]


@pytest.mark.parametrize(
    ("failed", "plain", "overridden"),
    [
        ("", "promoted", "promoted"),
        ("recall", "refused", "overridden"),
        ("recall evidence", "not enough evidence", "overridden"),
        ("lock evidence", "refused", "refused"),
    ],
)
def test_outcomes(failed, plain, overridden):
    gates = [Gate(name, name not in failed, "") for name in ("lock", "evidence", "recall")]
    assert [outcome(gates, override=override) for override in (False, True)] == [plain, overridden]
