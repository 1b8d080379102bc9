"""`Problem`, which a method is given, and `Calibration`, which it gives back."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pdconformal.core import limits
from pdconformal.core.bands import UPPER, Band, BandModel, Tail
from pdconformal.core.rows import Array, Learner, Rows, chunks_of
from pdconformal.core.runner import FitRunner
from pdconformal.core.splitter import Splitter
from pdconformal.core.terms import Relearning, Terms
from pdconformal.core.units import Units
from pdconformal.errors import ConformalError
from pdconformal.models.base import ModelAdapter
from pdconformal.models.solver import PointModel, Shortcuts, Solver
from pdconformal.scores.labels import LabelLearner
from pdconformal.scores.residual import PointLearner
from pdconformal.sets.base import Sets
from pdconformal.sets.pool import Pool

OWN_BLOCKS = 5


@dataclass(frozen=True, eq=False)
class Problem:
    """The training rows, and the algorithm to conformalize."""

    rows: Rows
    terms: Terms  # what each fit learns again about the formula
    learner: Learner[Band]  # the model, and any others that the score needs
    adapter: ModelAdapter  # the main model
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

    def main_model_only(self) -> Problem:
        """The same rows under the main model alone, whose closed forms then apply."""
        if isinstance(self.learner, PointLearner | LabelLearner):
            return self
        terms = self.adapter.terms_that_matter(self.terms, self.rows)
        solver = self.adapter.solver(terms, self.rows)
        solver = solver.for_clusters() if self.units.are_clusters else solver
        return replace(self, terms=terms, learner=PointLearner(self.adapter), solver=solver)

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


class HeldOutBands(NamedTuple):
    """Each candidate's band from a fit that never saw its row, and the same for new rows."""

    pool: Pool
    band: Band
    model: BandModel


class Calibration(ABC):
    """A method's fits and their held-out scores: all that predicting needs, at any alpha."""

    problem: Problem
    pool: Pool
    full: Any = None  # the fit to all rows, if that is what gives `pred`
    width = 1  # memory: the numbers held for each row while it is predicted
    unbounded: str | None = None  # why bounds can be infinite though there are enough rows

    @abstractmethod
    def at(self, new: Rows) -> Sets:
        """The sets of some new rows, few enough to fit in memory (see `runs`)."""

    def predictions(self, new: Rows) -> Array:
        """`at(new).pred`, without the work for the sets where that can be spared."""
        return self.at(new).pred if self.full is None else self.problem.band(self.full, new).pred

    def runs(self, new: Rows) -> list[Array]:
        """The positions of the rows, in runs that `at` can take together in bounded memory."""
        return chunks_of(np.arange(len(new)), self.width)

    def cost(self, new: Rows) -> tuple[int, int]:
        """How many refits these rows need, and how many candidates must be computed in full."""
        return 0, 0

    def with_tails(self, tails: tuple[Tail, ...]) -> Calibration:
        """The same fits, for working out what is proven of another side."""
        other = copy.copy(self)
        other.pool = self.pool.with_tails(tails)
        return other

    def scores(self, tail: Tail) -> Array:
        """The score behind each candidate in the pool."""
        raise ConformalError(
            "This method scores the training rows anew for each candidate response, so it has "
            "no one list of scores. Use jackknife_plus, cv_plus or split."
        )

    def held_out_bands(self) -> HeldOutBands:
        """What the chances of events are learned from."""
        pred = self.pool.rows.y[self.pool.source] - self.scores(UPPER)
        return HeldOutBands(
            self.pool, Band.around(pred), lambda new: Band.around(self.predictions(new))
        )

    def prediction_shifts(self, new: Rows) -> Array:
        """The held-out fits' predictions less the full fit's, with a row for each of `new`."""
        raise ConformalError(
            "Stability compares held-out fits with the fit to all rows, and this method does "
            "not make both. Use jackknife_plus, cv_plus or jab."
        )


class Borrowing(Calibration):
    """One with no held-out fits of its own. Its diagnostics are those of the `jackknife`."""

    jackknife: Calibration

    def scores(self, tail: Tail) -> Array:
        return self.jackknife.scores(tail)

    def held_out_bands(self) -> HeldOutBands:
        return self.jackknife.held_out_bands()

    def prediction_shifts(self, new: Rows) -> Array:
        return self.jackknife.prediction_shifts(new)


class Route(NamedTuple):
    """Some of the rows to predict, with the calibration that they go to."""

    calibration: Calibration
    positions: Array
    rows: Rows


class OwnRows(NamedTuple):
    """Training row i is predicted by `calibrations[part[i]]`, which does not use its response."""

    part: Array
    calibrations: Sequence[Calibration]
    how: str = "it and the rows dealt into the same part are kept out of every step"


def check_cost(tasks: Sequence[tuple[Calibration, Rows]], name: str) -> None:
    """Refuse to predict rows that would take too much work."""
    costs = [calibration.cost(rows) for calibration, rows in tasks]
    training = max((len(calibration.problem) for calibration, _ in tasks), default=0)
    limits.check_refits(sum(refits for refits, _ in costs), training, name)
    limits.check_pairs(sum(pairs for _, pairs in costs), name)
