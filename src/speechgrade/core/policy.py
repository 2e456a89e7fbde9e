"""The promotion policy. Its gates read nested development results, never held-out ones."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from speechgrade.core.files import Record
from speechgrade.core.metrics import probability_above_chance
from speechgrade.core.settings import Fraction, Settings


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
    max_drop_from_champion: Fraction

    def judge(self, development: Record, champion_macro_f1: float | None) -> list[Gate]:
        """`development` is a summary from `metrics.summarise`."""
        matrix, recall, f1 = np.array(development["confusion"]), development["recall"], development["macro_f1"]
        patients = dict(zip(recall, matrix.sum(1).tolist(), strict=True))
        smallest, weakest = min(patients, key=patients.__getitem__), min(recall, key=recall.__getitem__)
        distant = float((np.triu(matrix, 2) + np.tril(matrix, -2)).sum() / matrix.sum())
        chance = probability_above_chance(matrix)
        gates = [
            _at_least(
                "evidence",
                f"the number of patients labelled {smallest}",
                patients[smallest],
                self.min_patients_per_label,
            ),
            _at_least("macro_f1", "macro-F1", f1, self.min_macro_f1),
            _at_least("recall", f"recall of {weakest}", recall[weakest], self.min_recall),
            _at_least("chance", "the probability of beating chance", chance, self.min_probability_above_chance),
            Gate(
                "distant_errors",
                distant <= self.max_distant_errors,
                f"the share graded two or more steps wrong is {distant:.3g} (at most {self.max_distant_errors:g})",
            ),
        ]
        if champion_macro_f1 is not None:
            floor = champion_macro_f1 - self.max_drop_from_champion
            gates.append(_at_least("champion", f"macro-F1, against the champion's {champion_macro_f1:.3g},", f1, floor))
        return gates


def _at_least(name: str, what: str, value: float, floor: float) -> Gate:
    return Gate(name, value >= floor - 1e-12, f"{what} is {value:.3g} (at least {floor:.3g})")
