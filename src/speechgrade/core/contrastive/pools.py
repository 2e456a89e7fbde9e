"""Which utterances train, stop and test each encoder. One partition of the speakers holds for them all."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache

import pandas as pd

from speechgrade.core.contrastive.settings import STAGES, ContrastiveStudy
from speechgrade.core.corpora import matching
from speechgrade.core.corpora.severity import HEALTHY
from speechgrade.core.errors import DataError, count
from speechgrade.core.report.wording import listed

MIXED = ""
TRAIN, VALIDATION, TEST, LEFT_OUT, LATER = "train", "validation", "test", "left_out", "later"
# Of each grade, so that every fold still trains on it.
LEAST_SPEAKERS = 2

PseudoLabels = Mapping[str, Mapping[str, str]]
"""For each group that is left out, or "" for none: the labels that were made without it, by speaker."""


@dataclass(frozen=True)
class Run:
    """One encoder, after stages 2 and 3."""

    aetiology: str
    seed: int
    pseudo: bool = True
    left_out: str = ""
    """Such as "fold 2" or "corpus torgo"."""

    def __str__(self) -> str:
        parts = [self.aetiology or "mixed", "" if self.pseudo else "no pseudo-labels", f"seed {self.seed}"]
        return ", ".join(filter(None, [*parts, self.left_out and f"without {self.left_out}"]))


def model_name(study: str, aetiology: str) -> str:
    """
    >>> model_name("dysarthria", "parkinson's disease"), model_name("accent", MIXED)
    ('dysarthria-parkinson-s-disease', 'accent')
    """
    return "-".join([study, *re.findall(r"[^\W_]+", aetiology)])


def groups(table: pd.DataFrame, settings: ContrastiveStudy) -> dict[str, pd.Series[bool]]:
    """The rows of each group that is left out in turn. No held-out speaker is in one."""
    development = table["split"].isin([TRAIN, VALIDATION])
    found = {f"fold {fold}": table["fold"] == fold for fold in sorted(set(table["fold"]) - {0})}
    corpora = sorted(set(table["corpus"][development]))
    for corpus in corpora if settings.leave_out.corpora and len(corpora) > 1 else []:
        found[f"corpus {corpus}"] = development & (table["corpus"] == corpus)
    return found


class Cohort:
    """`table` has a row an utterance: `patient`, `aetiology`, `language`, `corpus`, `split`, `fold`, `label`, and
    whether that label is `pseudo`.
    """

    def __init__(self, table: pd.DataFrame, settings: ContrastiveStudy, pseudo_labels: PseudoLabels) -> None:
        self.table, self.settings, self.pseudo_labels = table, settings, pseudo_labels
        self.grades, self.groups = settings.grades, groups(table, settings)
        self.aetiologies = settings.aetiologies or [MIXED]
        self.served = [Run(aetiology, settings.runs.seeds[0]) for aetiology in self.aetiologies]
        self.pool = cache(self._pool)

    def heard(self, left_out: str) -> pd.DataFrame:
        """Every row that trains or stops some stage, or fits a pseudo-label."""
        rows = self.table[~self.groups[left_out]] if left_out else self.table
        return rows[rows["split"].isin([TRAIN, VALIDATION])]

    def binary(self, left_out: str) -> pd.DataFrame:
        """Stage 1's rows, with grade 1 for a patient. An unlabelled one counts, if some others are known as healthy."""
        rows = self.heard(left_out)
        if (rows["aetiology"] == HEALTHY).any():
            return rows.assign(grade=(rows["aetiology"] != HEALTHY).astype(int))
        rows = rows[(rows["label"] != "") & ~rows["pseudo"]]
        return rows.assign(grade=(rows["label"] != self.grades[0]).astype(int))

    def _pool(self, run: Run) -> pd.DataFrame:
        """A run's patients and their matched controls, of every split. `grade` is -1 where the label is not known."""
        rows, made = self.table, self.table["patient"].map(self.pseudo_labels.get(run.left_out, {})).fillna("")
        gets = (rows["label"] == "") & (rows["split"] == TRAIN) & (made != "")
        rows = rows.assign(label=rows["label"].mask(gets, made), pseudo=rows["pseudo"] | gets)
        rows = rows[(rows["label"] != "") | ~rows["split"].isin([TRAIN, VALIDATION])]
        rows = rows if run.pseudo and self.settings.pseudo_labels.use else rows[~rows["pseudo"]]
        scored = self._matched(rows, run, "all")
        if run.left_out:
            own = self.groups[run.left_out]
            scored = scored[own[scored.index] & ~scored["pseudo"]].assign(split=LEFT_OUT)
            rows = rows[~own[rows.index]]
        capped = self._matched(rows[rows["split"].isin([TRAIN, VALIDATION])], run, self.settings.runs.controls)
        rows = pd.concat([capped, scored[~scored["split"].isin([TRAIN, VALIDATION, LATER])]])
        return rows.assign(grade=pd.Categorical(rows["label"], self.grades).codes.astype(int))

    def rows(self, run: Run, split: str) -> pd.DataFrame:
        pool = self.pool(run)
        return pool[pool["split"] == split]

    def labelled(self, run: Run, split: str) -> pd.DataFrame:
        rows = self.rows(run, split)
        return rows[rows["grade"] >= 0]

    def stages(self, run: Run) -> tuple[str, ...]:
        """Stage 3 needs a grade that is spoken in two languages."""
        crossed = (self.rows(run, TRAIN).groupby("grade")["language"].nunique() > 1).any()
        return STAGES[1:] if crossed else STAGES[1:-1]

    def plan(self) -> tuple[list[Run], list[str]]:
        """The runs to train, and notes on those that cannot be. Raises if a model that is to be served cannot be."""
        if faults := [f"{run.aetiology or 'The cohort'} {lack}." for run in self.served if (lack := self._lack(run))]:
            advice = "Add speakers, merge neighbouring labels with `merge`, or take it out of `aetiologies`."
            raise DataError("\n".join([*faults, advice]))
        runs, notes = list(self.served), list(self._remarks())
        for run in dict.fromkeys(self._wanted()):
            if run in runs or (run.left_out and not self._tested(run)):
                continue
            if lack := self._lack(run):
                notes += [f"Not trained: {run}. It {lack}."] * (run.seed == self.settings.runs.seeds[0])
            else:
                runs.append(run)
        return runs, notes

    def _wanted(self) -> Iterator[Run]:
        ablations = self.settings.runs.ablations
        several = ablations and self.table["aetiology"][self.table["aetiology"] != HEALTHY].nunique() > 1
        for seed in self.settings.runs.seeds:
            for run in (Run(aetiology, seed) for aetiology in [*self.aetiologies, *[MIXED] * several]):
                yield run
                if ablations and self.pool(run)["pseudo"].any():
                    yield replace(run, pseudo=False)
        yield from (replace(run, left_out=group) for group in self.groups for run in self.served)

    def _tested(self, run: Run) -> bool:
        """A corpus that holds only controls for this aetiology is no test of it."""
        rows = self.rows(run, LEFT_OUT)
        return bool(len(rows) if run.left_out.startswith("fold") else (rows["aetiology"] != HEALTHY).any())

    def _lack(self, run: Run) -> str:
        speakers = self.rows(run, TRAIN).drop_duplicates("patient")["label"].value_counts()
        least = 1 if run.left_out else LEAST_SPEAKERS
        if few := [f"{grade} has {speakers.get(grade, 0)}" for grade in self.grades if speakers.get(grade, 0) < least]:
            return f"needs {count(least, 'training speaker')} of each grade, but {listed(few)}"
        return "" if self.rows(run, VALIDATION)["grade"].nunique() > 1 else "needs validation speakers of two grades"

    def _remarks(self) -> Iterator[str]:
        for run in self.served:
            rows, name = self.rows(run, TRAIN), run.aetiology or "The cohort"
            if STAGES[-1] not in self.stages(run):
                yield f"{name} has no grade in two languages, so its cross-lingual stage is left out."
            if lone := sorted(set(rows["language"]) - set(rows["language"][rows["grade"] == 0])):
                yield (
                    f"{name} has no {self.grades[0]} speaker in "
                    f"{listed(each or 'an unnamed language' for each in lone)}. Its model may take the language for "
                    "the disorder, and grade healthy speakers of it as patients."
                )

    def _matched(self, rows: pd.DataFrame, run: Run, cap: matching.Unit) -> pd.DataFrame:
        return rows[matching.pool(rows, run.aetiology, cap, self.settings.split.seed, self.grades[0]) == ""]
