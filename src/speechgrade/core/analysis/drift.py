"""Whether new visits are like those that a model was trained on."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import pdist, squareform

from speechgrade.core import comparison
from speechgrade.core.analysis.shortcuts import FALSE_ALARMS, PERMUTATIONS, one_hot, scaled
from speechgrade.core.analysis.stability import p_value
from speechgrade.core.files import Record
from speechgrade.core.metrics import Floats
from speechgrade.core.observing import Observed


def drift(reference: Sequence[Observed], new: Sequence[Observed], expected: Sequence[str]) -> list[Record]:
    """A test for each aspect. `expected` are the grades given in development, to patients who were then unseen."""
    conditions = [each.conditions for each in (*reference, *new)]
    aspects = {
        "embeddings": scaled([each.embedding.tolist() for each in (*reference, *new)]),
        "sample rate": one_hot([each["rate"] for each in conditions]),
        "background noise": scaled([each["noise"] for each in conditions]),
        "loudness": scaled([[each["level"]] for each in conditions]),
        "duration": scaled([[np.log(each["seconds"])] for each in conditions]),
        "predicted grades": one_hot([*expected, *(each.grade["label"] for each in new)]),
    }
    p_values = [energy_test(values, len(new)) for values in aspects.values()]
    adjusted = zip(aspects, p_values, comparison.holm(p_values), strict=True)
    return [{"aspect": name, "p": p, "holm_p": holm, "flagged": holm <= FALSE_ALARMS} for name, p, holm in adjusted]


def energy_test(values: Floats, last: int) -> float:
    """The permutation p-value of the energy distance between the `last` rows and the others."""
    distances, first = squareform(pdist(values)), len(values) - last
    sides = np.repeat([1 / first, -1 / last], [first, last])
    signs = np.vstack([sides, np.random.default_rng(0).permuted(np.tile(sides, (PERMUTATIONS, 1)), axis=1)])
    energy = -((signs @ distances) * signs).sum(1).round(10)
    return p_value(float(energy[0]), energy[1:].tolist())
