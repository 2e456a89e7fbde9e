"""Who was studied, and how well their raters agreed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median

from speechgrade.core import comparison, details
from speechgrade.core.files import Record
from speechgrade.core.splits import DEVELOPMENT, HELD_OUT


def demographics(sides: Mapping[str, Sequence[Record]]) -> Record:
    """Age and sex of each side and of both, with tests between the sides. None where the manifest has nothing."""
    groups = {side: sides[side] for side in (DEVELOPMENT, HELD_OUT)} | {"all": [*sides[DEVELOPMENT], *sides[HELD_OUT]]}
    ages = {name: [age for age in details.numbers(each, "age") if age is not None] for name, each in groups.items()}
    sexes = {name: details.categories(each, "sex") for name, each in groups.items()}
    counts = {sex: {name: each.count(sex) for name, each in sexes.items()} for sex in sorted(set(sexes["all"]))}
    known = [[each[DEVELOPMENT], each[HELD_OUT]] for sex, each in counts.items() if sex != details.UNKNOWN]
    age = {
        name: {"known": len(each), "median": median(each), "range": [min(each), max(each)]} if each else None
        for name, each in ages.items()
    }
    return {
        "age": age | {"p": comparison.mann_whitney(ages[DEVELOPMENT], ages[HELD_OUT])} if ages["all"] else None,
        "sex": {"counts": counts, "p": comparison.chi_square(known)} if known else None,
    }


def rater_agreement(patients: Sequence[Record], raters: Sequence[str]) -> Record | None:
    """Fleiss' kappa over the patients whom every rater graded."""
    if not raters:
        return None
    ratings = zip(*(details.categories(patients, rater) for rater in raters), strict=True)
    complete = [row for row in ratings if details.UNKNOWN not in row]
    kappa = comparison.fleiss_kappa(complete) if complete else None
    return {"raters": len(raters), "patients": len(complete), "fleiss_kappa": kappa}


def corpora(patients: Sequence[Record]) -> list[Record]:
    """How many patients there are of each corpus, language, aetiology, source of label and terms of use."""
    keys = ("corpus", "language", "aetiology", "label_source", "terms")
    counts = Counter(tuple(each["columns"].get(key, "") for key in keys) for each in patients)
    rows = [dict(zip(keys, kind, strict=True)) | {"patients": n} for kind, n in sorted(counts.items())]
    return rows if any(row["corpus"] for row in rows) else []
