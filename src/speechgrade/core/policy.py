"""The promotion policy. Its gates read development results, never held-out ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from speechgrade.core import comparison
from speechgrade.core.errors import count
from speechgrade.core.files import Record
from speechgrade.core.metrics import probability_above_chance
from speechgrade.core.settings import Fraction, Settings

PROMOTED, OVERRIDDEN, REFUSED, TOO_FEW = "promoted", "overridden", "refused", "not enough evidence"
# No reason overrides these.
FIRM = ("checks", "lock")


@dataclass(frozen=True)
class Gate:
    name: str
    passed: bool
    reason: str


class Policy(Settings):
    format: Annotated[int, Field(ge=1, le=1)]
    min_patients_per_label: Annotated[int, Field(ge=0)]
    min_macro_f1: Fraction
    min_recall: Fraction
    min_probability_above_chance: Fraction
    max_distant_errors: Fraction
    min_lead_over_shortcuts: Annotated[float, Field(ge=-1, le=1)]
    max_drop_from_champion: Fraction
    min_new_patients: Annotated[int, Field(ge=1)]

    def judge(self, development: Record, shortcuts: Sequence[Record] | None, champion_f1: float | None) -> list[Gate]:
        """`development` is a summary from `metrics.summarise`. `shortcuts` is None if there could be no audit."""
        matrix, f1 = np.array(development["confusion"]), development["macro_f1"]
        recall = {label: value or 0 for label, value in development["recall"].items()}
        patients = dict(zip(recall, matrix.sum(1).tolist(), strict=True))
        smallest, weakest = min(patients, key=patients.__getitem__), min(recall, key=recall.__getitem__)
        distant = float((np.triu(matrix, 2) + np.tril(matrix, -2)).sum() / matrix.sum())
        chance, least = probability_above_chance(matrix), self.min_patients_per_label
        gates = [
            _at_least("evidence", f"the number of patients labelled {smallest}", patients[smallest], least),
            _at_least("macro_f1", "macro-F1", f1, self.min_macro_f1),
            _at_least("recall", f"recall of {weakest}", recall[weakest], self.min_recall),
            _at_least("chance", "the probability of beating chance", chance, self.min_probability_above_chance),
            Gate(
                "distant_errors",
                distant <= self.max_distant_errors,
                f"the share graded two or more steps wrong is {distant:.3g} "
                f"(it may be at most {self.max_distant_errors:g})",
            ),
        ]
        if shortcuts is None:
            gates.append(Gate("shortcuts", False, "there are too few patients for a shortcut audit"))
        elif rival := max(shortcuts, key=lambda row: row["macro_f1"], default=None):
            floor = rival["macro_f1"] + self.min_lead_over_shortcuts
            reason = f"macro-F1 is {f1:.3g}, and {rival['factor']} alone gives {rival['macro_f1']:.3g}"
            gates.append(Gate("shortcuts", f1 > floor, f"{reason} (it must be over {floor:.3g})"))
        if champion_f1 is not None:
            floor = champion_f1 - self.max_drop_from_champion
            gates.append(_at_least("champion", f"macro-F1, against the champion's {champion_f1:.3g},", f1, floor))
        return gates

    def judge_new_patients(self, truth: Sequence[str], champion: Sequence[str], challenger: Sequence[str]) -> Gate:
        """Neither model was trained on the patient that it grades here. So few must show a clear loss to count."""
        labels, codes = np.unique([truth, champion, challenger], return_inverse=True)
        test = comparison.paired(codes[0], codes[1], codes[2], len(labels))
        gap, (low, high) = test["difference"]["macro_f1"], test["intervals"]["macro_f1"]
        return Gate(
            "new_patients",
            gap >= -self.max_drop_from_champion or high >= 0,
            f"on {count(len(truth), 'new patient')}, macro-F1 less the champion's is {gap:+.3f} [{low:+.3f}, "
            f"{high:+.3f}]",
        )


def outcome(gates: Sequence[Gate], *, override: bool) -> str:
    failed = {gate.name for gate in gates if not gate.passed}
    if not failed or failed & set(FIRM):
        return REFUSED if failed else PROMOTED
    return OVERRIDDEN if override else TOO_FEW if "evidence" in failed else REFUSED


def _at_least(name: str, what: str, value: float, floor: float) -> Gate:
    return Gate(name, value >= floor - 1e-12, f"{what} is {value:.3g} (it must be at least {floor:.3g})")
