"""The engine behind split, jackknife+, CV+ and JaB.

They are one algorithm over different lists of samples: fit each sample, score the rows that it
left out, and take an order statistic of the candidate ends.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import cloudpickle
import numpy as np

from pdconformal.core.rows import Array, Band, Learner, Model, Rows, Tail
from pdconformal.errors import ConformalError
from pdconformal.methods.problem import Calibration, Problem
from pdconformal.models.reweighting import Reweighting
from pdconformal.scores.base import PointModel
from pdconformal.sets.bands import FoldEnds
from pdconformal.sets.ends import Pool

FULL_FIT = "The fit to all rows"


class Samples(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, number: int) -> tuple[Array, Array]:
        """The positions of the rows to fit, and of those left out."""


@dataclass(frozen=True, eq=False)
class Folds:
    """Each sample leaves out the folds in one entry of `left_out`."""

    fold: Array
    left_out: Sequence[tuple[int, ...]]
    order: Array | None

    def __len__(self) -> int:
        return len(self.left_out)

    def __getitem__(self, number: int) -> tuple[Array, Array]:
        out = np.zeros(len(self.fold), bool)
        for fold in self.left_out[number]:
            out |= self.fold == fold
        # The fit to all rows only gives `pred`, so it sees them as the user's own fit would.
        if self.order is None or not self.left_out[number]:
            return np.flatnonzero(~out), np.flatnonzero(out)
        return self.order[~out[self.order]], np.flatnonzero(out)


class Fitted(NamedTuple):
    model: Model
    held: Array  # positions of the rows that it never saw
    band: Band  # at those rows

    @classmethod
    def of(cls, model: Model, rows: Rows, held: Array) -> Fitted:
        return cls(model, held, model(rows[held]) if len(held) else Band.around(np.empty(0)))


@dataclass(frozen=True, eq=False)
class Lookup:
    """Stands in for a model that will only be asked about rows known in advance."""

    id: Array  # in rising order
    band: Band

    def __call__(self, rows: Rows) -> Band:
        return self.band.take(np.searchsorted(self.id, rows.id))


@dataclass(frozen=True, eq=False)
class _Job:
    learner: Learner[Band]
    rows: Rows
    samples: Samples
    targets: Rows | None
    only_held: bool
    shortcut: Reweighting | None

    def __call__(self, number: int) -> Fitted:
        train, held = self.samples[number]
        if not len(train):
            raise ConformalError("No rows are left to fit it to. Use more rows.")
        if self.shortcut and (found := self.shortcut.fit(train, held)):
            fit = Fitted(PointModel(found[0]), held, Band.around(found[1]))
        else:
            fit = Fitted.of(self.learner.fit(self.rows[train]), self.rows, held)
        targets = self.targets
        if self.only_held:
            return fit._replace(model=Lookup(self.rows.id[held], fit.band))
        # Keep whichever is smaller, the model or its answers.
        if targets and (len(targets) < 256 or len(cloudpickle.dumps(fit.model)) > 8 * len(targets)):
            return fit._replace(model=Lookup(targets.id, fit.model(targets)))
        return fit


def fit_samples(
    problem: Problem, samples: Samples, name: Callable[[int], str], only_held: bool = False
) -> list[Fitted]:
    learner, shortcut = problem.least_squares, None
    if learner and problem.terms is None and len(samples) > 3 and len(problem):
        shortcut = Reweighting(learner, problem.rows)
    job = _Job(problem.learner, problem.rows, samples, problem.targets, only_held, shortcut)
    return problem.work.fit(job, len(samples), name)


def fit_folds(
    problem: Problem, fold: Array, name: Callable[[int], str], order: Array | None
) -> tuple[list[Fitted], Model]:
    """A fit without each fold, and the fit to all rows."""
    samples = Folds(fold, [(), *((k,) for k in range(fold.max() + 1))], order)
    full, *fits = fit_samples(problem, samples, lambda k: name(k - 1) if k else FULL_FIT)
    return fits, full.model


def fit_all(problem: Problem) -> Model:
    samples = Folds(np.zeros(len(problem)), [()], None)
    return fit_samples(replace(problem, targets=None), samples, lambda _: FULL_FIT)[0].model


class HeldOut(Calibration):
    """One candidate for each pair of a fit and a row that it left out: mu_-i(x) -+ R_i.

    `full` gives the point prediction. Without it, that is the mean over the fits.
    """

    def __init__(
        self,
        problem: Problem,
        fits: Sequence[Fitted],
        full: Model | None = None,
        *,
        ends: type[FoldEnds] = FoldEnds,
        delta: float | None = None,
        own: bool = False,
    ) -> None:
        self.problem, self.fits, self.full, self.ends = problem, fits, full, ends
        self.fold_sizes = np.array([len(fit.held) for fit in fits], int)
        self.fit_of = np.repeat(np.arange(len(fits)), self.fold_sizes)
        source = np.concatenate([np.zeros(0, int), *(fit.held for fit in fits)])
        if delta is not None:  # two one-sided bounds share delta as they share alpha
            delta *= float(problem.tails[0].share)
        self.pool = Pool(problem.rows, source, problem.tails, delta, own)
        self.width = len(fits) + 1
        self._scores: dict[Tail, Array] = {}

    def scores(self, tail: Tail) -> Array:
        key = tail._replace(sign=1) if tail.both else tail
        if key not in self._scores:
            y = self.problem.rows.y
            parts = (fit.band.score(y[fit.held], tail) for fit in self.fits)
            self._scores[key] = np.concatenate([[], *parts])
        return self._scores[key]

    def bands(self, new: Rows) -> Band:
        return self.problem.predict([fit.model for fit in self.fits], new)

    def at(self, new: Rows) -> FoldEnds:
        bands = self.bands(new)
        if self.full is None:
            pred = bands.pred.sum(axis=0) / (len(self.fits) or np.nan)
        else:
            pred = self.problem.band(self.full, new).pred
        return self.ends(self.pool, new, pred, bands, self.fit_of, self.scores)

    def strays(self, new: Rows) -> Array:
        if len(self.fits) < 2:
            return super().strays(new)
        sets = self.at(new)
        return (sets.bands.pred - sets.pred).T
