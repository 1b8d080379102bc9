"""`Problem`: the training rows, the algorithm and the splitter, which are all a method is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pdconformal.core.bands import Band, BandModel, Tail
from pdconformal.core.rows import Array, Learner, Rows
from pdconformal.core.runner import FitRunner
from pdconformal.core.splitter import Splitter
from pdconformal.core.terms import Relearning, Terms
from pdconformal.core.units import Units
from pdconformal.models.solver import PointModel, Shortcuts, Solver
from pdconformal.scores.labels import LabelLearner
from pdconformal.scores.residual import PointLearner

OWN_BLOCKS = 5


@dataclass(frozen=True, eq=False)
class Problem:
    """The training rows, and the algorithm to conformalize."""

    rows: Rows
    terms: Terms  # what each fit learns again about the formula
    learner: Learner[Band]  # the model, and any others that the score needs
    solver: Solver  # the closed forms of the whole algorithm, if it has any
    solver_for: Callable[[Terms], Solver]  # the same, under other terms
    tails: tuple[Tail, ...]
    alpha: float  # the fit's first, for a method that must commit to one
    splitter: Splitter
    runner: FitRunner
    labels: pd.Index  # of the training rows, by id, for messages
    targets: Rows | None = None  # the only rows that will be predicted, if they are known

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def algorithm(self) -> Learner[Band]:
        """Everything that learns from data: the terms, and then the models."""
        return Relearning(self.learner, self.terms)

    @property
    def units(self) -> Units:
        return self.splitter.units

    @property
    def shortcuts(self) -> Shortcuts:
        return self.solver.shortcuts

    def with_terms(self, terms: Terms) -> Problem:
        return replace(self, terms=terms, solver=self.solver_for(terms))

    @cached_property
    def order(self) -> Array | None:
        """The order in which held-out fits see the rows, if it could matter."""
        return None if self.shortcuts.ignores_order else self.splitter.random_order()

    @property
    def own_blocks(self) -> int:
        """To predict the training rows, each of this many blocks is held out in turn."""
        units, (n, p) = self.units.count, self.rows.X.shape
        cheap = units <= 12 or (self.solver.jackknife_is_solved and units * n * (p**2 + 100) <= 1e9)
        return units if self.units.are_clusters and cheap else min(OWN_BLOCKS, units)

    def as_band(self, model: PointModel) -> BandModel:
        """What the score makes of a model that `solver` fitted."""
        assert isinstance(self.learner, PointLearner | LabelLearner)
        return self.learner.band(model)

    def part(self, keep: Array, number: int, targets: Rows | None = None) -> Problem:
        """The same problem on the rows in a mask. Each `number` has its own random draws."""
        splitter = self.splitter.part(keep, number)
        return replace(self, rows=self.rows[keep], splitter=splitter, targets=targets)

    def bands(self, models: Sequence[BandModel], rows: Rows) -> Band:
        """Every model's band, with a row for each model and a column for each of `rows`."""
        count = len(models)
        if not count:
            return Band.around(np.empty((0, len(rows))))
        bands = self.runner.predict(
            lambda k: models[k](rows),
            count,
            lambda k: f"Predicting with fit {k + 1:,} of {count:,}",
        )
        return Band.combine(np.array, bands)

    def band(self, model: BandModel, rows: Rows) -> Band:
        return self.bands([model], rows).take(0)
