"""The paper's section IV: each aetiology's encoder against the mixed and the frozen one, and its robustness."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.manifold import TSNE
from sklearn.metrics import silhouette_samples

from speechgrade.core.contrastive.pools import LEFT_OUT, MIXED, TRAIN, Cohort, Run
from speechgrade.core.contrastive.probes import Linear, by_speaker, neighbour_votes
from speechgrade.core.contrastive.scoring import Scored, coverage
from speechgrade.core.corpora.severity import HEALTHY
from speechgrade.core.files import Record
from speechgrade.core.learning.heads import softmax
from speechgrade.core.metrics import Codes, Floats
from speechgrade.core.tables import Matrix
from speechgrade.core.visits import Blocks, by_task

OWN = "own"
# The most utterances in a map of the embeddings, and the most times that a probe alone leaves speakers out.
MAPPED, MOST_PROBES = 1500, 30

Embed = Callable[[pd.DataFrame], Matrix]


class Evaluation:
    """`read` gives the embeddings of some rows in a feature version."""

    def __init__(
        self,
        cohort: Cohort,
        versions: Mapping[Run, str],
        frozen: Mapping[str, str],
        read: Callable[[str, pd.DataFrame], Matrix],
    ) -> None:
        self.cohort, self.versions, self.frozen, self.read = cohort, versions, frozen, read
        self.grades, self._fitted = len(cohort.grades), dict[tuple[str, Run], Linear]()

    def probe(self, run: Run) -> Linear:
        return self._probe(self.versions[run], run, self._trained(run))

    def logits(self, run: Run, rows: pd.DataFrame) -> Floats:
        return self.probe(run)(self._trained(run)(rows))

    def visits(self, run: Run, rows: pd.DataFrame) -> tuple[pd.DataFrame, Blocks]:
        """Each speaker's first row, and their visit as a served model takes it."""
        x, speakers = self._trained(run)(rows)[:, None], rows.reset_index(drop=True).groupby("patient")
        blocks = [by_task(x[own.index], own["task"], self.cohort.settings.tasks) for _, own in speakers]
        return speakers.head(1).sort_values("patient"), np.stack(blocks)

    def out_of_fold(self, served: Run) -> tuple[pd.DataFrame, Floats] | None:
        """The training speakers, each by the encoder and the probe that left them out. None if a fold has no run."""
        folds = [replace(served, left_out=name) for name in self.cohort.groups if name.startswith("fold")]
        parts = {run: rows for run in folds if len(rows := self.cohort.rows(run, LEFT_OUT))}
        if not parts or not parts.keys() <= self.versions.keys():
            return None
        return pd.concat(parts.values()), np.vstack([self.logits(run, rows) for run, rows in parts.items()])

    def leave_out(self, served: Run) -> list[Record]:
        """Speakers, then each corpus. `independent` says whether the encoder left them out, or only the probe."""
        found = []

        def add(group: str, rows: pd.DataFrame, logits: Floats, *, independent: bool) -> None:
            found.append({"group": group, "independent": independent, **Scored.of(rows, [logits]).summary()})

        if folds := self.out_of_fold(served):
            add("speakers", *folds, independent=True)
        train = self.cohort.rows(served, TRAIN)
        x, y, clinical = self._trained(served)(train), _truth(train), ~train["pseudo"].to_numpy()

        def without(own: NDArray[np.bool_]) -> Floats:
            return Linear.fit(x[~own], y[~own], self.grades)(x[own & clinical])

        turns, logits = pd.factorize(train["patient"], sort=True)[0] % MOST_PROBES, np.empty((len(x), self.grades))
        for turn in np.unique(turns[clinical]):
            logits[(turns == turn) & clinical] = without(turns == turn)
        if clinical.any():
            add("speakers", train[clinical], logits[clinical], independent=False)
        for name, members in self.cohort.groups.items():
            if name.startswith("corpus"):
                if (run := replace(served, left_out=name)) in self.versions:
                    add(name, rows := self.cohort.rows(run, LEFT_OUT), self.logits(run, rows), independent=True)
                own = members[train.index].to_numpy()
                if not own.all() and (train["aetiology"][own & clinical] != HEALTHY).any():
                    add(name, train[own & clinical], without(own), independent=False)
        return found

    def compare(self, served: Run, rows: pd.DataFrame) -> list[Record]:
        """Every arm on the same rows, under both probes, with the served arm's lead over it."""
        scored = {name: self._scored(seeds, rows) for name, seeds in self._arms(served) if seeds}
        return [
            {"arm": name, "probe": probe, **each.summary(), "lead": scored[OWN][probe].lead_over(each)}
            for name, probes in scored.items()
            for probe, each in probes.items()
        ]

    def mixed_on_its_own_pool(self, served: Run, split: str) -> Record | None:
        """The mixed model has controls in more languages. The paper's Table III scores it with them."""
        if served.aetiology == MIXED or not (runs := self._seeds(replace(served, aetiology=MIXED))):
            return None
        rows = self.cohort.labelled(runs[0], split)
        rows = rows[rows["aetiology"].isin([served.aetiology, HEALTHY])]
        return Scored.of(rows, [self.logits(run, rows) for run in runs]).summary()

    def coverage(self, served: Run, rows: pd.DataFrame) -> Record:
        """By the probe's own softmax, as in the paper."""
        speakers, means = by_speaker(rows, logits := self.logits(served, rows))
        return {
            "utterance": coverage(_truth(rows), softmax(logits)),
            "speaker": coverage(_truth(speakers), softmax(means)),
        }

    def structure(self, served: Run, rows: pd.DataFrame) -> list[Record]:
        """For the first seed of each encoder: each grade's silhouette by cosine, and a t-SNE map."""
        # Shuffled, so that a point's place in the list says nothing of who spoke.
        rows = rows.sample(min(MAPPED, len(rows)), random_state=0)
        y, found = _truth(rows), []
        for name, seeds in self._arms(served):
            if name in (OWN, "mixed", "frozen") and seeds and 1 < len(set(y)) < len(y):
                x = seeds[0][2](rows)
                widths = silhouette_samples(x, y, metric="cosine")
                points = TSNE(perplexity=min(30, (len(x) - 1) / 3), metric="cosine", random_state=0).fit_transform(x)
                silhouette = [float(widths[y == grade].mean()) if grade in y else None for grade in range(self.grades)]
                found.append(
                    {"arm": name, "silhouette": silhouette, "grades": y.tolist(), "map": points.round(2).tolist()}
                )
        return found

    def _arms(self, served: Run) -> Iterator[tuple[str, list[tuple[str, Run, Embed]]]]:
        """For each seed of each arm: its feature version, the run whose rows fit its probes, and its embeddings."""
        encoders = {OWN: served, "own_clinical": replace(served, pseudo=False)}
        if served.aetiology != MIXED:
            encoders |= {name.replace(OWN, "mixed"): replace(run, aetiology=MIXED) for name, run in encoders.items()}
        for name, first in encoders.items():
            yield name, [(self.versions[run], run, self._trained(run)) for run in self._seeds(first)]
        mixed = self._seeds(encoders["mixed"]) if "mixed" in encoders else []
        yield "mixed_own_head", [(self.versions[run], served, self._trained(run)) for run in mixed]
        for name, version in self.frozen.items():
            yield name, [(version, served, self._standardised(version, served))]

    def _scored(self, seeds: Sequence[tuple[str, Run, Embed]], rows: pd.DataFrame) -> dict[str, Scored]:
        linear, neighbours = [], []
        for version, fitted_on, embed in seeds:
            train, x = self.cohort.rows(fitted_on, TRAIN), embed(rows)
            linear.append(self._probe(version, fitted_on, embed)(x))
            neighbours.append(neighbour_votes(embed(train), _truth(train), self.grades, x))
        return {"linear": Scored.of(rows, linear), "knn": Scored.of(rows, neighbours)}

    def _probe(self, version: str, fitted_on: Run, embed: Embed) -> Linear:
        if (version, fitted_on) not in self._fitted:
            train = self.cohort.rows(fitted_on, TRAIN)
            self._fitted[version, fitted_on] = Linear.fit(embed(train), _truth(train), self.grades)
        return self._fitted[version, fitted_on]

    def _seeds(self, first: Run) -> list[Run]:
        return [run for seed in self.cohort.settings.runs.seeds if (run := replace(first, seed=seed)) in self.versions]

    def _trained(self, run: Run) -> Embed:
        return lambda rows: self.read(self.versions[run], rows)

    def _standardised(self, version: str, served: Run) -> Embed:
        """A frozen layer's mean frames. Unscaled, they vary so little that the probe's penalty would silence them."""

        def means(rows: pd.DataFrame) -> Matrix:
            return np.split(self.read(version, rows), 2, axis=1)[0]

        train = means(self.cohort.rows(served, TRAIN))
        centre, spread = train.mean(0), train.std(0) + np.float32(1e-12)
        return lambda rows: (means(rows) - centre) / spread


def _truth(rows: pd.DataFrame) -> Codes:
    return rows["grade"].to_numpy(np.intp)
